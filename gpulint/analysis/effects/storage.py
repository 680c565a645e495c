"""Saving and loading files."""

from gpulint.analysis import devices
from gpulint.analysis.effects.registry import ANY_CLASS, function, method
from gpulint.analysis.events import Loaded, Process, Saved
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import history
from gpulint.analysis.state import Invocation
from gpulint.analysis.values import Checkpoint, Device, Mark, Thing, Trait, Value, contents_of, text_of
from gpulint.knowledge import distributed


@function(*distributed.FILE_WRITERS)
def _write(flow: Flow, name: str, call: Invocation) -> Value:
    path = call.get(*distributed.FILE_WRITERS[name])
    if path is not None:
        content = call.get(0, "obj") if name == "torch.save" else None
        flow.emit(Saved, call.site, content, path, flow.happened(Process.GROUP))
    return Thing()


@method(ANY_CLASS, *distributed.WRITER_METHODS)
def _write_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    if call.arguments and "is_main_process" not in call.keywords:
        flow.emit(Saved, call.site, None, call.arguments[0], flow.happened(Process.GROUP))
    return Thing()


@method(ANY_CLASS, "write_text", "write_bytes")
def _write_to_path(flow: Flow, path: Value, name: str, call: Invocation) -> Value:
    flow.emit(Saved, call.site, None, path, flow.happened(Process.GROUP))
    return Thing()


@function("open")
def _open(flow: Flow, name: str, call: Invocation) -> Value:
    path = call.get(0, "file") or Thing()
    if (text_of(call.get(1, "mode")) or "").startswith("w") and "devnull" not in call.site.text:
        flow.emit(Saved, call.site, None, path, flow.happened(Process.GROUP))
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
