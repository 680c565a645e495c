"""Which rules are on, by ruff's order of precedence."""

from collections.abc import Iterable

from gpulint import catalog
from gpulint.config.layer import Layer


def selected_codes(layers: Iterable[Layer]) -> frozenset[str]:
    """A later layer outranks an earlier one. Within a layer the narrower selector wins, and `ignore` wins a tie."""
    codes = set(catalog.rules())
    for layer in layers:
        if layer.select is not None:
            codes = {catalog.UNREADABLE_FILE}  # a file that was not checked must not pass for a clean one
        steps = [(selector, False) for selector in (*(layer.select or ()), *layer.extend_select)]
        steps += [(selector, True) for selector in layer.ignore]
        for selector, ignores in sorted(steps, key=lambda step: (_narrowness(step[0]), step[1])):
            meant = catalog.codes_for(selector)
            codes = codes - meant if ignores else codes | meant
    return frozenset(codes)


def _narrowness(selector: str) -> int:
    if selector == catalog.ALL:
        return 0
    return len(selector if selector.startswith("GPU") else catalog.UNREADABLE_FILE)  # a name is as narrow as a code
