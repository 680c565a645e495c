"""Named blobs in a folder. A write is atomic, and a damaged blob reads as a missing one."""

import os
import zlib
from contextlib import suppress
from typing import TypeVar

import msgspec

T = TypeVar("T")
_CHECKSUM_BYTES = 4


class Store:
    """Without a folder, the blobs stay in memory."""

    def __init__(self, folder: str | None) -> None:
        self.folder = folder
        self._memory: dict[str, bytes] = {}

    def read(self, name: str) -> bytes | None:
        if self.folder is None:
            return self._memory.get(name)
        path = os.path.join(self.folder, name)
        if os.path.islink(path) or not os.path.isfile(path):
            return None
        try:
            with open(path, "rb") as file:
                checksum, blob = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        return blob if checksum == _checksum(blob) else None

    def load(self, name: str, kind: type[T]) -> T | None:
        """Decodes plain data against a schema, so no content can make code run."""
        try:
            return msgspec.msgpack.decode(self.read(name) or b"", type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None

    def write(self, name: str, blob: bytes) -> None:
        """Best effort: whatever a full disk loses is computed again."""
        if self.folder is None:
            self._memory[name] = blob
            return
        temporary = os.path.join(self.folder, f"{os.urandom(8).hex()}.tmp")
        try:
            with suppress(OSError):
                with open(temporary, "xb") as file:
                    file.writelines((_checksum(blob), blob))
                os.replace(temporary, os.path.join(self.folder, name))
        finally:
            with suppress(OSError):
                os.remove(temporary)

    def remove(self, name: str) -> None:
        self._memory.pop(name, None)
        if self.folder is not None:
            with suppress(OSError):
                os.remove(os.path.join(self.folder, name))


def _checksum(blob: bytes) -> bytes:
    return zlib.crc32(blob).to_bytes(_CHECKSUM_BYTES, "big")
