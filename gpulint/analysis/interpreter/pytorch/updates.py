"""Notes what changes a wrapped model's weights, or their averaging, apart from the optimizer."""

from gpulint.analysis.domain.events.models import WeightOverwritten
from gpulint.analysis.domain.events.wrappers import SyncSwitchedOff
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance, Tensor, Unwrapped, Wrapper, bare
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Status, Thing, Value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def note_sync_switch(flow: Flow, model: Value, flag: Value, site: Site) -> None:
    wrapper = model.status(Status.WRAPPER) if isinstance(model, Thing) else model
    if isinstance(wrapper, (Wrapper, Unwrapped)) and isinstance(flag, Const) and flag.sure and flag.value is False:
        flow.emit(SyncSwitchedOff, site, wrapper.wrap)


def note_overwrite(flow: Flow, target: nodes.Expr, given: list[Value], site: Site) -> None:
    """`target` is written like `model.layer.weight` or `model.layer.weight.data`."""
    marks = history(given)
    if not any(mark.trait is Trait.OWN_DATA for mark in marks):
        return
    root, *path = (nodes.dotted(target) or "").removesuffix(".data").split(".")
    layer = flow.frame.slots.get(root) or flow.frame.namespace.slots.get(root)
    for name in path[:-1]:
        inner = bare(layer) if layer is not None else None
        is_unwrapping = name == "module" and isinstance(layer, Wrapper)
        layer = inner if is_unwrapping else inner.fields.get(name) if isinstance(inner, Instance) else None
    layer = bare(layer) if layer is not None else None
    if path and isinstance(layer, Instance) and _is_weight(layer, path[-1]):
        flow.emit(WeightOverwritten, site, layer, marks)


def _is_weight(layer: Instance, name: str) -> bool:
    field = layer.fields.get(name)
    return field.trainable if isinstance(field, Tensor) else bool(layer.layer) and name in ("weight", "bias")
