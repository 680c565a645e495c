"""A project's bytes, from disk or from the overlay, and the digests that everything cached is keyed by."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Mapping

from gpulint.engine.cache.verdict import Fingerprints
from gpulint.source import limits
from gpulint.source.document import Document
from gpulint.source.unreadable import Unreadable

# File systems keep coarse times, so a file this fresh could change again and keep its stamp.
_SETTLED_AFTER_NS = 3_000_000_000
_NO_CONTENT = "!"


class Changed(Unreadable):
    def __init__(self) -> None:
        super().__init__("The file changed while it was being checked", "Run gpulint again.")


class Contents:
    """Paths are posix and relative to the root."""

    def __init__(self, root: str, overlay: Mapping[str, bytes]) -> None:
        self.root = root
        self.overlay = overlay
        self._prefix = os.path.join(root, "")

    def absolute(self, path: str) -> str:
        return self._prefix + path.replace("/", os.sep)

    def size(self, path: str) -> int:
        try:
            return len(self.overlay[path]) if path in self.overlay else os.path.getsize(self.absolute(path))
        except OSError:
            return 0

    def fingerprints(self, paths: Iterable[str], known: Fingerprints) -> Fingerprints:
        """Reads only the files whose stamp differs from the known one."""
        settled = time.time_ns() - _SETTLED_AFTER_NS
        fingerprints = {}
        for path in paths:
            stamp = self._stamp(path, settled)
            known_stamp, digest = known.get(path, ("", ""))
            if not stamp or stamp != known_stamp or digest.startswith(_NO_CONTENT):
                try:
                    digest = _digest(self._read(path))
                except Unreadable as error:
                    digest = _NO_CONTENT + error.message
            fingerprints[path] = (stamp, digest)
        return fingerprints

    def document(self, path: str, digest: str) -> Document:
        """Raises `Unreadable`, or `Changed` if the file is no longer the one that had this digest."""
        try:
            data = self._read(path)
        except Unreadable as error:
            raise (error if digest == _NO_CONTENT + error.message else Changed()) from None
        if _digest(data) != digest:
            raise Changed
        return Document(self.absolute(path), data)

    def _stamp(self, path: str, settled: int) -> str:
        try:
            status = os.stat(self.absolute(path))
        except OSError:
            return ""
        if path in self.overlay or status.st_ctime_ns > settled or status.st_mtime_ns > settled:
            return ""
        return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"

    def _read(self, path: str) -> bytes:
        limit = limits.most_bytes(path)
        if self.size(path) > limit:
            raise limits.too_large(limit)
        if path in self.overlay:
            return self.overlay[path]
        advice = "Make the file readable, or exclude it."
        try:
            if not stat.S_ISREG(os.stat(self.absolute(path)).st_mode):  # opening a pipe would hang
                raise Unreadable("The file cannot be read: it is not a regular file", advice)
            with open(self.absolute(path), "rb") as file:
                return file.read()
        except OSError as error:
            is_dangling = isinstance(error, FileNotFoundError) and os.path.islink(self.absolute(path))
            cause = "it is a link to a missing file" if is_dangling else str(error.strerror).lower()
            raise Unreadable(f"The file cannot be read: {cause}", advice) from None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
