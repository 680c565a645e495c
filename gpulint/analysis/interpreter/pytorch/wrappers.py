"""Wrappers, engines and models that are sharded in place: what passes through them, and what goes around."""

from collections.abc import Callable

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.events.models import StateTaken
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Bypass, Gathered, Wrapped, WrapperAttribute, WrapperCall
from gpulint.analysis.domain.evidence import handed_value
from gpulint.analysis.domain.marks import PER_RANK, history, remarked
from gpulint.analysis.domain.models import keeps_statistics, place_of
from gpulint.analysis.domain.objects import (
    Context,
    Instance,
    Invocation,
    Tensor,
    Unwrapped,
    Weights,
    Wrap,
    Wrapper,
    bare,
)
from gpulint.analysis.domain.sharding import Block, MethodCalled, Shards
from gpulint.analysis.domain.traits import Mark, Marks, Trait
from gpulint.analysis.domain.values import (
    Const,
    Device,
    Entries,
    Items,
    Kind,
    Library,
    Number,
    Rank,
    Slots,
    Status,
    Thing,
    Value,
    is_none,
    is_surely_true,
    is_unknown,
    options_of,
)
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.wrapper_tests import is_told_apart, may_be_for_another
from gpulint.analysis.interpreter.lookup.members import method_of
from gpulint.analysis.interpreter.pytorch import devices, shards
from gpulint.analysis.interpreter.pytorch.modules import modules_inside
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import deepspeed, fsdp
from gpulint.libraries.strategy import Strategy
from gpulint.libraries.torch import layers
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.torch.parallel import BUFFER_SWITCHES
from gpulint.libraries.transformers import SAVER
from gpulint.semantic.hierarchy import Class
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ADDS_FIELDS = ("__dict__", "__setattr__", "register_buffer", "register_parameter", "register_module", "add_module")


def wrap(flow: Flow, strategy: Strategy, call: Invocation, cls: Class | None = None) -> Wrapper:
    inner = call.get(0, "module") or call.keywords.get("model") or Thing()
    # Two wraps under separate tests are meant as alternatives, not as layers.
    is_alternative = isinstance(inner, Wrapper) and bool(inner.only_if)
    if isinstance(inner, Unwrapped) or (isinstance(inner, Wrapper) and is_alternative):
        inner = inner.wrap.inner
    if strategy is fsdp.FSDP and _shards_nothing(call):
        strategy = fsdp.NO_SHARD
    made = Wrap(strategy, call.site, inner, call, flow.context, cls, flow.next_serial())
    wrapper = Wrapper(made)
    flow.memory.epoch += 1
    if strategy.splits_batch:
        flow.record(Milestone.CUDA_STARTED, call.site)
    elif not strategy.by_framework and Milestone.ALONE not in flow.process:
        flow.record(Milestone.GROUP, call.site)
        if strategy not in fsdp.IN_PLACE.values():
            flow.perform("broadcast", call.site, reportable=is_none(call.get(6, "process_group")), wrap=made)
    for option in options_of(made.inner):
        if isinstance(option, Thing):
            flow.journal.set_status(option, Status.WRAPPER, wrapper)
    modules = modules_inside(flow, inner) if not strategy.holds_shard else []
    made.broadcasts_buffers = strategy.syncs_buffers and _broadcasts_buffers(call, modules)
    flow.emit(Wrapped, call.site, made, flow.happened(Milestone.MASK), modules)
    if strategy.splits_batch:
        _run_replicas(flow, made, modules)
    return wrapper


def _shards_nothing(call: Invocation) -> bool:
    chosen = call.get(fsdp.WRAPPER_ARGUMENTS["sharding_strategy"], "sharding_strategy")
    return isinstance(chosen, Library) and chosen.name.endswith(".NO_SHARD")


def _broadcasts_buffers(call: Invocation, modules: list[Instance]) -> bool:
    switches = [call.get(position, name) for name, position in BUFFER_SWITCHES.items()]
    if call.open or not all(is_none(each) or is_surely_true(each) for each in switches):
        return False
    has_statistics = any(map(keeps_statistics, modules))
    fields = [value for module in modules for value in module.fields.values()]
    return has_statistics or any(isinstance(each, Tensor) and each.is_buffer and each.sure for each in fields)


