"""Which of a project's files a script means by a path."""

import posixpath
from collections.abc import Collection

from gpulint.source.shell import UNKNOWN


def candidates(written: str, folder: str, known: Collection[str]) -> set[str]:
    """A script may be started from its own folder or from any above, and `$HERE/` may mean any of them."""
    if UNKNOWN in written:
        written = written.rpartition(UNKNOWN)[2].partition("/")[2]
    elif written.startswith("/"):  # on its author's machine, so the longest end that the project has
        ends = (written[index + 1 :] for index, letter in enumerate(written) if letter == "/")
        return next(filter(None, (candidates(each, folder, known) for each in ends if not each.startswith("/"))), set())
    parts = folder.split("/") if folder and written else []
    bases = ("/".join(parts[:length]) for length in range(len(parts) + 1))
    paths = (posixpath.normpath(posixpath.join(base, written)) for base in bases)
    return {path for path in paths if path in known}
