"""One rank's shard is taken for the whole."""

from collections.abc import Iterator
from itertools import islice

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.events.files import Loaded, Saved
from gpulint.analysis.domain.events.ranks import Waited
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.models import has_own_weights
from gpulint.analysis.domain.objects import Instance, Wrap, Wrapper
from gpulint.analysis.domain.sharding import (
    MethodCalled,
    Shards,
    ShardsUsed,
    Use,
    flag_of,
    holders_of,
    is_optimizer,
    is_within,
)
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Checkpoint, Library, Value, contents_of, is_none
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.ranks.sharding import is_always_sharded, leads_to_shards, meets_shards
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries import deepspeed, fsdp
from gpulint.libraries.torch import layers
from gpulint.libraries.words import words
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import ERROR, WARNING, Pointer, Premise, Report, Results, fix, unproved
from gpulint.semantic.local.bindings import values_of, with_sources
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes

PREMISE = Premise.SEVERAL_RANKS
SPECIFICITY = 6

_GATHER_TENSOR = words("full_tensor redistribute gather all_gather all_gather_into_tensor gather_object")
_GATHER_STATE = {
    fsdp.FSDP.name: "Call the wrapper's `state_dict()` on every rank, with `StateDictType.FULL_STATE_DICT`",
    deepspeed.ENGINE.name: "Call the engine's `save_16bit_model` or `save_checkpoint` on every rank",
}
_GATHER_DTENSORS = (
    "Call `get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))` on every rank and save "
    "its result, or let every rank call `dcp.save`"
)
_GATHER_OPTIMIZER = (
    "Call `get_optimizer_state_dict` with `StateDictOptions(full_state_dict=True)` on every rank and save its result"
)


def check(trace: Trace) -> Results:
    for used in trace.events(ShardsUsed):
        if meets_shards(used.wrap, used):
            yield from {Use.CLIP: _clipped, Use.LOAD: _loaded, Use.SAVE_PRETRAINED: _exported}[used.use](used)
    for saved in trace.events(Saved):
        states = [each for each in _shards_in(saved.content) if not _may_be_gathered_since(trace, each, saved)]
        states.sort(key=lambda each: is_optimizer(each.owner))
        yield from islice((report for state in states for report in _saved(saved, state)), 1)
    reported: list[LayerCall] = []
    for called in reversed(trace.events(MethodCalled)):  # a method ends after those that it calls
        layer = next((each for each in called.layers if _finds_shards(trace, called, each)), None)
        if layer is not None and layer not in reported and meets_shards(called.wrap, called):
            reported += called.layers
            message = "runs outside `forward`, where the weights are still shards, so it crashes"
            help = f'Call `register_fsdp_forward_method(model, "{called.name}")` after `fully_shard`'
            help = "Call the model itself, not its `forward`" if called.name == "forward" else help
            yield _report(called, called.wrap, message, help, [(layer.site, "uses a sharded weight")])


def _report(
    use: Event,
    wrap: Wrap,
    message: str,
    help: str,
    related: list[Pointer] | None = None,
    repair: Proposal | None = None,
) -> Report:
    return Report(
        ERROR if is_always_sharded(wrap, use) and _surely_shards(wrap) else WARNING,
        use.site,
        f"{use.site.quote} {message}",
        help,
        [(wrap.site, "sharded here"), *(related or ())],
        repair,
        reached_by=[use.context],
    )


def _surely_shards(wrap: Wrap) -> bool:
    """An option may choose `NO_SHARD`."""
    chosen = wrap.call.get(fsdp.WRAPPER_ARGUMENTS["sharding_strategy"], "sharding_strategy")
    return wrap.strategy is not fsdp.FSDP or isinstance(chosen, Library) or (is_none(chosen) and not wrap.call.open)


def _only_measures(used: ShardsUsed) -> bool:
    """An infinite limit clips nothing."""
    written = used.call.site_of(1, "max_norm")
    limits = [written.at(each) for each in values_of(written) if each] if isinstance(written.node, nodes.Name) else []
    sure = (each for each in limits or [written] if isinstance(each.node, (nodes.Call, nodes.Attribute, nodes.Name)))
    infinite = [each for each in sure if "inf" in uses_of(each).words | uses_of(each).strings]
    return len(infinite) == len(limits or [written])