def _run_replicas(flow: Flow, made: Wrap, modules: list[Instance]) -> None:
    """Every forward inside runs in a replica, whether or not the trace gets to the call."""
    with flow.out_of_order(flow.frame, replace(flow.context, replica=made, fallback=False, guard=None)):
        for module in modules:
            if (forward := method_of(flow, module, "forward")) is not None:
                required = [
                    each for each in forward.node.parameters[1:] if each.kind == "positional" and not each.default
                ]
                given = [_scattered(made, Thing()) for _ in required] if module in options_of(made.inner) else []
                call = Invocation(made.site, given, open=True)
                result = flow.call(forward, call)
                if given:
                    flow.emit(Gathered, made.site, made, result)


def _scattered(made: Wrap, value: Value) -> Value:
    """An argument as `forward` gets it: on the replica's own GPU."""
    if isinstance(value, Items):
        return Items([_scattered(made, item) for item in value.items[:8]], value.exact and len(value.items) <= 8)
    if not isinstance(value, Tensor) and type(value) is not Thing:
        return value
    argument = handed_value("")
    if made.strategy.splits_batch:
        argument.marks = frozenset({Mark(Trait.SCATTERED, made.site, made)})
    return argument


def call_wrapper(flow: Flow, wrapper: Wrapper, call: Invocation) -> Value:
    made, outer = wrapper.wrap, flow.context
    if made.strategy.holds_shard or made.broadcasts_buffers:
        operation = "all_gather" if made.strategy.holds_shard else "broadcast"
        flow.perform(operation, call.site, needs_other_ranks(flow, wrapper), made)
    arguments = [_scattered(made, value) for value in call.arguments]
    keywords = {name: _scattered(made, value) for name, value in call.keywords.items()}
    flow.context = replace(outer, replica=made)
    result = _gathered(made, flow.call(made.inner, Invocation(call.site, arguments, keywords, call.open)), call.site)
    flow.context = outer
    if made.strategy.splits_batch and "labels" in call.keywords and is_unknown(made.inner) and is_unknown(result):
        result = Thing(flow.journal.new_slots())  # a Hugging Face model that is given labels returns its loss
        flow.journal.store_on(result, "loss", _gathered(made, Tensor(True), call.site))
    flow.emit(WrapperCall, call.site, made, call, place_of(made.inner))
    marks = _forward_marks(made, call, outer)
    return remarked(result, add=marks, drop={Trait.SCATTERED, Trait.PADDED, Trait.RNN_STATE, Trait.BYPASSED})


def _forward_marks(made: Wrap, call: Invocation, context: Context) -> Marks:
    marks = {Mark(Trait.FORWARDED, call.site, made)} if not context.no_grad else set()
    if made.strategy.syncs_gradients:
        marks.add(Mark(Trait.OWN_DATA, call.site))
        # The output of `model(**batch)` comes from that batch's loader too.
        origins = (Trait.OWN_DATA, Trait.PREPARED, Trait.PREPARED_BATCH)
        marks.update(mark for mark in history(call.spread) if mark.trait in origins)
    return history(call.values) | marks


def needs_other_ranks(flow: Flow, wrapper: Wrapper) -> bool:
    """Whether one of its collectives is known to wait for ranks that a rank test would keep away."""
    made = wrapper.wrap
    if made.strategy.hooks_model:
        has_own_mesh = made.strategy.shares_batch or not is_none(made.call.get(1, "mesh"))
        if made.context.guard is not None or (has_own_mesh and shards.may_be_whole_mesh(flow)):
            return False
    return not may_be_for_another(wrapper, flow.context)


