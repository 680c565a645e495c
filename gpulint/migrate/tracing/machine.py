"""Puts the interpreter's parts together."""

from collections.abc import Sequence

from gpulint.migrate.sources import Sources
from gpulint.migrate.tracing import calls, expressions, imports, members, statements
from gpulint.migrate.tracing.domain.events import Probe, Trace
from gpulint.migrate.tracing.domain.flow import Flow, Known


class _Machine(Flow):
    evaluate = expressions.evaluate
    execute = statements.execute
    call = calls.call
    call_method = calls.call_method
    attribute = members.attribute
    set_attribute = members.set_attribute
    element = members.element
    draw = members.draw
    module_named = imports.module_named


def follow(sources: Sources, known: Known, probes: Sequence[Probe] = ()) -> Trace:
    """Raises `TooLarge`."""
    flow = _Machine(sources, known, probes)
    imports.load(flow, sources.entry, "__main__")
    return flow.trace