def _is_for_other_models(used: ShardsUsed) -> bool:
    """A test on the way has looked for the wrapper's own method."""
    tests = (source for each in used.context.conditions() for source in with_sources(each.site))
    return any("clip_grad_norm_" in uses_of(each).strings for each in tests)


def _clipped(used: ShardsUsed) -> Results:
    if _only_measures(used) or _is_for_other_models(used):
        return
    message = "measures only this rank's shard of the gradients, so each rank clips by another, too small norm"
    help = "Call the FSDP wrapper's own `clip_grad_norm_` on every rank"
    tests = (each for each in used.wrap.context.conditions() if not each.by_raising)
    if not are_among(tests, used.context.conditions()):
        help += " if `isinstance(model, FSDP)`, and keep this call for a model that is not wrapped"
    yield _report(used, used.wrap, message, help, repair=_clip_by_wrapper(used))


def _clip_by_wrapper(used: ShardsUsed) -> Proposal | None:
    """Only where a variable is sure to hold the wrapper, as every other model lacks the method."""
    site, node = used.site, used.site.node
    if not isinstance(node, nodes.Call) or not node.arguments or len(node.arguments) > 3:
        return None
    listed, rest = node.arguments[0], [*node.arguments[1:], *node.keywords]
    model = site.at(listed).receiver
    if model is None or any(each.name not in ("max_norm", "norm_type") for each in node.keywords):
        return None
    is_field = isinstance(model, nodes.Attribute) and nodes.dotted(model.value) == "self" and used.frame.receiver
    slots = used.frame.receiver.fields if is_field and used.frame.receiver else used.frame.slots
    held = slots.get(nodes.last_name(model)) if is_field or isinstance(model, nodes.Name) else None
    if not isinstance(held, Wrapper) or held.wrap is not used.wrap or held.only_if or held.alternatives:
        return None
    code = f"{site.at(model).code}.clip_grad_norm_({', '.join(site.at(each).code for each in rest)})"
    return fix(
        "clip through the wrapper",
        expressions.replace_with(site.module, node, code),
        needs=unproved("every rank gets here, and the gradients may be clipped by their whole norm"),
    )


def _loaded(used: ShardsUsed) -> Results:
    """A file of this rank's own may hold shards, and so may a state whose origin is unknown."""
    state, strategy = used.call.get(0, "state_dict"), used.wrap.strategy
    if isinstance(state, Checkpoint) and _is_per_rank(state.path):
        return
    if state is None or not _is_loaded(state) or _is_picked_by_rank(state):
        return
    if strategy is fsdp.FSDP:
        help = "Call `load_state_dict` on the FSDP wrapper, or load before wrapping"
    elif strategy.name == deepspeed.ENGINE.name:
        help = "Load before the model is partitioned, or use the engine's `load_checkpoint`"
    elif isinstance(state, Checkpoint) and not state.renamed and flag_of(used.call, "assign", False, 2) is False:
        help = "Load before sharding, or call `set_model_state_dict` with `StateDictOptions(full_state_dict=True)`"
    else:
        return
    if not used.context.catches(RuntimeError) and flag_of(used.call, "strict", True, 1):
        yield _report(used, used.wrap, "loads whole weights into this rank's shards, so it crashes", help)


def _is_loaded(value: Value) -> bool:
    return any(mark.trait is Trait.LOADED for mark in history([value]))


def _is_picked_by_rank(state: Value) -> bool:
    """As in `torch.load(files[rank])`."""
    loads = (mark.about for mark in state.marked(Trait.LOADED))
    return any(isinstance(each, Loaded) and names_rank(uses_of(each.call.site_of(0, "f"))) for each in loads)


