"""Calls into code that the analysis cannot, or need not, see."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import GpuChosen
from gpulint.analysis.domain.events.ranks import UNNAMED_COLLECTIVE, Waited
from gpulint.analysis.domain.events.wrappers import Escaped
from gpulint.analysis.domain.evidence import may_be_transferred, needed_on_host
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.marks import PER_RANK, as_text, history, without
from gpulint.analysis.domain.objects import Instance, Invocation, Tensor, Weights, Wrapper, bare
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Checkpoint,
    Const,
    Device,
    Entries,
    Items,
    Kind,
    Library,
    Number,
    Rank,
    Thing,
    Value,
    contents_of,
    text_of,
)
from gpulint.analysis.guesses.files import may_wait
from gpulint.analysis.guesses.ranks import guess, may_synchronize
from gpulint.analysis.interpreter.access.pretrained import device_map_marks
from gpulint.analysis.interpreter.state.agreeing import synchronized
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.semantic.effects import Effect, own_effects
from gpulint.syntax import nodes


def opaque_call(
    flow: Flow, name: str, receiver: Value | None, call: Invocation, may_synchronize_too: bool = True
) -> Value:
    flow.note_unseen(call)
    if may_wait(name):
        flow.emit(Waited, call.site)
    given = call.values
    for value in given:
        if type(value) is Const or type(value) is Number:
            continue
        escape(value)
        if type(value) is Wrapper:
            flow.emit(Escaped, call.site, value.wrap)
        elif isinstance(value, (Items, Entries)):
            _forget_places(flow, value)
        elif _communicates(value):
            flow.perform(UNNAMED_COLLECTIVE, call.site, reportable=False)  # it may be called back
    for keyword in call.keywords.keys() & {"device", "device_id", "device_map"}:
        for index in contents_of(call.keywords[keyword]) or [call.keywords[keyword]]:
            if type(index) is Rank:
                flow.emit(GpuChosen, call.site, Device(Kind.CUDA, index, call.site_of(None, keyword)), None)
    marks = history([*given, receiver] if receiver is not None else given)
    if name == "from_pretrained":
        marks |= device_map_marks(flow, call)
    if name in ("strftime", "isoformat"):
        marks = as_text(marks, text_of(call.get(0)) if name == "strftime" else "%T")
    if may_synchronize_too and may_synchronize(name):
        flow.perform(UNNAMED_COLLECTIVE, call.site, reportable=False)
        synchronized(flow, call)
        marks = without(marks, PER_RANK)
    elif _is_given_collective(call):
        marks = without(marks, PER_RANK)
    # What takes no data can only report on the process or its settings.
    is_query = all(
        isinstance(each, (Const, Library)) or (isinstance(each, Thing) and each.from_outside) for each in given
    )
    found = guess(name, flow.module, call.site.node) if is_query else None
    return found or Thing(from_outside=not given, marks=marks)


def _communicates(value: Value) -> bool:
    return type(value) is Function and Effect.COMMUNICATES in own_effects(value.uses)


def _is_given_collective(call: Invocation) -> bool:
    """As in `map(accelerator.gather, parts)` and `tree_map(average, scores)`."""
    function = next(iter(getattr(call.site.node, "arguments", ())), None)
    is_method = isinstance(function, nodes.Attribute) and may_synchronize(function.name)
    return is_method or any(map(_communicates, call.arguments[:1]))


def escape(value: Value) -> None:
    """Unseen code may register, move or change what it is given."""
    needed_on_host(value)
    may_be_transferred(value)
    for each in (bare(value), *contents_of(value)):
        if type(each) is Instance:
            each.escaped = True
        elif type(each) is Entries:
            each.is_complete = False
    edited(value)


def _forget_places(flow: Flow, container: Items | Entries) -> None:
    """Unseen code may put a GPU copy in the place of each CPU tensor."""
    if isinstance(container, Items):
        container.items[:] = map(_anywhere, container.items)
        return
    for key, held in list(container.slots.items()):
        if (moved := _anywhere(held)) is not held:
            flow.journal.store(container.slots, key, moved)


def _anywhere(value: Value) -> Value:
    is_on_cpu = isinstance(value, Tensor) and value.device is not None and value.device.kind is Kind.CPU
    return replace(value, device=ELSEWHERE) if is_on_cpu else value


def edited(state: Value) -> None:
    """A state dict that code changes may no longer have the keys that it had."""
    if type(state) is Checkpoint:
        state.renamed = True
    elif isinstance(state, Weights):
        state.owner = Thing()