def _gathered(made: Wrap, value: Value, site: Site) -> Value:
    if isinstance(value, Items):
        return Items([_gathered(made, item, site) for item in value.items], value.exact)
    if isinstance(value, Entries):
        gathered = replace(value, slots=Slots.made_at(value.slots.born), others=[])
        gathered.slots.update({key: _gathered(made, item, site) for key, item in value.slots.items()})
        return gathered
    if len(options_of(value)) > 1:
        return replace(value, options=tuple(_gathered(made, option, site) for option in options_of(value)))
    if not isinstance(value, Tensor):
        return Thing(marks=value.marks)
    device = devices.of_output(value, site)
    if made.strategy.splits_batch and value.scalar:
        return Tensor(False, marks=value.marks | {Mark(Trait.GATHERED, site, made)}, device=device)
    return Tensor(value.scalar, marks=value.marks, device=device)


def attribute(flow: Flow, wrapper: Wrapper, name: str, site: Site, call: Invocation | None = None) -> Value:
    made = wrapper.wrap
    if name in made.fields:
        return made.fields[name]
    if made.strategy.name == deepspeed.ENGINE.name:
        if name in deepspeed.RANKS:
            return Rank(deepspeed.RANKS[name], site)
        if name == "device":
            return Device(Kind.CUDA, Rank(RankScope.LOCAL, site), site, borrowed=True)
    made.has_unknown_fields |= name in _ADDS_FIELDS
    cls = made.cls
    is_own = (
        name in made.strategy.members or name.startswith("__") or bool(cls and (cls.defines(name) or cls.fields(name)))
    )
    if name == "module" or not is_own:
        takes_data = call is not None and any(
            not isinstance(each, (Const, Number, Device, Rank)) for each in call.values
        )
        flow.emit(WrapperAttribute, site, wrapper, name, takes_data and not flow.context.no_grad, call is not None)
    if name == "module":
        return Unwrapped(made, site)
    if name == "device_ids" and made.cls is None:
        return made.call.get(1, "device_ids") or Thing()
    return Thing() if is_own else flow.attribute(made.inner, name, site.node)


def call_method(flow: Flow, wrapper: Wrapper, name: str, call: Invocation) -> Value:
    made = wrapper.wrap
    if name in ("forward", "__call__"):
        return call_wrapper(flow, wrapper, call)
    if name in ("backward", "step") and name in made.strategy.members:
        return _train_engine(flow, wrapper, name, call)
    state_type = shards.state_type(flow, call.site) if name == "state_dict" and made.strategy is fsdp.FSDP else None
    if name in made.strategy.collective_methods and state_type != "LOCAL_STATE_DICT":
        flow.perform("all_gather", call.site, needs_other_ranks(flow, wrapper), made)
    if state_type in fsdp.PARTIAL_STATE_TYPES:
        return Shards(wrapper, call.site, made, flow.context)
    if name == fsdp.GATHERER:
        return shards.open_block(flow, Block.GATHERS, call)
    if name in ("cuda", "to", "cpu"):
        return devices.move(flow, wrapper, name, call)
    if name in ("parameters", "named_parameters") or (name == SAVER and made.strategy.forwards_attributes):
        return flow.call_method(made.inner, name, call)
    if name in layers.RETURNS_SELF:
        return wrapper
    if name == "state_dict":
        is_either = wrapper.only_if and is_told_apart(wrapper, flow.emit(StateTaken, call.site))
        return Weights(Thing() if is_either else wrapper, call.site)
    node = getattr(call.site.node, "function", call.site.node)
    result = flow.call(attribute(flow, wrapper, name, call.site.at(node), call), call)
    is_averaged = name in deepspeed.PIPELINE_PASSES and made.strategy.name == deepspeed.ENGINE.name
    return remarked(result, drop=PER_RANK) if is_averaged else result


def _train_engine(flow: Flow, wrapper: Wrapper, name: str, call: Invocation) -> Value:
    """DeepSpeed averages the gradients in `backward` or in `step`, however the loss was computed."""
    if name == "step":
        flow.perform("backward", call.site, reportable=False)
        return Thing()
    loss = call.get(0, "loss") or Thing()
    if not loss.marked(Trait.FORWARDED):
        loss = remarked(loss, add=frozenset({Mark(Trait.FORWARDED, call.site, wrapper.wrap)}))
    return flow.call(Library("torch.autograd.backward"), Invocation(call.site, [loss]))


