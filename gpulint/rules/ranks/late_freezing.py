"""A part of a model is frozen after DDP was built, which goes on waiting for its gradients."""

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.models import TrainingSwitched
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.objects import Instance, Tensor, bare
from gpulint.analysis.domain.sharding import is_same_model, is_within
from gpulint.analysis.domain.values import Thing, Value, is_surely_false, is_surely_true
from gpulint.analysis.queries.trace import Trace, between
from gpulint.rules.support.reporting import WARNING, Report, Results
from gpulint.rules.wrappers.averaging.weights import may_have_weights
from gpulint.semantic.scopes import uses_of

_DEEPEST = 3
_MODEL_LIBRARIES = ("torchvision.", "timm.", "transformers.")
_IGNORE_LISTS = ("_set_params_and_buffers_to_ignore_for_model", "_ddp_params_and_buffers_to_ignore")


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
    if trace.mentions(*_IGNORE_LISTS):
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
        return may_have_weights(part) and part is not model and is_within(part, model)
    fields = model.fields.items() if isinstance(model, Thing) and depth < _DEEPEST else ()
    return any(
        _was_trainable(model, name, part) if each is part else _holds(each, part, depth + 1) for name, each in fields
    )


def _was_trainable(owner: Value, name: str, part: Value) -> bool:
    """Where the owner's class is in sight, so must the weights be: `Embedding.from_pretrained` makes frozen ones."""
    if not isinstance(owner, Instance) or owner.cls is None:
        return True
    if isinstance(part, Tensor):
        return part.trainable
    return any(call.startswith(_MODEL_LIBRARIES) for each in owner.cls.stores(name) for call in uses_of(each).calls)


def _training_after(trace: Trace, wrapped: Wrapped, switch: TrainingSwitched) -> Backward | None:
    calls = between(trace.events(WrapperCall), switch.serial)
    sites = {each.site for each in calls if each.wrap is wrapped.wrap}
    for backward in between(trace.events(Backward), switch.serial):
        is_same_run = not contradict(backward.context.conditions(), switch.context.conditions())
        if is_same_run and backward.process is switch.process and sites & backward.calls_of(wrapped.wrap):
            return backward
    return None
