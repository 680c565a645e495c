"""Follows calls into the project's functions, once for each kind of arguments."""

import re

from msgspec import Struct
from msgspec.structs import replace

from gpulint.analysis import parameters, truth
from gpulint.analysis.branches import branch, close_region, merge_values
from gpulint.analysis.events import Collective
from gpulint.analysis.flow import Flow, Region
from gpulint.analysis.instances import is_telling
from gpulint.analysis.joins import join_all
from gpulint.analysis.marks import PER_RANK, remarked
from gpulint.analysis.naming import by_convention
from gpulint.analysis.opaque import opaque_call, synchronized
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Context, Frame, Invocation
from gpulint.analysis.values import (
    Const,
    Either,
    Entries,
    Function,
    Input,
    Instance,
    Items,
    Likely,
    Number,
    RankTest,
    Thing,
    Unwrapped,
    Value,
    Wrapper,
    contents_of,
    is_unknown,
)
from gpulint.knowledge import conventions, frameworks
from gpulint.knowledge.distributed import Scope
from gpulint.syntax import nodes

_DEEPEST = 16
_RESERVE_STEPS = 1_000
_MOST_RUNS = 4
_MOST_TELLING_RUNS = 12
_MOST_COLLECTIVES = 12
_SHORT_FUNCTION = 400
"""In characters. Such a function is cheap to follow and may only pass the work on."""
_NO_TENSORS = (Const, Number, Items, Entries)
_RANK = re.compile(r"rank|main_process|is_master")


class Summary(Struct):
    result: Value
    inputs: dict[str, Input]
    collectives: list[Collective]
    backward_passes: int
    arguments: dict[str, Value]
    """Kept alive because their identities are part of the summary's key."""


def call_function(flow: Flow, function: Function, call: Invocation, is_root: bool = False) -> Value:
    if function.node.decorators and not function.undecorated:
        return _call_decorated(flow, function, call, is_root)
    if not is_root and not _is_worth_following(flow, function, call):
        return opaque_call(flow, function.node.name, function.receiver, call)
    outer = flow.context
    if function.stored is not None and outer.replica is not None and not _takes_module(call):
        flow.context = replace(outer, captured=function.stored)
    if outer.guard is None and isinstance(function.receiver, Instance) and function.receiver.guard is not None:
        flow.context = replace(flow.context, guard=function.receiver.guard)
    in_model = flow.frame.in_model or is_model_entry(function)
    arguments = parameters.match(flow, function, call)
    flow.no_tensors[function.node].update(name for name, value in arguments.items() if isinstance(value, _NO_TENSORS))
    key = (function.node, function.closure, in_model, _context_key(flow), *parameters.signature(arguments, in_model))
    summary = flow.summaries.get(key)
    if summary is None:
        limit = _MOST_TELLING_RUNS if _is_telling(flow, function, call) else _MOST_RUNS
        if flow.runs[function.node] >= limit and not is_root:
            flow.context = outer
            return opaque_call(flow, function.node.name, function.receiver, call)
        summary = _run(flow, function, call, arguments, in_model)
        if not _holds_new_object(summary.result):
            flow.summaries[key] = summary
    else:
        flow.backward_passes += summary.backward_passes
    flow.context = outer
    if not outer.fallback:
        step = () if is_root else (call.site,)
        flow.collectives += [
            replace(each, context=outer, frame=flow.frame, through=(*step, *each.through))
            for each in summary.collectives
        ]
    result = parameters.returned(summary.result, summary.inputs, arguments)
    if any(each.operation != "backward" for each in summary.collectives):
        synchronized(flow, call)
        if not summary.backward_passes or any("reduce" in each.operation for each in summary.collectives):
            result = remarked(result, drop=PER_RANK)
    if isinstance(result, Unwrapped) and not is_root and any(isinstance(each, Wrapper) for each in call.values):
        return replace(result, site=call.site)  # the helper is not at fault, but its caller may be
    if isinstance(result, (Const, Number)) or (is_unknown(result) and result.device is None):
        return by_convention(flow, function.node.name, call.site.node) or result
    return result


