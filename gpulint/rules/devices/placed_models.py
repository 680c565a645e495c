"""Whether a program's run has a model on a GPU when it gets to a line."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.devices import LayerCall, Moved, Placement, placements_of
from gpulint.analysis.domain.events.frameworks import ModelSetUp, Prepared, TrainerBuilt
from gpulint.analysis.domain.events.wrappers import Fitted, Wrapped
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Device, Kind, Value, options_of
from gpulint.analysis.queries.proof import runs_on_gpu
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.others import MODEL_MOVERS
from gpulint.semantic.project import Standing
from gpulint.semantic.scopes import uses_in
from gpulint.source.kinds import is_notebook


def stays_on_cpu(trace: Trace, event: Event, partner: Value) -> bool:
    """A program of the project runs the model, and is not seen to bring it or the partner tensor to a GPU."""
    if trace.project.is_snippet or (partner.device is not None and partner.device.kind is Kind.CUDA):
        return False
    if trace.once(_is_notebook_without_gpu):
        return True
    start = event.context.assumed_start
    if start is None:
        return not has_model_on_gpu(trace, event)
    # A stand-in for a program's own class goes where the program's instances go.
    if trace.project.standing(trace.module.path) is not Standing.OFFERED:
        return False
    calls = (each for each in trace.events(LayerCall) if not each.context.is_assumed)
    own = [each.layer for each in calls if each.layer.cls is not None and each.layer.cls.site == start]
    return bool(own) and trace.once(_placed_models).isdisjoint(owner for each in own for owner in _with_owners(each))


def _is_notebook_without_gpu(trace: Trace) -> bool:
    """Nothing imports a notebook, so even the classes that it does not run have no other user."""
    uses = trace.uses
    if not is_notebook(trace.module.path) or "device_map" in uses.words:
        return False
    if any(uses_in(each).names_cuda for each in trace.modules) or any("gpu" in each for each in uses.called):
        return False
    return uses.packages.isdisjoint(MODEL_MOVERS) and not runs_on_gpu(trace) and not trace.events(Moved)


def has_model_on_gpu(trace: Trace, event: Event) -> bool:
    """A model on the way there is moved, handed to something that moves it, or called with what was moved."""
    placed = trace.once(_placed_models)
    return any(each in placed for frame in event.frame.stack() for each in _with_owners(frame.receiver))


def is_moved_once_built(event: Event, device: Device) -> bool:
    """The event is in a constructor that the trace has put off, so its layers seem to be where the model went later."""
    builders = [each for each in event.frame.stack() if each.builds_module]
    unfinished = {owner for each in builders for owner in _with_owners(each.receiver)}
    moves = placements_of(device)
    return bool(moves) and all(
        each.subject is not None
        and not unfinished.isdisjoint(options_of(bare(each.subject)))
        and set(builders).isdisjoint(each.frame.stack())
        for each in moves
    )


def _with_owners(part: Instance | None) -> Iterator[Instance]:
    seen = set()
    while part is not None and part not in seen:
        seen.add(part)
        yield part
        part = part.parent or part.maker


def _placed_models(trace: Trace) -> set[Value]:
    models = [
        *(each.subject for each in trace.events(Placement) if each.device.kind is not Kind.CPU),
        *(each.layer for each in trace.events(LayerCall) if any(map(_is_moved, each.call.values))),
        *(each.wrap.inner for each in trace.events(Wrapped)),
        *(each.given for each in trace.events(Prepared)),
        *(each.model for each in trace.events(TrainerBuilt)),
        *(each.model for each in trace.events(ModelSetUp)),
        *(model for each in trace.events(Fitted) for model in each.modules),
    ]
    return {option for each in models if each is not None for option in options_of(bare(each))}


def _is_moved(argument: Value) -> bool:
    device = argument.device
    return bool(argument.marked(Trait.PREPARED)) or (device is not None and device.kind in (Kind.CUDA, Kind.ELSEWHERE))