def wrap_around(flow: Flow, model: Value) -> Wrap | None:
    """The wrapper that a use of this model from here goes around."""
    if type(model) is Unwrapped:
        made = model.wrap
    elif isinstance(model, Thing) and isinstance(wrapper := model.status(Status.WRAPPER), Wrapper):
        made = wrapper.wrap
    else:
        return None
    if flow.context.replica is made:
        return None
    is_own_method = any(frame.receiver is bare(model) for frame in flow.frame.stack())
    return None if is_own_method and (flow.frame.in_model or not made.strategy.hooks_model) else made


def bypassing(
    flow: Flow, made: Wrap, model: Value, method: str | None, call: Invocation, compute: Callable[[], Value]
) -> Value:
    """The result of computing with a wrapped model directly."""
    if made.strategy.hooks_model:
        return _through_hooks(flow, made, model, method, call, compute)
    passes = flow.events[Backward]
    earlier = len(passes)
    result = compute()
    if not isinstance(model, Unwrapped) and _is_read_from_wrapped_field(made, method, call):
        return result
    if method is not None and (names.provides_data(method) or not _takes_fresh_data(call)):
        return result
    inner = next((each for each in passes[earlier:] if not each.loss.marked(Trait.FORWARDED)), None)
    unwrapped_at = model.site if isinstance(model, Unwrapped) else None
    event = flow.emit(Bypass, call.site, made, unwrapped_at, method, call, result, inner, place_of(made.inner))
    if flow.context.no_grad or flow.context.fallback or result is bare(model):
        return result
    return remarked(result, add=frozenset({Mark(Trait.BYPASSED, call.site, event)}))


def _through_hooks(
    flow: Flow, made: Wrap, model: Value, method: str | None, call: Invocation, compute: Callable[[], Value]
) -> Value:
    """A call of the model runs its hooks, and so does a method that is registered as a forward pass."""
    status = model.status(Status.WRAPPER) if isinstance(model, Thing) else None
    tests = tuple(each.site for each in made.context.conditions() if not each.by_raising)
    wrapper = Wrapper(made, tests, isinstance(status, Wrapper) and status.alternatives)
    if made.strategy is fsdp.FSDP2 and method is None and nodes.last_name(call.site.node) == "forward":
        method = "forward" if isinstance(model, Instance) else None
    if method is None:
        return call_wrapper(flow, wrapper, call)
    outer, layer_calls = flow.context, flow.events[LayerCall]
    earlier = len(layer_calls)
    if method in made.fields:
        flow.perform("all_gather", call.site, needs_other_ranks(flow, wrapper), made)
        flow.context = replace(outer, replica=made)
    result = compute()
    flow.context = outer
    is_outside = method not in made.fields and made.strategy is fsdp.FSDP2 and not flow.frame.in_model
    if is_outside and not shards.may_be_gathered(flow, call.site):
        flow.emit(MethodCalled, call.site, made, method, layer_calls[earlier:])
    is_computed = method in made.fields or len(layer_calls) > earlier
    return remarked(result, add=_forward_marks(made, call, outer)) if is_computed else result


def _is_read_from_wrapped_field(made: Wrap, method: str | None, call: Invocation) -> bool:
    """Then it is the analysis that has lost the wrapper, not the program."""
    statement = made.site.statement
    fields = {each.name for each in getattr(statement, "targets", ()) if isinstance(each, nodes.Attribute)}
    callee = getattr(call.site.node, "function", None)
    holder = getattr(callee, "value", None) if method is not None else callee
    return isinstance(holder, nodes.Attribute) and holder.name in fields


def _takes_fresh_data(call: Invocation) -> bool:
    """Not just sizes and settings, nor the result of a bypass that is reported already."""
    node = call.site.node
    given = [*node.arguments, *(each.value for each in node.keywords)] if isinstance(node, nodes.Call) else []
    spelled = [nodes.last_name(each) for each in given if not isinstance(each, nodes.Constant)]
    traits = {mark.trait for mark in history(call.values)}
    is_follow_up = Trait.BYPASSED in traits and Trait.FORWARDED not in traits
    return not is_follow_up and any(map(names.may_be_tensor, spelled))