def _takes_module(call: Invocation) -> bool:
    """A stored function that is handed the copy, or one of its layers, need not reach for the original."""
    return any(isinstance(each, Instance) for each in call.values)


def is_model_entry(function: Function) -> bool:
    name, owner = function.node.name, function.owner
    if name == "forward":
        return (
            not owner.is_foreign
            if owner is not None
            else [each.name for each in function.node.parameters[:1]] == ["self"]
        )
    if owner is None:
        return False
    if name == "backward":
        return "torch.autograd.Function" in owner.library_bases
    receiver = function.receiver
    cls = receiver.cls if isinstance(receiver, Instance) and receiver.cls else owner
    return name in frameworks.STEP_HOOKS and cls.is_lightning


def _is_worth_following(flow: Flow, function: Function, call: Invocation) -> bool:
    node, module = function.node, function.namespace.module
    if flow.frame.depth >= _DEEPEST or flow.steps_left <= -_RESERVE_STEPS:
        return False
    if flow.steps_left <= 0 and not _matters_most(flow, function, call):
        return False
    running = sum(frame.function is not None and frame.function.node is node for frame in flow.frame.stack())
    if running > any(isinstance(each, Unwrapped) for each in call.values):  # unwrapping helpers recurse
        return False
    if not flow.follows_all and not flow.frame.in_model and not flow.frame.builds_module:
        flow.follows_all = flow.mentions(module, node, conventions.STARTING_WORDS)
    if flow.follows_all or module is flow.root or node.name == "__init__" or any(map(is_telling, call.values)):
        return True
    if not flow.frame.in_model and not flow.frame.builds_module:
        return False
    return node.end - node.header_end < _SHORT_FUNCTION or flow.mentions(module, node, conventions.DEVICE_WORDS)


def _matters_most(flow: Flow, function: Function, call: Invocation) -> bool:
    """Reading options and data can use up the steps before the model has even been wrapped."""
    if not flow.follows_all:
        return False
    has_wrapper = any(isinstance(each, (Wrapper, Unwrapped)) for each in call.values)
    return has_wrapper or flow.mentions(function.namespace.module, function.node, conventions.STARTING_WORDS)


def _is_telling(flow: Flow, function: Function, call: Invocation) -> bool:
    if flow.context.guard is not None or flow.context.replica is not None or function.node.name == "__init__":
        return True
    return any(map(is_telling, call.values)) or function.node.end - function.node.header_end < _SHORT_FUNCTION


def _context_key(flow: Flow) -> tuple[object, ...]:
    context = flow.context
    guard = (context.guard.main, context.guard.scope) if context.guard else None
    return (flow.epoch, guard, context.fallback, context.no_grad, context.replica, context.captured, flow.follows_all)


def _holds_new_object(value: Value, depth: int = 0) -> bool:
    """Such a result cannot be shared between callers, which may each change it."""
    if isinstance(value, (Instance, Wrapper, Entries, Either)):
        return True
    return depth < 2 and any(_holds_new_object(item, depth + 1) for item in contents_of(value))


def _run(flow: Flow, function: Function, call: Invocation, arguments: dict[str, Value], in_model: bool) -> Summary:
    flow.runs[function.node] += 1
    caller, outer = flow.frame, flow.context
    frame = Frame(function.namespace, flow.slots(), function, caller, call.site, caller.depth + 1, in_model)
    frame.no_tensors = flow.no_tensors[function.node]
    saved = (flow.collectives, flow.function_region, flow.backward_passes)
    flow.frame, flow.collectives, flow.function_region = frame, [], len(flow.regions)
    flow.regions.append(Region(0))
    parameters.receive(flow, arguments, is_entry=(in_model and not caller.in_model) or is_model_entry(function))
    if flow.execute(function.node.body) is None:
        frame.results.append((Const(None), flow.context))
    flow.context = outer
    close_region(flow, keep_locals=False)
    result = Items([join_all(frame.yields)], exact=False) if frame.yields else _merged_results(flow, frame)
    collectives = _distinct(flow.collectives, frame)
    flow.frame, flow.collectives, flow.function_region = caller, saved[0], saved[1]
    return Summary(result, frame.inputs, collectives, flow.backward_passes - saved[2], arguments)


