"""Reads `CUDA_VISIBLE_DEVICES` values, for the rules that need to know how many GPUs a process sees."""

import re
from typing import NamedTuple

from gpulint.analysis.domain.events.devices import GpuChosen, MaskSet
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Happened, Value
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Span
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ENTRY = re.compile(r"\s*(-?\d+|(?:GPU|MIG)-[\w/-]+)\s*")


class Mask(NamedTuple):
    value: str
    gpus: list[str]
    place: Site | Span
    sure: bool


def visible_gpus(text: str) -> list[str] | None:
    """The GPUs that a mask leaves, in their new order. None if it is malformed."""
    entries = [_ENTRY.fullmatch(part) for part in text.removesuffix(",").split(",")] if text.strip() else []
    gpus = [entry[1] for entry in entries if entry is not None]
    if len(gpus) < len(entries) or len(set(gpus)) < len(gpus):
        return None
    return gpus[: next((position for position, gpu in enumerate(gpus) if gpu.startswith("-")), len(gpus))]


def shared_options(mask: Value, gpus: Value) -> list[str]:
    """The options that both a mask and a choice of GPUs are made from."""
    in_mask, in_choice = (
        {str(mark.about) for mark in history([each]) if mark.trait is Trait.OPTION} for each in (mask, gpus)
    )
    return sorted(in_mask & in_choice)


def has_same_source(mask: MaskSet, chosen: GpuChosen) -> bool:
    """One option makes both, or one function reads the same setting for both."""
    if shared_options(mask.value, chosen.device):
        return True
    named = chosen.device.site
    if named is None or named.function is None or named.function is not mask.site.function:
        return False
    return not _settings_in(mask.value_site).isdisjoint(_settings_in(named))


def _settings_in(site: Site) -> set[str]:
    """`args.gpu`, but neither `args` nor a function that is called."""
    parts = list(nodes.walk(site.node))
    skipped = {each.value for each in parts if isinstance(each, nodes.Attribute)}
    skipped |= {each.function for each in parts if isinstance(each, nodes.Call)}
    read = (nodes.dotted(each) for each in parts if isinstance(each, nodes.Attribute) and each not in skipped)
    return set(filter(None, read))


def in_force(trace: Trace, assigned: Happened | None) -> Mask | None:
    """The mask that the program set; failing that, the most generous of those that its launch scripts set."""
    if assigned is not None:
        value = assigned.detail
        if not isinstance(value, Const) or not isinstance(value.value, str):
            return None
        gpus = visible_gpus(value.value)
        return Mask(value.value, gpus, assigned.site, value.sure) if gpus else None
    launches = trace.launched.masks
    found = [Mask(each.value, visible_gpus(each.value) or [], each.span, True) for each in launches]
    return max(found, key=lambda mask: len(mask.gpus)) if found and all(mask.gpus for mask in found) else None
