"""Follows calls into the project's functions, once for each kind of arguments."""

from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from gpulint.analysis.domain import truth
from gpulint.analysis.domain.events.calls import Called, NotFollowed, Reason, Replayed
from gpulint.analysis.domain.events.ranks import SHUFFLE, Collective, Exchanged, Waited
from gpulint.analysis.domain.events.training import GradientsSpent
from gpulint.analysis.domain.events.wrappers import ForwardRepeated, WrapperCall
from gpulint.analysis.domain.frames import Frame, Function
from gpulint.analysis.domain.marks import PER_RANK, remarked
from gpulint.analysis.domain.objects import Context, Instance, Invocation, Unwrapped, Wrapper
from gpulint.analysis.domain.preference import any_of
from gpulint.analysis.domain.values import (
    Const,
    Either,
    Entries,
    Items,
    Likely,
    Number,
    RankTest,
    Thing,
    Value,
    contents_of,
    is_unknown,
)
from gpulint.analysis.domain.variation import perhaps_one_rank
from gpulint.analysis.guesses.programs import drives_run, may_name_gpu
from gpulint.analysis.guesses.ranks import guess_in_place_of
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.calls import following, parameters
from gpulint.analysis.interpreter.calls.decorators import call_decorated
from gpulint.analysis.interpreter.pytorch.devices import receive_from
from gpulint.analysis.interpreter.state.agreeing import synchronized
from gpulint.analysis.interpreter.state.branches import close_region, merge_values
from gpulint.analysis.interpreter.state.control import Control
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.analysis.interpreter.state.memory import Budget, CallSummary, Memory
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.lightning import STEP_HOOKS
from gpulint.libraries.python import EXITS
from gpulint.semantic.effects import Effect, own_effects
from gpulint.syntax.sites import Site

_MOST_COLLECTIVES = 12
_MOST_CALLS_KEPT = 3
_SUMMARY_STEPS = 300
_NO_TENSORS = (Const, Number, Items, Entries)


def call_function(flow: Flow, function: Function, call: Invocation, is_entry: bool = False) -> Value:
    if function.node.decorators and not function.undecorated:
        plain = replace(function, undecorated=True)
        return call_decorated(flow, function, call, partial(call_function, flow, plain, call, is_entry))
    if not is_entry and (may_name_gpu(function.uses) or (not flow.frame.in_model and is_model_entry(function))):
        flow.emit(Called, call.site, function, parameters.match(flow, function, call))
    if not is_entry and (reason := following.reason_to_skip(flow, function, call)) is not None:
        return _skip(flow, function, call, reason)
    outer, memory = flow.context, flow.memory
    if function.stored is not None and outer.replica is not None and not _takes_module(call):
        flow.context = replace(outer, captured=function.stored)
    if outer.guard is None and type(function.receiver) is Instance and function.receiver.guard is not None:
        flow.context = replace(flow.context, guard=function.receiver.guard)
    for test in reversed(function.chosen_by):
        flow.context = replace(flow.context, condition=replace(test, outer=flow.context.condition))
    in_model = flow.frame.in_model or is_model_entry(function)
    arguments = parameters.match(flow, function, call)
    no_tensors = memory.no_tensors.setdefault(function.node, set())
    for name, value in arguments.items():
        if type(value) in _NO_TENSORS or (not flow.frame.in_model and _is_unknown_data(value)):
            no_tensors.add(name)
    key = (function.node, function.closure, in_model, _context_key(flow), *parameters.signature(arguments, in_model))
    summary = memory.summaries.get(key)
    if summary is not None:
        flow.backward_passes += summary.backward_passes
        if summary.spent is not None:
            flow.emit(GradientsSpent, summary.spent.site, summary.spent.steps)
        if summary.calls_wrapper:
            flow.emit(ForwardRepeated, call.site)
        if not in_model:
            flow.emit(Replayed, call.site, function, summary.route)
    elif not is_entry and following.has_run_enough(flow, function, call):
        flow.context = outer
        return _skip(flow, function, call, Reason.REPEATS)
    else:
        summary = _run(flow, function, call, arguments, in_model)
        if not _holds_new_object(summary.result):
            memory.summaries[key] = summary
    flow.context = outer
    result = parameters.returned(summary.result, summary.inputs, arguments)
    if type(result) is Thing and result.slots is None and not in_model:
        result = replace(result)  # two calls of a factory make two models, of which one may then be wrapped
    if not is_entry and function.uses.names_cuda and flow.frame.function and not flow.frame.builds_module:
        result = receive_from(flow, function, call, result)
    result = _after_collectives(flow, call, summary.collectives, result, () if is_entry else (call.site,))
    if summary.ends_other_ranks and not is_entry and outer.guard is None:
        flow.context = replace(outer, guard=perhaps_one_rank(call.site))
    if type(result) is Unwrapped and not is_entry and any(type(each) is Wrapper for each in call.values):
        return replace(result, site=call.site)  # the helper is not at fault, but its caller may be
    guessed = None if result.device else guess_in_place_of(result, function.node.name, *call.site)
    return guessed or result


