"""DataParallel, DDP and FSDP wrappers: what passes through them, and what goes around."""

from msgspec.structs import replace

from gpulint.analysis import devices
from gpulint.analysis.classes import Class
from gpulint.analysis.events import Bypass, Gathered, Process, StateTaken, Wrapped, WrapperAttribute, WrapperCall
from gpulint.analysis.evidence import handed_value
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import history, remarked
from gpulint.analysis.modules import modules_inside
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Invocation
from gpulint.analysis.traits import Mark, Trait
from gpulint.analysis.values import (
    ELSEWHERE,
    Const,
    Device,
    Entries,
    Function,
    Instance,
    Items,
    Number,
    Rank,
    Tensor,
    Thing,
    Unwrapped,
    Value,
    Weights,
    Wrap,
    Wrapper,
    bare,
    is_unknown,
    options_of,
)
from gpulint.analysis.wrapper_tests import is_told_apart
from gpulint.knowledge import conventions, distributed, layers
from gpulint.knowledge.distributed import Parallel
from gpulint.syntax import nodes

_WRAPPED_BY = "<wrapped by>"


def wrap(flow: Flow, kind: Parallel, call: Invocation, cls: Class | None = None) -> Wrapper:
    inner = call.get(0, "module") or call.keywords.get("model") or Thing()
    # Two wraps under separate tests are meant as alternatives, not as layers.
    if isinstance(inner, Unwrapped) or (isinstance(inner, Wrapper) and inner.only_if):
        inner = inner.wrap.inner
    made = Wrap(kind, call.site, inner, call, flow.context, cls)
    wrapper = Wrapper(made)
    flow.epoch += 1
    if kind is Parallel.DATA:
        flow.record(Process.CUDA_STARTED, call.site)
    elif kind is not Parallel.ACCELERATE and Process.ALONE not in flow.process:
        flow.record(Process.GROUP, call.site)
        flow.perform("broadcast", call.site, wrap=made, sure="process_group" not in call.keywords)
    for option in options_of(made.inner):
        if isinstance(option, Thing):
            flow.store_on(option, _WRAPPED_BY, wrapper)
    modules = modules_inside(flow, inner) if kind is not Parallel.FSDP else []
    flow.emit(Wrapped, call.site, made, flow.happened(Process.MASK), modules)
    if kind is Parallel.DATA:
        _run_replicas(flow, made, modules)
    elif kind is Parallel.DDP and _broadcasts_buffers(call, modules):
        made.slots["<has buffers>"] = Const(True)
    return wrapper


def _broadcasts_buffers(call: Invocation, modules: list[Instance]) -> bool:
    if call.open or "broadcast_buffers" in call.keywords:
        return False
    has_statistics = any(module.layer in layers.RUNNING_STATISTICS for module in modules)
    fields = [value for module in modules for value in module.fields.values()]
    return has_statistics or any(isinstance(each, Tensor) and each.is_buffer and each.sure for each in fields)


def _run_replicas(flow: Flow, made: Wrap, modules: list[Instance]) -> None:
    """Every forward inside runs in a replica, whether or not the trace gets to the call."""
    with flow.out_of_order(flow.frame, replace(flow.context, replica=made, fallback=False, guard=None)):
        for module in modules:
            forward = module.cls.member("forward") if module.cls else None
            if isinstance(forward, Function):
                required = [
                    each for each in forward.node.parameters[1:] if each.kind == "positional" and not each.default
                ]
                given = [_scattered(made, Thing()) for _ in required] if module in options_of(made.inner) else []
                call = Invocation(made.site, given, open=True)
                result = flow.call(replace(forward, receiver=module), call)
                if given:
                    flow.emit(Gathered, made.site, made, result)


def _scattered(made: Wrap, value: Value) -> Value:
    """An argument as `forward` gets it: on the replica's own GPU."""
    if isinstance(value, Items):
        return Items([_scattered(made, item) for item in value.items[:8]], value.exact and len(value.items) <= 8)
    if not isinstance(value, Tensor) and type(value) is not Thing:
        return value
    argument = handed_value("")
    if made.kind is Parallel.DATA:
        argument.marks = frozenset({Mark(Trait.SCATTERED, made.site, made)})
    return argument


def call_wrapper(flow: Flow, wrapper: Wrapper, call: Invocation) -> Value:
    made, outer = wrapper.wrap, flow.context
    if made.kind is Parallel.FSDP or "<has buffers>" in made.slots:
        flow.perform("all_gather" if made.kind is Parallel.FSDP else "broadcast", call.site, wrap=made)
    arguments = [_scattered(made, value) for value in call.arguments]
    keywords = {name: _scattered(made, value) for name, value in call.keywords.items()}
    flow.context = replace(outer, replica=made)
    result = _gathered(made, flow.call(made.inner, Invocation(call.site, arguments, keywords, call.open)), call.site)
    flow.context = outer
    if made.kind is Parallel.DATA and "labels" in call.keywords and is_unknown(made.inner) and is_unknown(result):
        result = Thing(flow.slots())  # a Hugging Face model that is given labels returns its loss
        flow.store_on(result, "loss", _gathered(made, Tensor(True), call.site))
    flow.emit(WrapperCall, call.site, made, call, devices.place_of(made.inner))
    marks = {Mark(Trait.FORWARDED, call.site, made)} if not outer.no_grad else set()
    if made.kind is not Parallel.DATA:
        marks.add(Mark(Trait.OWN_DATA, call.site))
    return remarked(
        result, add=history(call.values) | marks, drop={Trait.SCATTERED, Trait.PADDED, Trait.RNN_STATE, Trait.BYPASSED}
    )


