"""Which of a project's files a script means by a path."""

import posixpath
from collections.abc import Collection

from gpulint.source.shell import UNKNOWN


def candidates(written: str, folder: str, known: Collection[str]) -> set[str]:
    """A script may be started from its own folder or from any above, and `$HERE/` may mean any of them."""
    if UNKNOWN in written:
        written = written.rpartition(UNKNOWN)[2].partition("/")[2]
    parts = folder.split("/") if folder and written else []
    bases = ("/".join(parts[:length]) for length in range(len(parts) + 1))
    paths = (posixpath.normpath(posixpath.join(base, written)) for base in bases)
    return {path for path in paths if path in known}


def loose_candidates(written: str, folder: str, known: Collection[str]) -> set[str]:
    """A path that leads nowhere may be of its author's machine, or start in a folder that only prose names."""
    parts = written.rpartition(UNKNOWN)[2].split("/")
    ends = ("/".join(parts[start:]) for start in range(len(parts) if written.startswith("/") else 1) if parts[start])
    found = next(filter(None, (candidates(each, folder, known) for each in ends)), None)
    ending = "/" + "/".join(parts).lstrip("./")
    alike = {path for path in known if path.endswith(ending)}
    alike = {path for path in alike if path.startswith(f"{folder}/")} or alike  # a copy's guide means its own
    return found or (alike if len(alike) == 1 else set())
