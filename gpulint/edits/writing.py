"""Replaces files so that each is, at every moment, wholly old or wholly new."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from gpulint.errors import UserError
from gpulint.paths import display_path


class Change(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def before(self) -> bytes: ...

    @property
    def after(self) -> bytes: ...


def write_changes(changes: Iterable[Change]) -> dict[str, str]:
    """Writes what it can, and says by path why it could not write the rest."""
    failures = {}
    for change in changes:
        try:
            write(change.path, change.after, expected=change.before)
        except UserError as error:
            failures[change.path] = str(error)
    return failures


def write(path: str, data: bytes, *, expected: bytes | None = None) -> None:
    """Creates or replaces a file, keeping its mode and owner and any symlink to it.

    With `expected`, a file that holds anything else by now is left alone.
    """
    target = os.path.realpath(path)
    # Not named after the target, whose name may already be as long as a name can be.
    temporary = os.path.join(os.path.dirname(target), f".gpulint-{os.urandom(6).hex()}.tmp")
    try:
        status = os.stat(target) if expected is not None or os.path.exists(target) else None
        if status:
            _require_replaceable(target, status)
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if status else 0o666)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if status:
            _copy_attributes(target, status, temporary)
        # Compared last, to leave an editor the least time to save in between.
        if expected is not None and _read(target) not in (expected, data):
            raise UserError(f"{display_path(path)} changed since it was read, so it is left alone")
        os.replace(temporary, target)
    except OSError as error:
        raise UserError(f"cannot write {display_path(path)}: {error.strerror}. Nothing in it was changed.") from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)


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
