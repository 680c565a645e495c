"""Making, moving, removing and reading paths."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.files import Access, FolderEntered, PathUsed
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.sharding import flag_of
from gpulint.analysis.domain.strings import concatenate, is_text
from gpulint.analysis.domain.values import Const, Happened, Thing, Value, is_surely_false
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import last_part
from gpulint.libraries.others import FOLDER_READERS
from gpulint.libraries.python import FILE_READERS, PATH_CREATORS, PATH_MOVERS, PATH_REMOVERS
from gpulint.libraries.torchvision import DOWNLOADED_DATASETS


def group_of(flow: Flow) -> Happened | None:
    """Code that trains and tests its rank is run by every rank, even where the trace has not seen the group start."""
    tested = flow.happened(Milestone.TESTED_RANK) if Milestone.TRAINED in flow.process else None
    return flow.happened(Milestone.GROUP) or tested


def use_path(flow: Flow, access: Access, path: Value | None, call: Invocation) -> None:
    """The path is one of the call's arguments, or else its receiver."""
    if path is None or flow.context.fallback:
        return
    position = next((position for position, each in enumerate(call.arguments) if each is path), None)
    keyword = next((name for name, each in call.keywords.items() if each is path), "")
    is_given = position is not None or keyword
    named_by = call.site_of(position, keyword) if is_given else call.site.at(call.site.receiver or call.site.node)
    flow.emit(PathUsed, call.site, access, path, named_by, group_of(flow))


def _may_be_set(call: Invocation, position: int | None, flag: str) -> bool:
    value = call.get(position, flag)
    return call.open or not (value is None or is_surely_false(value))


@function(*PATH_CREATORS)
def _create(flow: Flow, name: str, call: Invocation) -> Value:
    position, keyword, flag_position, flag = PATH_CREATORS[name]
    access = Access.MAKE if _may_be_set(call, flag_position, flag) else Access.CREATE
    use_path(flow, access, call.get(position, keyword), call)
    return Thing()


@function(*PATH_REMOVERS)
def _remove(flow: Flow, name: str, call: Invocation) -> Value:
    position, keyword, flag_position, flag = PATH_REMOVERS[name]
    is_lenient = _may_be_set(call, flag_position, flag) or not call.keywords.keys().isdisjoint(("onerror", "onexc"))
    use_path(flow, Access.DISCARD if is_lenient else Access.REMOVE, call.get(position, keyword), call)
    return Thing()


@function(*PATH_MOVERS)
def _move(flow: Flow, name: str, call: Invocation) -> Value:
    use_path(flow, Access.REMOVE, call.get(0, "src"), call)
    use_path(flow, Access.WRITE, call.get(1, "dst"), call)
    return Thing()


@function(*FILE_READERS)
def _read(flow: Flow, name: str, call: Invocation) -> Value:
    use_path(flow, Access.READ, call.get(0, FILE_READERS[name]), call)
    return Thing(marks=history(call.values), array=name.startswith("numpy."))


@function("os.chdir")
def _enter(flow: Flow, name: str, call: Invocation) -> Value:
    flow.emit(FolderEntered, call.site, call.get(0, "path") or Thing())
    return Thing()


@function(*DOWNLOADED_DATASETS)
def _open_dataset(flow: Flow, name: str, call: Invocation) -> Value:
    """Another rank that may download too still takes a half-written folder for a whole one."""
    guard = flow.context.guard
    fills = flag_of(call, "download", False) and guard is not None and guard.main is True
    if (root := call.get(0, "root")) is not None and not flow.context.fallback:
        own = concatenate([root, Const(f"/{last_part(name)}")], call.site)  # data sets may share a root
        access = Access.FILL if fills else Access.READ
        flow.emit(PathUsed, call.site, access, own, call.site_of(0, "root"), group_of(flow))
    return opaque_call(flow, last_part(name), None, call)


@method(ANY_CLASS, "mkdir")
def _make_folder(flow: Flow, path: Value, name: str, call: Invocation) -> None:
    if call.arguments and not is_text(path):  # a file system's own, which may be lenient
        use_path(flow, Access.MAKE, call.first, call)
    else:
        use_path(flow, Access.MAKE if _may_be_set(call, 2, "exist_ok") else Access.CREATE, path, call)


@method(ANY_CLASS, "unlink", "rmdir", "rename", "symlink_to")
def _change(flow: Flow, path: Value, name: str, call: Invocation) -> None:
    if not is_text(path):
        return  # tables and shared memory have such methods too
    if name == "symlink_to":
        use_path(flow, Access.CREATE, path, call)
    elif name == "rename":
        use_path(flow, Access.REMOVE, path, call)
        use_path(flow, Access.WRITE, call.get(0, "target"), call)
    else:
        use_path(flow, Access.DISCARD if _may_be_set(call, 0, "missing_ok") else Access.REMOVE, path, call)


@method(ANY_CLASS, "zfill", "rjust")
def _pad(flow: Flow, text: Value, name: str, call: Invocation) -> Value | None:
    """A padded counter in a file's name is still that counter."""
    return text if is_text(text) else None


@method(ANY_CLASS, "read_text", "read_bytes")
def _read_path(flow: Flow, path: Value, name: str, call: Invocation) -> None:
    use_path(flow, Access.READ, path, call)


@method(ANY_CLASS, "save_to_disk")
def _fill_folder(flow: Flow, receiver: Value, name: str, call: Invocation) -> None:
    use_path(flow, Access.FILL, call.get(0), call)


@method(ANY_CLASS, *FOLDER_READERS)
def read_folder(flow: Flow, receiver: Value, name: str, call: Invocation) -> None:
    """An adapter's folder comes after the model that it is for."""
    for path in call.arguments[:2]:
        use_path(flow, Access.READ, path, call)
