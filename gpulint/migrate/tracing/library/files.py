"""Calls that use the disk, or log to a service."""

import sys

from gpulint.libraries import python
from gpulint.libraries.names import last_part
from gpulint.libraries.words import words
from gpulint.migrate.tracing.domain.events import Access, FileUsed
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import NO_MARKS, Cause, Disk, Marks, Word, has, only
from gpulint.migrate.tracing.domain.values import Constant, Value, marks_in, words_in
from gpulint.syntax.sites import Site

_FIRST = (0, "")
_ACCESSES: dict[str, tuple[Access, tuple[int, str]]] = {
    **{name: (Access.WRITE, path) for name, path in python.FILE_WRITERS.items()},
    **{name: (Access.WRITE, path[:2]) for name, path in (python.PATH_CREATORS | python.PATH_REMOVERS).items()},
    **{name: (Access.READ, (0, path)) for name, path in python.FILE_READERS.items()},
    **dict.fromkeys(python.PATH_MOVERS, (Access.WRITE, (1, "dst"))),
    **dict.fromkeys(
        words("scipy.io.savemat soundfile.write torchaudio.save scipy.io.wavfile.write loguru.logger.add"),
        (Access.WRITE, _FIRST),
    ),
    "os.mkdir": (Access.FOLDER, (0, "path")),
    "os.makedirs": (Access.FOLDER, (0, "name")),
    **dict.fromkeys(words("os.path.getsize os.path.getmtime os.stat"), (Access.READ, _FIRST)),
    "os.chdir": (Access.READ, (0, "path")),
    "torch.load": (Access.LOAD, (0, "f")),
    **dict.fromkeys(words("exists isfile isdir", "os.path.") | words("os.listdir os.walk"), (Access.LIST, _FIRST)),
    **dict.fromkeys(words("glob.glob glob.iglob os.scandir"), (Access.LIST, _FIRST)),
    **dict.fromkeys(
        words("FileHandler handlers.RotatingFileHandler handlers.TimedRotatingFileHandler", "logging."),
        (Access.OPEN, (0, "filename")),
    ),
}
_OPENERS = words("open io.open codecs.open gzip.open")
_FETCHERS = words("urlretrieve download_url download_url_to_file download_and_extract_archive unpack_archive")
_COMMANDS = words("os.system subprocess.call subprocess.run subprocess.check_call gdown.download wget.download")
_LOGGERS = words("SummaryWriter Visdom") | words("mlflow.start_run comet_ml.Experiment aim.Run neptune.init_run")
_METHODS = {
    **dict.fromkeys(words("write_text write_bytes touch unlink rmdir symlink_to"), Access.WRITE),
    **dict.fromkeys(words("read_text read_bytes stat"), Access.READ),
    **dict.fromkeys(python.PATH_TESTS | words("glob rglob iterdir"), Access.LIST),
    "mkdir": Access.FOLDER,
}
"""Of `pathlib.Path`."""
_SAVING_METHODS = python.WRITING_METHODS | words("save save_pretrained save_model tofile extractall")


def path_marks(*values: Value) -> Marks:
    return only(marks_in(*values), Cause, Word) | words_in(*values)


def _note(flow: Flow, call: Invocation, access: Access, path: Value, site: Site | None) -> Marks:
    flow.emit(FileUsed, call.site, access, site, path_marks(path))
    return frozenset({Disk(call.site)}) if access is Access.LIST else NO_MARKS


def _opening(mode: Value) -> Access:
    modes = [each.value if isinstance(each, Constant) else "w" for each in mode.things]
    return Access.OPEN if any(set(str(each)) & set("wax+") for each in modes) else Access.READ


def of_function(flow: Flow, name: str, call: Invocation) -> Marks:
    """Notes the use, if it is one. The result has the marks that are returned."""
    last = last_part(name)
    found = _ACCESSES.get(name)
    if name in _OPENERS or name == "h5py.File":
        found = _opening(call.get(1, "mode")), (0, "file")
    elif name == "logging.basicConfig" and "filename" in call.named:
        found = Access.OPEN, (0, "filename")
    elif last in python.PICTURE_WRITERS and not found:
        found = Access.WRITE, (0, "fname")
    if found:
        return _note(flow, call, found[0], call.get(*found[1]), call.site_of(*found[1]))
    download = call.get(None, "download")
    if download.things and not (download.constant and not download.constant.value):
        access = Access.DOWNLOAD
    elif last in _LOGGERS or name in _LOGGERS:
        access = Access.LOGGER
    elif (
        last in _FETCHERS or name in _COMMANDS or name.startswith(("mlflow.log_", "mlflow.set_", "tensorboard_logger."))
    ):
        access = Access.WRITE
    elif _is_third_party(name) and has(path_marks(*call.values), Word):
        access = Access.WRITE if last.startswith(("write", "save", "imsave", "export")) else Access.READ
    else:
        return NO_MARKS
    flow.emit(FileUsed, call.site, access, None, path_marks(*call.values))
    return NO_MARKS


def reads_content(name: str) -> bool:
    """What it returns is the same on all ranks, wherever each thinks that the file is."""
    return _ACCESSES.get(name, (None,))[0] in (Access.READ, Access.LOAD) or name in _OPENERS


def _is_third_party(name: str) -> bool:
    top, dot, _ = name.partition(".")
    quiet = ("torch", "numpy", "tqdm", "wandb", "matplotlib", "loguru")
    return bool(dot) and top not in sys.stdlib_module_names and top not in quiet


def of_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Marks:
    site = call.site.at(call.site.receiver) if call.site.receiver else None
    if name == "open":
        return _note(flow, call, _opening(call.get(0, "mode")), receiver, None)
    if name in _METHODS:
        return _note(flow, call, _METHODS[name], receiver, site)
    if name in _SAVING_METHODS and any(each.things for each in call.values):
        return _note(flow, call, Access.WRITE, call.get(0, "path"), call.site_of(0))
    if name in ("rename", "replace") and len(call.positional) == 1 and has(path_marks(call.get(0)), Word):
        return _note(flow, call, Access.WRITE, call.get(0), call.site_of(0))
    return NO_MARKS
