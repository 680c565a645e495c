"""A key for everything installed that a cached result depends on."""

import hashlib
import os
import sys
from functools import cache
from importlib.util import find_spec

import msgspec

from gpulint import catalog

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_CANNOT_CHANGE_FINDINGS = ("__pycache__", "_pages", "cli", "migrate", "plan", "report", "server", "verify")


@cache
def version_key() -> str:
    """Hashes gpulint's source, not its version number, which an editable install outlives."""
    digest = hashlib.sha256(source_digest(_PACKAGE))
    rules = [rule[:2] for rule in catalog.rules().values()]
    digest.update(repr((sys.version_info[:2], msgspec.__version__, rules)).encode())
    libcst = find_spec("libcst")  # importing it would cost more than the rest of a cached run
    if libcst and libcst.origin:
        digest.update(_content(os.path.join(os.path.dirname(libcst.origin), "_version.py")))
    return digest.hexdigest()[:16]


def source_digest(package: str) -> bytes:
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = sorted(name for name in subfolders if name not in _CANNOT_CHANGE_FINDINGS)
        for name in sorted(names):
            digest.update(os.fsencode(name) + _content(os.path.join(folder, name)))
    return digest.digest()


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
