"""Saving and loading files."""

from msgspec.structs import replace

from gpulint.analysis import devices
from gpulint.analysis.effects.registry import ANY_CLASS, function, method
from gpulint.analysis.events import Loaded, Process, Saved
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import history
from gpulint.analysis.state import Invocation
from gpulint.analysis.strings import is_text
from gpulint.analysis.traits import Mark, Trait
from gpulint.analysis.values import Checkpoint, Device, Happened, Thing, Value, contents_of, text_of
from gpulint.knowledge import distributed


def _among_ranks(flow: Flow) -> Happened | None:
    """Code that trains is run by every rank, even where the trace has not seen the group start."""
    tested = flow.happened(Process.TESTED_RANK) if Process.TRAINED in flow.process else None
    return flow.happened(Process.GROUP) or tested


@function(*distributed.FILE_WRITERS)
def _write(flow: Flow, name: str, call: Invocation) -> Value:
    path = call.get(*distributed.FILE_WRITERS[name])
    if path is not None:
        content = call.get(0, "obj") if name == "torch.save" else None
        flow.emit(Saved, call.site, content, path, _among_ranks(flow))
    return Thing()


@method(ANY_CLASS, *distributed.WRITER_METHODS)
def _write_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    if call.arguments and "is_main_process" not in call.keywords:
        flow.emit(Saved, call.site, None, call.arguments[0], _among_ranks(flow))
    return Thing()


@method(ANY_CLASS, "write_text", "write_bytes")
def _write_to_path(flow: Flow, path: Value, name: str, call: Invocation) -> Value:
    flow.emit(Saved, call.site, None, path, _among_ranks(flow))
    return Thing()


@method(ANY_CLASS, "open")
def _open_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value | None:
    """`path.open("w")`, or a file system's `open(path, "w")`."""
    is_path = is_text(receiver) and len(call.arguments) < 2
    if not is_path and not (text_of(call.get(1, "mode")) or "").startswith("w"):
        return None
    return _open(flow, name, replace(call, arguments=[receiver, *call.arguments]) if is_path else call)


@function("open")
def _open(flow: Flow, name: str, call: Invocation) -> Value:
    path = call.get(0, "file") or Thing()
    if (text_of(call.get(1, "mode")) or "").startswith("w") and "devnull" not in call.site.text:
        flow.emit(Saved, call.site, None, path, _among_ranks(flow))
        return Thing(marks=frozenset({Mark(Trait.RANKED, call.site)}))  # writing to it is not a second finding
    return Thing(template=getattr(path, "template", None) or text_of(path), marks=history([path]))


@function("torch.load")
def _load(flow: Flow, name: str, call: Invocation) -> Value:
    event = flow.emit(Loaded, call.site, call)
    location = call.get(1, "map_location") or Thing()
    for target in contents_of(location) or [location]:
        if isinstance(target, Device):
            devices.use_device(flow, target, call.site)
    return Checkpoint(call.get(0, "f") or Thing(), marks=frozenset({Mark(Trait.LOADED, call.site, event)}))
