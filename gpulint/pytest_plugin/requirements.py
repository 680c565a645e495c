"""What must be installed before a test can run."""

import sys
from importlib.util import find_spec

import pytest

from gpulint.errors import UserError


def require_torch() -> None:
    if not find_spec("torch"):
        raise UserError(f"{sys.executable} has no torch. Run `pip install torch`")


def preloaded_modules(config: pytest.Config) -> list[str]:
    names: list[str] = config.getini("gpulint_preload")
    for name in names:
        if not all(map(str.isidentifier, name.split("."))) or not find_spec(name.partition(".")[0]):
            raise UserError(f"`gpulint_preload` names `{name}`, which is not installed")
    return names
