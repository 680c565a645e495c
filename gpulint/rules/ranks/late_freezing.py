"""A part of a model is frozen after DDP was built, which goes on waiting for its gradients."""

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.models import TrainingSwitched
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.models import holds_tensors
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.sharding import is_same_model, is_within
from gpulint.analysis.domain.values import Thing, Value, is_surely_false, is_surely_true
from gpulint.analysis.queries.trace import Trace, between
from gpulint.rules.support.reporting import WARNING, Report, Results

_DEEPEST = 3


def check(trace: Trace, wrapped: Wrapped) -> Results:
    wrap, switches = wrapped.wrap, trace.events(TrainingSwitched)
    later = [each for each in between(switches, wrapped.serial) if not each.frame.builds_module]
    own = [each for each in switches if _may_concern(each.module, wrap.inner)] if later else []
    # What was frozen before is none of DDP's, and what is switched on again may be so by the next pass.
    if not later or not all(
        (each in later and is_surely_false(each.flag)) or _was_thawed(each, wrapped) for each in own
    ):
        return
    if wrapped.context.loops or sum(is_same_model(each.wrap.inner, wrap.inner) for each in trace.events(Wrapped)) > 1:
        return
    for switch in (each for each in own if each in later and each.process is wrapped.process):
        is_part = _holds(bare(wrap.inner), switch.module)
        if not (is_part or (switch.picks_some and is_same_model(switch.module, wrap.inner))):
            continue
        if switch.context.fallback or contradict(switch.context.conditions(), wrap.context.conditions()):
            continue
        if (training := _training_after(trace, wrapped, switch)) is not None:
            yield Report(
                WARNING,
                switch.site,
                f"{switch.site.quote} freezes weights after the model was wrapped, so DDP waits for gradients that "
                "never come and crashes on the next step",
                "Freeze them before wrapping, or wrap the model again afterwards",
                [(wrap.site, "wrapped here"), (training.site, "trained here")],
                reached_by=[switch.context, training.context],
            )
            return


def _was_thawed(switch: TrainingSwitched, wrapped: Wrapped) -> bool:
    return switch.serial < wrapped.serial and is_surely_true(switch.flag)


def _may_concern(module: Value, model: Value) -> bool:
    if not isinstance(module, Instance) or not isinstance(bare(model), Instance):
        return True
    return is_within(module, model) or is_within(model, module)


def _holds(model: Value, part: Value, depth: int = 0) -> bool:
    if isinstance(part, Instance):
        has_weights = part.cls is not None or bool(part.children) or not part.layer or holds_tensors(part)
        return has_weights and part is not model and is_within(part, model)
    fields = model.fields.values() if isinstance(model, Thing) and depth < _DEEPEST else ()
    return any(each is part or _holds(each, part, depth + 1) for each in fields)


def _training_after(trace: Trace, wrapped: Wrapped, switch: TrainingSwitched) -> Backward | None:
    calls = between(trace.events(WrapperCall), switch.serial)
    sites = {each.site for each in calls if each.wrap is wrapped.wrap}
    for backward in between(trace.events(Backward), switch.serial):
        is_same_run = not contradict(backward.context.conditions(), switch.context.conditions())
        if is_same_run and backward.process is switch.process and sites & backward.calls_of(wrapped.wrap):
            return backward
    return None
