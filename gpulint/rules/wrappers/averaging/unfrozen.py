"""Weights that were frozen when DDP was built, and are trained later."""

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.models import TrainingSwitched
from gpulint.analysis.domain.events.training import Backward, OptimizerMade
from gpulint.analysis.domain.events.wrappers import ForwardRepeated, Wrapped
from gpulint.analysis.domain.models import parts_of
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Const, Value
from gpulint.analysis.queries.optimizers import family_of, trained_by
from gpulint.analysis.queries.ranks.processes import is_stepped_on
from gpulint.analysis.queries.trace import Trace, between
from gpulint.rules.support.reporting import WARNING, Report, Results
from gpulint.rules.wrappers.averaging.passes import DRIFT
from gpulint.rules.wrappers.averaging.weights import may_have_weights
from gpulint.semantic.scopes import uses_of


def check(trace: Trace, wrapped: Wrapped) -> Results:
    switches = [each for each in trace.events(TrainingSwitched) if not each.context.fallback]
    later = [each for each in between(switches, wrapped.serial) if each.process is wrapped.process]
    frozen = _frozen_layers(wrapped, switches) if later else {}
    for switch in later if frozen else ():
        if not _sets(switch, True) or switch.picks_some or _is_wrapped_again(trace, switch, wrapped):
            continue
        layers = _layers_of(switch.module) & frozen.keys() & _optimized(trace, switch)
        freezing = min((frozen[each] for each in layers), key=lambda each: each.serial, default=None)
        if freezing is None or contradict(freezing.context.conditions(), switch.context.conditions()):
            continue
        refrozen = (each for each in between(later, switch.serial) if not layers.isdisjoint(_layers_of(each.module)))
        if _trains_between(trace, wrapped, switch.serial, next((each.serial for each in refrozen), None)):
            yield Report(
                WARNING,
                switch.site,
                f"{switch.site.quote} unfreezes weights after the model was wrapped, and DDP averages only those that "
                f"were trainable then, {DRIFT}",
                "Wrap the model again after unfreezing it",
                [(freezing.site, "frozen here"), (wrapped.site, "wrapped here")],
                reached_by=[switch.context, freezing.context],
            )
            return


def _sets(switch: TrainingSwitched, flag: bool) -> bool:
    return isinstance(switch.flag, Const) and switch.flag.sure and switch.flag.value is flag


def _layers_of(module: Value) -> set[Value]:
    members = (each for each in family_of(module) if isinstance(each, Instance))
    return {each for each in members if not any(parts_of(each)) and may_have_weights(each)}


def _frozen_layers(wrapped: Wrapped, switches: list[TrainingSwitched]) -> dict[Value, TrainingSwitched]:
    frozen: dict[Value, TrainingSwitched] = {}
    for switch in between(switches, -1, wrapped.serial):
        layers = _layers_of(switch.module)
        if _sets(switch, False):
            frozen |= dict.fromkeys(layers, switch)
        else:  # what is not known may be any of them
            frozen = {layer: each for layer, each in frozen.items() if layers and layer not in layers}
    inside = _layers_of(wrapped.wrap.inner)
    for switch in between(switches, -1, wrapped.serial):
        if switch.frame is not wrapped.frame and not _sets(switch, False):
            inside -= _layers_of(switch.module)  # a second call of that function would leave no event
    return {layer: each for layer, each in frozen.items() if layer in inside}


def _is_wrapped_again(trace: Trace, switch: TrainingSwitched, wrapped: Wrapped) -> bool:
    """In a loop, the next pass may wrap it."""
    return bool(wrapped.context.loops) or any(
        each.process is switch.process and not family_of(each.wrap.inner).isdisjoint(family_of(switch.module))
        for each in between(trace.events(Wrapped), wrapped.serial)
    )


def _optimized(trace: Trace, switch: TrainingSwitched) -> set[Value]:
    """An earlier optimizer that was given a selection may have left the frozen weights out."""
    found: set[Value] = set()
    for made in trace.events(OptimizerMade):
        uses = uses_of(made.site)
        if made.serial > switch.serial or ("parameters" in uses.called and "requires_grad" not in uses.words):
            found |= trained_by(made.optimizer)
    return found


def _trains_between(trace: Trace, wrapped: Wrapped, after: int, before: int | None) -> bool:
    is_repeated = bool(between(trace.events(ForwardRepeated), after, before))
    passes = between(trace.events(Backward), wrapped.serial if is_repeated else after, before)
    return any(each.calls_of(wrapped.wrap) and is_stepped_on(trace, each) for each in passes)
