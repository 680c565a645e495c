"""The cache's folders: where they are, who may write, and when they go."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from gpulint.engine.cache.store import Store
from gpulint.engine.cache.version import version_key
from gpulint.engine.options import Options

DEFAULT_FOLDER = ".gpulint_cache"
TREE_SUFFIX = ".tree"
_KEPT_VERSIONS = 2  # a pre-commit hook and a virtual environment often differ
_LONGEST_WAIT_SECONDS = 600
_MARKERS = {".gitignore": "*\n", "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n"}


def open_cache(root: str, options: Options) -> Store | None:
    """The store of one project and one version of gpulint. None if caching is off or impossible."""
    if not options.cache:
        return None
    if options.cache_dir is None:
        top = project = os.path.join(root, DEFAULT_FOLDER)
    else:
        top = os.path.abspath(options.cache_dir)
        project = os.path.join(top, "project-" + hashlib.sha256(os.fsencode(root)).hexdigest()[:16])
    folder = os.path.join(project, f"version-{version_key()}")
    # A checkout may bring its own cache folder, and must not steer our writes elsewhere.
    if not os.path.isdir(root) or os.path.islink(project) or os.path.islink(folder):
        return None
    try:
        if not os.path.isdir(folder):
            is_ours = not os.path.isdir(top) or not os.listdir(top)
            os.makedirs(folder, exist_ok=True)
            _mark(top if is_ours else project)
            _drop_old_versions(project)
    except OSError:
        return None
    return Store(folder) if os.access(folder, os.W_OK) else None


def drop_unused_trees(store: Store, used: Collection[str]) -> None:
    assert store.folder
    with suppress(OSError):
        for name in os.listdir(store.folder):
            if name.endswith((TREE_SUFFIX, ".tmp")) and name not in used:
                os.remove(os.path.join(store.folder, name))


@contextmanager
def taking_turns(store: Store, on_wait: Callable[[], None]) -> Iterator[None]:
    """Lets one run analyse while others wait for its result. The cache is sound without it, only slower."""
    assert store.folder
    try:
        lock = os.open(os.path.join(store.folder, "lock"), os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
    except OSError:
        yield
        return
    try:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while _is_held_elsewhere(lock) and time.monotonic() < deadline:
            on_wait()
            time.sleep(0.05)
        yield
    finally:
        _release(lock)


if sys.platform == "win32":
    import msvcrt

    def _is_held_elsewhere(lock: int) -> bool:
        try:
            msvcrt.locking(lock, msvcrt.LK_NBLCK, 1)
        except OSError as error:
            return isinstance(error, PermissionError)
        return False

    def _release(lock: int) -> None:
        with suppress(OSError):
            msvcrt.locking(lock, msvcrt.LK_UNLCK, 1)
        os.close(lock)

else:
    import fcntl

    def _is_held_elsewhere(lock: int) -> bool:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # some network file systems have no locks
        return False

    def _release(lock: int) -> None:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough while forked workers live
        os.close(lock)


def _mark(folder: str) -> None:
    """Hides the folder from git and from backups."""
    for name, content in _MARKERS.items():
        with suppress(FileExistsError), open(os.path.join(folder, name), "x", encoding="ascii") as file:
            file.write(content)


def _drop_old_versions(project: str) -> None:
    import shutil

    with suppress(OSError), os.scandir(project) as entries:
        versions = [entry for entry in entries if re.fullmatch(r"version-[0-9a-f]{16}", entry.name)]
        versions.sort(key=lambda entry: entry.stat(follow_symlinks=False).st_mtime_ns, reverse=True)
        for entry in versions[_KEPT_VERSIONS:]:
            shutil.rmtree(entry.path, ignore_errors=True)