def _is_unknown_data(value: Value) -> bool:
    """The script shows where it comes from, so its name must not make it a tensor."""
    return type(value) is Thing and not (value.from_outside or value.device or value.marks)


def _after_collectives(
    flow: Flow, call: Invocation, collectives: list[Collective], result: Value, step: tuple[Site, ...]
) -> Value:
    """Performs a callee's collectives in its caller, after which ranks agree on what they exchanged."""
    if collectives and not flow.context.fallback:
        performed = [
            replace(each, context=flow.context, frame=flow.frame, through=(*step, *each.through[:_MOST_CALLS_KEPT]))
            for each in collectives
        ]
        flow.emit(Waited, call.site, performed)
        flow.control.collectives += performed
        if any(each.exchanges_values for each in collectives):
            flow.emit(Exchanged, call.site)
    exchanges = [each.operation for each in collectives if each.operation not in ("backward", SHUFFLE)]
    if exchanges:
        synchronized(flow, call)
        if len(exchanges) == len(collectives) or any("reduce" in each for each in exchanges):
            return remarked(result, drop=PER_RANK)
    return result


def _skip(flow: Flow, function: Function, call: Invocation, reason: Reason) -> Value:
    flow.emit(NotFollowed, call.site, function, reason, following.may_matter(flow, function, call, reason))
    collectives = _own_collectives(flow, function, call) if following.may_communicate(flow, function, reason) else []
    result = opaque_call(flow, function.node.name, function.receiver, call, may_synchronize_too=not collectives)
    if reason.is_budget:
        result = remarked(result, drop=PER_RANK)  # it may have made the ranks agree, or returned something else
    if reason.is_budget and Effect.STEPS in own_effects(function.uses):
        flow.emit(GradientsSpent, call.site, True)
    return _after_collectives(flow, call, collectives, result, (call.site,))


def _own_collectives(flow: Flow, function: Function, call: Invocation) -> list[Collective]:
    """Found once, by a run that leaves no other trace, so that no budget decides whether a call communicates."""
    kept = Invocation(
        function.site,
        [*map(_if_callable, call.arguments)],
        {name: _if_callable(each) for name, each in call.keywords.items()},
        open=True,
    )
    given = [each for each in (function.receiver, *kept.values) if each is not None and not is_unknown(each)]
    key = (function.node, *(_identity(flow, each, function) for each in given))
    known = flow.program.collectives
    if key not in known:
        known[key] = []  # the function may call itself
        saved = flow.events, flow.memory, flow.budget, flow.backward_passes
        flow.events, flow.memory, flow.budget = defaultdict(list), Memory(), Budget(_SUMMARY_STEPS, True, True)
        with flow.out_of_order(Frame(function.namespace, function.namespace.slots), Context()):
            flow.journal.tentatively(partial(call_function, flow, function, kept, is_entry=True))
            known[key] = flow.control.collectives
        flow.events, flow.memory, flow.budget, flow.backward_passes = saved
    return known[key]


