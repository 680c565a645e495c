"""Whether the project changes where new tensors go, which silences the rules that assume the CPU."""

import re
from collections.abc import Iterator

from gpulint.analysis.trace import Trace
from gpulint.rules.reporting import Fact

CHANGED = "default device changed"

_CHANGE = re.compile(
    r"^[^#\n>`]*\b(set_default_tensor_type\([^)]*cuda|set_default_device\((?![\"']cpu|None))", re.MULTILINE
)


def facts(trace: Trace) -> Iterator[Fact]:
    if "set_default_" in trace.module.text and _CHANGE.search(trace.module.text):
        yield Fact(CHANGED)
