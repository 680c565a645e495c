"""Saving and loading files."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.files import Access, Loaded, Saved
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.sharding import flag_of
from gpulint.analysis.domain.strings import is_text
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import (
    Checkpoint,
    Const,
    Device,
    Library,
    RankTest,
    Thing,
    Value,
    contents_of,
    text_of,
)
from gpulint.analysis.interpreter.apis.python.paths import group_of, use_path
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import transformers
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.python import FILE_WRITERS, WRITING_METHODS
from gpulint.libraries.torch.distributed import RankScope

_MODES = {"r": Access.READ, "a": Access.WRITE, "x": Access.CREATE}


def _save(
    flow: Flow, api: str, call: Invocation, path: Value, content: Value | None = None, subject: Value | None = None
) -> None:
    flow.emit(Saved, call.site, content, path, group_of(flow), api, subject)
    use_path(flow, Access.FILL if api == transformers.SAVER else Access.WRITE, path, call)


@function(*FILE_WRITERS)
def _write(flow: Flow, name: str, call: Invocation) -> Value:
    position, keyword = FILE_WRITERS[name]
    if (path := call.get(position, keyword)) is not None:
        _save(flow, name, call, path, call.get(0 if position else 1, "obj"))
    if name.startswith("shutil."):
        use_path(flow, Access.READ, call.get(0, "src"), call)
    return Thing()


@method(ANY_CLASS, transformers.SAVER, *WRITING_METHODS)
def _write_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value | None:
    path = call.get(0, "save_directory")
    if path is None:
        return Thing() if name == transformers.SAVER else None
    if call.keywords.keys().isdisjoint(("is_main_process", "save_function")) and text_of(call.get(None, "mode")) != "a":
        _save(flow, name, call, path, subject=receiver)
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
    path, mode = call.get(0, "file") or Thing(), (text_of(call.get(1, "mode") or Const("r")) or "")[:1]
    if mode == "w" and not isinstance(path, Library):
        _save(flow, "open", call, path)
        return Thing(marks=frozenset({Mark(Trait.RANKED, call.site)}))  # writing to it is not a second finding
    if mode in _MODES:
        use_path(flow, _MODES[mode], path, call)
    return Thing(template=getattr(path, "template", None) or text_of(path), marks=history([path]))


@method(ACCELERATOR, "save")
def _save_on_main_process(flow: Flow, accelerator: Value, name: str, call: Invocation) -> Value:
    outer = flow.context
    flow.context = replace(outer, guard=outer.guard or RankTest(call.site, RankScope.GLOBAL, main=True))
    _save(flow, f"{ACCELERATOR}.{name}", call, call.get(1, "f") or Thing(), call.get(0, "obj"))
    flow.context = outer
    return Thing()


@function("logging.FileHandler")
def _log_to_file(flow: Flow, name: str, call: Invocation) -> Value:
    """By default it appends, which several ranks may do."""
    path = call.get(0, "filename")
    if path is not None and flag_of(call, "delay", False, 3) is False:
        if text_of(call.get(1, "mode")) in ("w", "w+"):
            _save(flow, name, call, path)
        else:
            use_path(flow, Access.WRITE, path, call)
    return Thing()


@function("torch.load")
def _load(flow: Flow, name: str, call: Invocation) -> Value:
    event = flow.emit(Loaded, call.site, call)
    use_path(flow, Access.READ, call.get(0, "f"), call)
    location = call.get(1, "map_location") or Thing()
    for target in contents_of(location) or [location]:
        if isinstance(target, Device):
            devices.use_device(flow, target, call.site)
    return Checkpoint(call.get(0, "f") or Thing(), marks=frozenset({Mark(Trait.LOADED, call.site, event)}))
