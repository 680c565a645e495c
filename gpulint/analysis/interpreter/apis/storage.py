"""Saving and loading files."""

from msgspec.structs import replace

from gpulint.analysis.domain.events import Loaded, Milestone, Saved
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.strings import is_text
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Checkpoint, Device, Library, Thing, Value, contents_of, text_of
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import transformers
from gpulint.libraries.python import FILE_WRITERS


def _save(
    flow: Flow, api: str, call: Invocation, path: Value, content: Value | None = None, subject: Value | None = None
) -> None:
    """Code that trains and tests its rank is run by every rank, even where the trace has not seen the group start."""
    tested = flow.happened(Milestone.TESTED_RANK) if Milestone.TRAINED in flow.process else None
    flow.emit(Saved, call.site, content, path, flow.happened(Milestone.GROUP) or tested, api, subject)


@function(*FILE_WRITERS)
def _write(flow: Flow, name: str, call: Invocation) -> Value:
    path = call.get(*FILE_WRITERS[name])
    if path is not None:
        _save(flow, name, call, path, call.get(1 - FILE_WRITERS[name][0], "obj"))
    return Thing()


@method(ANY_CLASS, transformers.SAVER, "to_csv")
def _write_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    if call.arguments and call.keywords.keys().isdisjoint(("is_main_process", "save_function")):
        _save(flow, name, call, call.arguments[0], subject=receiver)
    return Thing()


@method(ANY_CLASS, "write_text", "write_bytes")
def _write_to_path(flow: Flow, path: Value, name: str, call: Invocation) -> Value:
    _save(flow, name, call, path, call.get(0))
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
    if (text_of(call.get(1, "mode")) or "").startswith("w") and not isinstance(path, Library):
        _save(flow, "open", call, path)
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
