"""Libraries' meters, whose totals have the history of what went into them."""

from gpulint.analysis.domain.marks import GRAPH, history, without
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.values import Thing, Value
from gpulint.analysis.interpreter.apis.table import function, method
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.meters import METER, METERS, TOTALS


@function(*METERS)
def _construct(flow: Flow, name: str, call: Invocation) -> Value:
    return library_object(flow, METER, call)


@method(METER, "update", "reset")
def _update(flow: Flow, meter: Value, name: str, call: Invocation) -> Value:
    assert isinstance(meter, Instance)
    for field in TOTALS:
        flow.journal.store_on(meter, field, Thing(marks=without(history(call.values), GRAPH)))
    return Thing()


@method(METER, "compute")
def _compute(flow: Flow, meter: Value, name: str, call: Invocation) -> Value:
    assert isinstance(meter, Instance)
    return Thing(marks=history(meter.fields.values()))