def _merged_results(flow: Flow, frame: Frame) -> Value:
    if not frame.results:
        return Thing()
    merged, merged_context = frame.results[-1]
    for value, context in reversed(frame.results[-9:-1]):
        condition = context.condition if context.condition and context.condition.frame is frame else None
        test: Value | None = None
        if context.fallback != merged_context.fallback:
            test = Likely(not context.fallback)
        elif condition is not None and isinstance(condition.value, RankTest):
            test = condition.value if condition.holds else truth.negated(condition.value)
        merged = merge_values(flow, None, value, merged, condition.site if condition else None, test) or merged
        merged_context = context if not context.fallback else merged_context
    return merged


def _distinct(collectives: list[Collective], frame: Frame) -> list[Collective]:
    """A function's collectives as its callers see them."""
    distinct: dict[Site, Collective] = {}
    for each in collectives:
        optional = each.optional or _is_optional(each, frame)
        if each.site not in distinct or (distinct[each.site].optional and not optional):
            distinct[each.site] = replace(each, optional=optional)
    return sorted(distinct.values(), key=lambda each: each.optional or not each.sure)[:_MOST_COLLECTIVES]


def _is_optional(collective: Collective, frame: Frame) -> bool:
    own = (condition for condition in collective.context.conditions() if condition.frame is frame)
    return any(not isinstance(each.value, (Likely, RankTest)) and not each.by_raising for each in own)


def _call_decorated(flow: Flow, function: Function, call: Invocation, is_root: bool) -> Value:
    plain = replace(function, undecorated=True)
    outer = flow.context
    guard: RankTest | None = None
    for decorator in function.node.decorators:
        name, site = nodes.last_name(decorator), Site(function.namespace.module, decorator)
        if name in ("no_grad", "inference_mode"):
            flow.context = replace(flow.context, no_grad=True)
        elif conventions.MAIN_ONLY_DECORATOR.fullmatch(name) or name in flow.main_process_tests:
            guard = RankTest(site, Scope.LOCAL if "local" in name else Scope.GLOBAL, main=True)
        elif flow.follows_all and isinstance(decorator, (nodes.Name, nodes.Attribute)):
            guard = guard or _guard_of_decorator(flow, function, decorator)
    results: list[Value] = []
    if guard is None:
        results.append(call_function(flow, plain, call, is_root))
    else:
        branch(flow, guard.site, guard, lambda: results.append(call_function(flow, plain, call, is_root)), lambda: None)
    flow.context = outer
    return results[0]


def _guard_of_decorator(flow: Flow, function: Function, decorator: nodes.Expr) -> RankTest | None:
    """Tries one of the project's decorators on a probe, to see on which ranks it lets the function run."""
    frame = Frame(function.namespace, function.namespace.slots, depth=flow.frame.depth + 1)
    with flow.out_of_order(frame, Context()):
        value = flow.evaluate(decorator) if nodes.last_name(decorator) not in ("property", "staticmethod") else None
        if not isinstance(value, Function) or not flow.mentions(value.namespace.module, value.node, _RANK):
            return None
        site, probe = flow.site(decorator), parameters.Probe([])
        flow.call(flow.call(value, Invocation(site, [probe])), Invocation(site, open=True))
    guards = [context.guard for context in probe.called_in if not context.fallback]
    if not guards:
        return RankTest(site, Scope.UNKNOWN, main=True, sure=False)
    return replace(guards[0], site=site) if guards[0] is not None and all(guards) else None
