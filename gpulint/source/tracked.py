"""The files that git tracks, read from its index: running git would let a checkout's configuration run commands."""

import os
import re
import struct
from collections.abc import Iterator

_HEADER = struct.Struct(">4sII")
_STAT_BYTES = 40
_HAS_MORE_FLAGS = 0x40


def tracked_paths(top: str) -> set[str]:
    """The absolute paths of the repository's files and of their folders. Empty if the index cannot be read."""
    paths: set[str] = set()
    try:
        folder = _git_folder(top)
        for name in _names(_content(folder, "index"), _hash_bytes(folder)):
            path = os.path.join(top, os.fsdecode(name).replace("/", os.sep))
            while len(path) > len(top) and path not in paths:
                paths.add(path)
                path = path.rpartition(os.sep)[0]
    except (OSError, ValueError, IndexError, struct.error):
        return set()
    return paths


def _content(folder: str, name: str) -> bytes:
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read()


def _git_folder(top: str) -> str:
    """In a linked work tree or a submodule, `.git` is a file that points to the folder."""
    pointer = os.fsdecode(_content(top, ".git")).removeprefix("gitdir:").strip()
    return os.path.join(top, pointer or ".git")


def _hash_bytes(folder: str) -> int:
    common = os.path.join(folder, os.fsdecode(_content(folder, "commondir")).strip())
    return 32 if re.search(rb"(?i)objectformat\s*=\s*sha256", _content(common, "config")) else 20


def _names(index: bytes, hash_bytes: int) -> Iterator[bytes]:
    signature, version, count = _HEADER.unpack_from(index)
    if signature != b"DIRC" or version not in (2, 3, 4):
        return
    entry, name = _HEADER.size, b""
    for _ in range(count):
        flags = entry + _STAT_BYTES + hash_bytes
        start = flags + (4 if index[flags] & _HAS_MORE_FLAGS else 2)
        kept = 0
        if version == 4:  # a name starts with how much to cut from the one before
            cut, start = _number(index, start)
            kept = len(name) - cut
        end = index.index(b"\0", start)
        name = name[:kept] + index[start:end]
        yield name
        entry = end + 1 if version == 4 else end + 8 - (end - entry) % 8


def _number(index: bytes, position: int) -> tuple[int, int]:
    """Git's variable-length integer, and where it ends."""
    value = index[position] & 0x7F
    while index[position] & 0x80:
        position += 1
        value = (value + 1) << 7 | index[position] & 0x7F
    return value, position + 1
