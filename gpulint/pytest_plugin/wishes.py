"""How a test is to run: what its markers say, over the command line's flags."""

import argparse
from dataclasses import dataclass, fields, replace
from typing import Any

import pytest

from gpulint.errors import UserError
from gpulint.verify.runtime.settings import MOST_GPUS


@dataclass(frozen=True)
class Wishes:
    gpus: int
    timeout: float
    ranks: int | None = None
    process_group: bool = True
    checks: bool = True


def of_flags(flags: argparse.Namespace) -> Wishes:
    _validate("--gpulint-gpus", "gpus", flags.gpulint_gpus)
    _validate("--gpulint-timeout", "timeout", flags.gpulint_timeout)
    return Wishes(flags.gpulint_gpus, flags.gpulint_timeout)


def of_test(item: pytest.Item) -> Wishes:
    """A test's marker adds to its class's and its module's."""
    given: dict[str, Any] = {}
    for marker in item.iter_markers("gpulint"):
        if marker.args:
            raise UserError("the marker takes only keywords, as in `gpulint(ranks=2)`")
        given = {**marker.kwargs, **given}
    known = [each.name for each in fields(Wishes)]
    for name, value in given.items():
        if name not in known:
            raise UserError(f"the marker has no option `{name}`. Its options are {', '.join(known)}")
        _validate(f"`{name}`", name, value)
    wishes = replace(of_flags(item.config.option), **given)
    if wishes.ranks and "gpus" not in given:
        return replace(wishes, gpus=max(wishes.ranks, 2))
    if wishes.process_group and (wishes.ranks or 0) > wishes.gpus:
        raise UserError(f"`ranks={wishes.ranks}` needs a GPU for each rank, but `gpus` is {wishes.gpus}")
    return wishes


def _validate(label: str, name: str, value: Any) -> None:
    if name == "timeout":
        is_valid, expected = type(value) in (int, float) and value > 0, "a number of seconds above 0"
    elif name in ("gpus", "ranks"):
        is_valid = (type(value) is int and 1 <= value <= MOST_GPUS) or (name == "ranks" and value is None)
        expected = f"a whole number from 1 to {MOST_GPUS}"
    else:
        is_valid, expected = type(value) is bool, "True or False"
    if not is_valid:
        raise UserError(f"{label} must be {expected}, not {value!r}")