def _identity(flow: Flow, value: Value, function: Function) -> object:
    """Objects that are new each time would never find a summary, and each search for one makes more of them."""
    if isinstance(value, Function):
        return value.node, value.receiver and _identity(flow, value.receiver, function)
    is_blank = value is function.receiver and function.node.name == "__init__"
    if isinstance(value, Instance) and (is_blank or flow.budget.for_collectives):
        return (
            value.cls,
            value.library,
            tuple(each.wrap.site for each in value.fields.values() if isinstance(each, Wrapper)),
        )
    return value


def _if_callable(value: Value) -> Value:
    """Only the arguments that decide where calls lead are kept."""
    is_kept = isinstance(value, (Function, Wrapper)) or (
        isinstance(value, Instance) and (value.cls or value.library == ACCELERATOR)
    )
    return value if is_kept else Thing(from_outside=True)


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
    return name in STEP_HOOKS and cls.is_lightning


def _context_key(flow: Flow) -> tuple[object, ...]:
    context = flow.context
    guard = (context.guard.main, context.guard.scope, context.guard.certainty) if context.guard else None
    return (
        flow.memory.epoch,
        guard,
        context.fallback,
        context.no_grad,
        context.default_device_set,
        context.on_meta,
        context.unsynced,
        context.caught,
        context.replica,
        context.captured,
        flow.budget.follows_all,
    )


def _holds_new_object(value: Value, depth: int = 0) -> bool:
    """Such a result cannot be shared between callers, which may each change it."""
    if isinstance(value, (Instance, Wrapper, Entries, Either)):
        return True
    return depth < 2 and any(_holds_new_object(item, depth + 1) for item in contents_of(value))


def _run(flow: Flow, function: Function, call: Invocation, arguments: dict[str, Value], in_model: bool) -> CallSummary:
    route = flow.context
    flow.memory.runs[function.node] = flow.memory.runs.get(function.node, 0) + 1
    caller, outer, control, passes = flow.frame, flow.context, flow.control, flow.backward_passes
    frame = Frame(function.namespace, flow.journal.new_slots(), function, caller, call.site, caller.depth + 1, in_model)
    is_model_code = in_model or (frame.receiver is not None and frame.receiver.is_module)
    frame.needs_anchors = may_name_gpu(function.uses) and (is_model_code or not drives_run(function.uses))
    frame.no_tensors = flow.memory.no_tensors[function.node]
    spent = flow.events[GradientsSpent]
    spent_before, forwards_before = len(spent), _forward_passes(flow)
    flow.frame, flow.control = frame, Control()
    parameters.receive(flow, arguments, is_entry=(in_model and not caller.in_model) or is_model_entry(function))
    if flow.execute(function.node.body) is None and not (frame.results and flow.context.fallback > outer.fallback):
        frame.results.append((Const(None), flow.context))
    flow.context = outer
    close_region(flow, keep_locals=False)
    result = _generated(frame) if frame.yields else _merged_results(flow, frame)
    collectives = _distinct(flow.control.collectives, frame)
    flow.frame, flow.control = caller, control
    first_spent = spent[spent_before] if len(spent) > spent_before else None
    passes, calls_wrapper = flow.backward_passes - passes, _forward_passes(flow) > forwards_before
    returning = [context.guard for _, context in frame.results if not context.fallback]
    exits = "SystemExit" in function.uses.words or not function.uses.calls.isdisjoint(EXITS)
    ends_others = exits and bool(returning) and all(returning)
    return CallSummary(
        result, frame.inputs, collectives, passes, first_spent, arguments, calls_wrapper, route, ends_others
    )


def _forward_passes(flow: Flow) -> int:
    return len(flow.events[WrapperCall]) + len(flow.events[ForwardRepeated])


def _generated(frame: Frame) -> Items:
    marks = frozenset([frame.yields_unevenly] if frame.yields_unevenly else [])
    return Items([any_of(frame.yields)], exact=False, marks=marks | frame.draws_from)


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
    return sorted(distinct.values(), key=lambda each: each.optional or not each.reportable)[:_MOST_COLLECTIVES]


def _is_optional(collective: Collective, frame: Frame) -> bool:
    own = (condition for condition in collective.context.conditions() if condition.frame is frame)
    return any(not isinstance(each.value, (Likely, RankTest)) and not each.by_raising for each in own)
