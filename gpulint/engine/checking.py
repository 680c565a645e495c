"""Checks the projects that some paths belong to."""

from collections.abc import Mapping, Sequence

from gpulint.engine.options import Options
from gpulint.findings import Finding
from gpulint.source.document import Document


class Result:
    findings: list[Finding]
    """Of every rule, in the files asked for, less the suppressed ones; sorted by path, cell, line, column, code."""
    files: list[str]
    """The Python files and notebooks asked for and not excluded: absolute, sorted."""
    warnings: list[str]
    """Trouble outside those files that may have cost findings, for standard error."""

    def document(self, path: str) -> Document | None:
        """Any file that a finding points to, as it was checked. None if it is unreadable or has changed since."""
        raise NotImplementedError


def check(paths: Sequence[str], options: Options, overlay: Mapping[str, bytes] | None = None) -> Result:
    """Analyses the whole project of each file or folder, and keeps the findings that lie in `paths`.

    `overlay` replaces the content of files, by path; such a file need not exist. Raises `UserError` for any
    other path that does not exist.
    """
    raise NotImplementedError
