"""Replaces files so that each is, at every moment, wholly old or wholly new, and a set of them ends up alike."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

from gpulint.errors import UserError
from gpulint.paths import display_path


class Change(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def before(self) -> bytes | None:
        """None for a file that is to be created."""

    @property
    def after(self) -> bytes: ...


def write_changes(change_sets: Iterable[Sequence[Change]]) -> dict[str, str]:
    """Writes each set whole or not at all, and says by path why it could not write the rest."""
    failures: dict[str, str] = {}
    for changes in change_sets:
        try:
            _write_together(changes)
        except UserError as error:
            failures |= dict.fromkeys((change.path for change in changes), str(error))
    return failures


def write(path: str, data: bytes, *, expected: bytes | None = None) -> None:
    """Creates or replaces a file, keeping its mode and owner and any symlink to it.

    With `expected`, a file that holds anything else by now is left alone.
    """
    with ExitStack() as cleanup:
        _Replacement(path, data, expected, cleanup).commit()


def why_unwritable(path: str) -> str | None:
    """As far as can be told without trying."""
    target = os.path.realpath(path)
    try:
        _require_replaceable(target, os.stat(target))
    except OSError as error:
        return _cannot_write(path, error)
    return None


def _write_together(changes: Sequence[Change]) -> None:
    if len(changes) == 1:
        write(changes[0].path, changes[0].after, expected=changes[0].before)
        return
    created = [change.path for change in changes if change.before is None]
    with ExitStack() as removal:
        for change in changes:
            if change.before is None:
                write(change.path, change.after)
                removal.callback(os.unlink, change.path)
        _replace_together([change for change in changes if change.path not in created])
        removal.pop_all()


def _replace_together(changes: Sequence[Change]) -> None:
    undo: list[tuple[_Replacement, _Replacement]] = []
    with ExitStack() as cleanup:
        try:
            # The old content is set aside now, since a full disk may be the very reason to need it.
            for change in changes:
                new = _Replacement(change.path, change.after, change.before, cleanup)
                undo.append((new, _Replacement(change.path, change.before or b"", change.after, cleanup)))
            for new, _ in undo:
                new.require_unchanged()
            for new, _ in undo:
                new.commit()
        except BaseException as error:
            stuck = _roll_back([old for new, old in undo if new.is_committed])
            names = ", ".join(display_path(change.path) for change in changes)
            if stuck:
                raise UserError(f"a fix to {names} is half made, as {stuck} could not be restored: {error}") from None
            if isinstance(error, UserError):
                raise UserError(f"{names} share a fix, so none is changed: {error}") from None
            raise


def _roll_back(replacements: Iterable["_Replacement"]) -> str:
    """Names the files that keep their new content."""
    stuck = []
    for replacement in replacements:
        try:
            replacement.commit()
        except UserError:
            stuck.append(display_path(replacement.path))
    return ", ".join(stuck)


class _Replacement:
    """A file's next content, ready beside it. `cleanup` removes it unless it is committed."""

    def __init__(self, path: str, data: bytes, expected: bytes | None, cleanup: ExitStack) -> None:
        self.path = path
        self._data = data
        self._expected = expected
        self._target = target = os.path.realpath(path)
        # Not named after the target, whose name may already be as long as a name can be.
        self._temporary = os.path.join(os.path.dirname(target), f".gpulint-{os.urandom(6).hex()}.tmp")
        cleanup.callback(self._discard)
        with self._explaining():
            status = os.stat(target) if expected is not None or os.path.exists(target) else None
            if status:
                _require_replaceable(target, status)
            mode = 0o600 if status else 0o666
            with open(self._temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if status:
                _copy_attributes(target, status, self._temporary)

    @property
    def is_committed(self) -> bool:
        """Asks the disk, since a signal could come between the rename and any note of it."""
        return not os.path.lexists(self._temporary)

    def require_unchanged(self) -> None:
        with self._explaining():
            if self._expected is not None and _read(self._target) not in (self._expected, self._data):
                raise UserError(f"{display_path(self.path)} changed since it was read, so it is left alone")

    def commit(self) -> None:
        self.require_unchanged()  # last of all, to leave an editor the least time to save in between
        with self._explaining():
            os.replace(self._temporary, self._target)

    def _discard(self) -> None:
        with suppress(OSError):
            os.unlink(self._temporary)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(_cannot_write(self.path, error)) from None


def _cannot_write(path: str, error: OSError) -> str:
    return f"cannot write {display_path(path)}: {error.strerror}. Nothing in it was changed."


def _require_replaceable(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    # A rename would get past the file's own mode, and so would root.
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, "the file is read-only")
    if not os.access(os.path.dirname(path), os.W_OK):
        raise OSError(errno.EACCES, "its folder is read-only")


def _copy_attributes(source: str, status: os.stat_result, copy: str) -> None:
    if hasattr(os, "chown"):
        # Only root may give a file away, but any member may keep its group.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(copy, owner, group)
    with suppress(OSError):  # some mounted shares have no modes
        shutil.copystat(source, copy)
        os.utime(copy)  # with the old time, Python would go on running its cached bytecode


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
