"""Keeps what a run overwrites or removes, and lists what it creates, so that the supervisor can undo it all."""

import hashlib
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpulint.verify.runtime.patching import Function, after_import, around
from gpulint.verify.runtime.settings import run_folder, settings
from gpulint.verify.runtime.sites import stack

_JOURNAL, _PATH, _OLD = "undo", "path", "old"
_CHANGED_PATHS = {
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.symlink", "os.link"), (1,)),
    "os.rename": (0, 1),
}
_DOWNLOADERS = ("urllib.", "torchvision.datasets", "torchaudio.datasets", "torch.hub", "huggingface_hub", "datasets.")
"""What they fetch is kept, or each run would fetch it again."""


def _is_covered(path: str) -> bool:
    elsewhere = (tempfile.gettempdir(), os.path.expanduser("~/.cache"), sys.prefix, "/dev", "/proc", "/sys")
    is_own = path.startswith(os.path.join(settings().undo_under, ""))
    is_ours = path.startswith(run_folder()) or "__pycache__" in path
    return not is_ours and (is_own or not path.startswith(tuple(os.path.join(each, "") for each in elsewhere)))


def _keep(name: Any) -> None:
    if not isinstance(name, str | bytes | os.PathLike) or not _is_covered(path := os.path.realpath(os.fsdecode(name))):
        return
    if any(str(frame.f_globals.get("__name__")).startswith(_DOWNLOADERS) for frame in stack()):
        return
    entry = os.path.join(run_folder(), _JOURNAL, hashlib.sha256(os.fsencode(path)).hexdigest())
    with suppress(FileExistsError):  # only the first change has the original
        os.makedirs(entry)
        if os.path.exists(path):
            (shutil.copytree if os.path.isdir(path) else shutil.copy2)(path, os.path.join(entry, _OLD))
        with open(os.path.join(entry, _PATH), "wb") as file:
            file.write(os.fsencode(path))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not _is_folder(arguments[0]):
        _keep(arguments[0])
    elif event in _CHANGED_PATHS and not (event == "os.mkdir" and _is_folder(arguments[0])):
        is_within_a_folder = event in ("os.remove", "os.rmdir") and arguments[1] != -1  # as `rmtree` works
        for position in () if is_within_a_folder else _CHANGED_PATHS[event]:
            _keep(arguments[position])


def _is_folder(name: Any) -> bool:
    return not isinstance(name, int) and os.path.isdir(name)


def _open_archive(original: Function, name: Any) -> Any:
    """`torch.save` writes from C++."""
    _keep(name)
    return original(name)


def install() -> None:
    if settings().undo_under:
        tempfile.gettempdir()  # it tries a file, which the hook must not see
        sys.addaudithook(_audit)
        after_import("torch.serialization", lambda module: around(module, "_open_zipfile_writer")(_open_archive))


def undo(folder: str) -> None:
    """In the supervisor, once the run is over. Folders come back first, and new files go before their folders."""
    journal = os.path.join(folder, _JOURNAL)
    entries = [each.path for each in os.scandir(journal)] if os.path.isdir(journal) else []
    complete = (each for each in entries if os.path.exists(os.path.join(each, _PATH)))
    changes = [(os.fsdecode(Path(each, _PATH).read_bytes()), os.path.join(each, _OLD)) for each in complete]
    for path, old in sorted(changes, key=lambda change: (not os.path.isdir(change[1]), -len(change[0]))):
        if os.path.isdir(old):
            shutil.copytree(old, path, dirs_exist_ok=True)
        elif os.path.exists(old):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            shutil.copy2(old, path)
        else:
            with suppress(OSError):  # a folder that holds what others wrote stays
                (os.rmdir if os.path.isdir(path) else os.remove)(path)