def _gathered(made: Wrap, value: Value, site: Site) -> Value:
    if isinstance(value, Items):
        return Items([_gathered(made, item, site) for item in value.items], value.exact)
    if isinstance(value, Entries):
        gathered = replace(value, slots=type(value.slots)(), others=[])
        gathered.slots.born = value.slots.born
        gathered.slots.update({key: _gathered(made, item, site) for key, item in value.slots.items()})
        return gathered
    if len(options_of(value)) > 1:
        return replace(value, options=tuple(_gathered(made, option, site) for option in options_of(value)))
    if not isinstance(value, Tensor):
        return Thing(marks=value.marks)
    if made.kind is Parallel.DATA and value.scalar:
        return Tensor(False, marks=value.marks | {Mark(Trait.GATHERED, site, made)}, device=ELSEWHERE)
    return Tensor(value.scalar, marks=value.marks, device=ELSEWHERE)


def attribute(flow: Flow, wrapper: Wrapper, name: str, site: Site, computes: bool = False) -> Value:
    made = wrapper.wrap
    if name in made.slots:
        return made.slots[name]
    api = layers.DATA_PARALLEL_API if made.kind is Parallel.DATA else layers.DDP_API
    is_own = name in api or name.startswith("__") or (made.cls is not None and _subclass_has(made.cls, name))
    if name == "module" or not is_own:
        flow.emit(WrapperAttribute, site, wrapper, name, computes)
    if name == "module":
        return Unwrapped(made, site)
    if name == "device_ids" and made.cls is None:
        return made.call.get(1, "device_ids") or Thing()
    return Thing() if is_own else flow.attribute(made.inner, name, site.node)


def _subclass_has(cls: Class, name: str) -> bool:
    return cls.defines(name) or f"self.{name}" in cls.text


def forwards_attributes(made: Wrap) -> bool:
    """Whether the wrapper hands unknown attributes on to its model, or may."""
    if made.kind is Parallel.FSDP:
        return True
    cls = made.cls
    return cls is not None and (
        cls.defines("__getattr__") or cls.defines("__getattribute__") or "?" in cls.library_bases
    )


def call_method(flow: Flow, wrapper: Wrapper, name: str, call: Invocation) -> Value:
    made = wrapper.wrap
    if name in ("forward", "__call__"):
        return call_wrapper(flow, wrapper, call)
    if made.kind is Parallel.FSDP and name in distributed.FSDP_COLLECTIVES:
        flow.perform("all_gather", call.site, wrap=made)
    if name in ("cuda", "to", "cpu"):
        return devices.move(flow, wrapper, name, call)
    if name in layers.RETURNS_SELF:
        return wrapper
    if name == "state_dict":
        is_either = wrapper.only_if and is_told_apart(wrapper, flow.emit(StateTaken, call.site))
        return Weights(Thing() if is_either else wrapper, call.site)
    node = getattr(call.site.node, "function", call.site.node)
    takes_data = any(not isinstance(each, (Const, Number, Device, Rank)) for each in call.values)
    computes = takes_data and not flow.context.no_grad
    return flow.call(attribute(flow, wrapper, name, call.site.at(node), computes), call)


def wrap_around(flow: Flow, model: Value) -> Wrap | None:
    """The wrapper that a use of this model from here goes around."""
    if isinstance(model, Unwrapped):
        made = model.wrap
    elif isinstance(model, Thing) and model.slots and isinstance(wrapper := model.slots.get(_WRAPPED_BY), Wrapper):
        made = wrapper.wrap
    else:
        return None
    is_inside = flow.context.replica is made or any(frame.receiver is bare(model) for frame in flow.frame.stack())
    return None if is_inside else made


def bypassed(flow: Flow, made: Wrap, model: Value, method: str | None, call: Invocation, result: Value) -> Value:
    """The result of computing with a wrapped model directly."""
    if not isinstance(model, Unwrapped) and _is_read_from_wrapped_field(made, method, call):
        return result
    if method is not None and not _takes_fresh_data(call):
        return result
    event = flow.emit(
        Bypass, call.site, made, model.site if isinstance(model, Unwrapped) else None, method, call, result
    )
    if flow.context.no_grad or flow.context.fallback:
        return result
    return remarked(result, add=frozenset({Mark(Trait.BYPASSED, call.site, event)}))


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
    names = [nodes.last_name(each) for each in given if not isinstance(each, nodes.Constant)]
    is_follow_up = any(mark.trait is Trait.BYPASSED for mark in history(call.values))
    return not is_follow_up and any(not conventions.NOT_A_TENSOR.search(name) for name in names)