def _exported(used: ShardsUsed) -> Results:
    if used.wrap.strategy.name == deepspeed.ENGINE.name:
        help = "Gather the weights on every rank first, with `deepspeed.zero.GatheredParameters` or `save_16bit_model`"
        yield _report(used, used.wrap, "saves the empty placeholders that ZeRO-3 leaves in the model", help)


def _shards_in(content: Value | None, depth: int = 0) -> Iterator[Shards]:
    if isinstance(content, Shards):
        yield content
    elif content is not None and depth < 2:
        for each in contents_of(content):
            yield from _shards_in(each, depth + 1)


def _may_be_gathered_since(trace: Trace, state: Shards, saved: Saved) -> bool:
    """Code may put whole tensors in place of the shards, entry by entry."""
    between = (each for each in trace.events(Waited) if state.taken_at < each.serial < saved.serial)
    return any(nodes.last_name(each.site.node) in _GATHER_TENSOR for each in between)


def _is_per_rank(path: Value) -> bool:
    return any(mark.trait is Trait.RANKED for mark in history([path]))


def _saved(saved: Saved, state: Shards) -> Results:
    wrap, guard = state.wrap, saved.context.guard
    if not meets_shards(wrap, saved) or not leads_to_shards(wrap, state.route):
        return
    help = _GATHER_STATE.get(wrap.strategy.name, _GATHER_DTENSORS)
    if wrap.strategy.name == deepspeed.ENGINE.name:
        message = "saves the empty placeholders that ZeRO-3 leaves in the model, not its weights"
    elif guard is not None and guard.main is True and not _is_per_rank(saved.path):
        message = "saves only one rank's shard of each weight, so the rest of the model is lost"
        if is_optimizer(state.owner):
            message = "saves only one rank's shard of the optimizer's state, so training cannot resume from it"
            help = _GATHER_OPTIMIZER
    else:
        return
    report = _report(saved, wrap, message, help, [(state.site, "holds shards")])
    report.rests_on = [guard]
    yield report


def _finds_shards(trace: Trace, called: MethodCalled, call: LayerCall) -> bool:
    """Whether a layer runs with weights that only the model's own forward pass would have gathered."""
    wrap, layer = called.wrap, call.layer
    if call.context.replica is not called.context.replica or call.context.catches(RuntimeError):
        return False
    if not has_own_weights(layer) or not is_within(layer, wrap.inner) or "ignored_params" in wrap.call.keywords:
        return False
    if getattr(wrap.inner, "escaped", False) or _may_be_left_gathered(trace, called):
        return False
    others = [each for each in trace.events(Wrapped) if each.wrap.strategy is fsdp.FSDP2 and each.wrap is not wrap]
    below = [each for each in holders_of(layer) if not is_within(wrap.inner, each)]
    return not any(_may_shard(other, part) for other in others for part in below)


def _may_be_left_gathered(trace: Trace, called: MethodCalled) -> bool:
    """The root keeps its weights gathered from a forward pass until the backward pass."""
    passes = [each for each in trace.events(WrapperCall) if each.wrap is called.wrap and each.serial < called.serial]
    if called.wrap.fields or any(each.context.no_grad for each in passes):
        return True
    return bool(passes) and not any(passes[-1].serial < each.serial < called.serial for each in trace.events(Backward))


def _may_shard(other: Wrapped, part: Value) -> bool:
    """In a loop, one module stands for all of its class. An unknown one may be any that the tests let through."""
    target = other.wrap.inner
    if not isinstance(part, Instance) or target is part:
        return True
    if isinstance(target, Instance):
        is_alike = (target.cls, target.library) == (part.cls, part.library)
        return bool(other.context.loops) and is_alike and (_is_listed(part) or not _is_listed(target))
    test = uses_of(other.context.condition.site) if other.context.condition else None
    picks_own_classes = test is not None and test.called == {"isinstance"} and test.words.isdisjoint(layers.TRAINABLE)
    return part.cls is not None or not picks_own_classes


def _is_listed(module: Instance) -> bool:
    """A loop over a container's modules does not get to those that are fields."""
    return module.parent is not None and module.parent.layer in layers.CONTAINERS
