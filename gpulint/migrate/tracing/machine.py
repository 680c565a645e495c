"""Puts the interpreter's parts together."""

from collections.abc import Collection, Sequence

from gpulint.migrate.sources import Sources
from gpulint.migrate.tracing import calls, expressions, imports, members, statements
from gpulint.migrate.tracing.domain.events import Probe, Trace
from gpulint.migrate.tracing.domain.flow import Flow
from gpulint.migrate.tracing.domain.values import Thing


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


def follow(sources: Sources, batch_sizes: Collection[Thing] = (), probes: Sequence[Probe] = ()) -> Trace:
    """`batch_sizes` are those of the training loaders, which an earlier trace has found. Raises `TooLarge`."""
    flow = _Machine(sources, batch_sizes, probes)
    imports.load(flow, sources.entry, "__main__")
    return flow.trace
