"""What a check yields."""

from collections.abc import Set

from gpulint.engine.cache.verdict import Verdict
from gpulint.engine.reading.contents import Contents
from gpulint.findings import Finding, RelatedLocation
from gpulint.paths import path_within
from gpulint.source.document import Document
from gpulint.source.unreadable import Unreadable


class Result:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        """Of every rule, in the files asked for, less the suppressed ones; sorted by path, cell, line, column, code."""
        self.files: list[str] = []
        """The Python files and notebooks asked for and not excluded: absolute, sorted."""
        self.unreadable: set[str] = set()
        """The files of their projects that could not be checked in full, even where a comment hides the GPU001."""
        self.warnings: list[str] = []
        """Trouble outside those files that may have cost findings, for standard error."""
        self.cuts: dict[str, list[RelatedLocation]] = {}
        """For each of those files whose analysis a budget cut short, the calls that were not followed."""
        self.one_gpu_programs: list[str] = []
        """Those of them that `gpulint migrate` is for."""
        self.is_provisional = False
        """Whether `Options.hurry` left modules for the next check, which may then find otherwise."""
        self._projects: list[tuple[Contents, Verdict]] = []
        self._documents: dict[str, Document | None] = {}

    def add(self, verdict: Verdict, contents: Contents, asked: Set[str], honour_noqa: bool) -> None:
        """Takes what one project's verdict says of the files asked for."""
        self._projects.append((contents, verdict))
        self.is_provisional |= verdict.is_provisional
        self.unreadable.update(map(contents.absolute, verdict.unreadable))
        scripts = (path for path in verdict.one_gpu_programs if path in asked and path.endswith(".py"))
        self.one_gpu_programs += map(contents.absolute, scripts)
        for path in asked & verdict.entries.keys():
            self.findings += verdict.findings(path, honour_noqa, contents.absolute)
        for path in asked & verdict.cuts.keys():
            self.cuts[contents.absolute(path)] = list(verdict.cuts_of(path, contents.absolute))
        self.warnings += (
            f"{contents.absolute(path)}: {why}" for path, why in verdict.faults.items() if path not in asked
        )

    def document(self, path: str) -> Document | None:
        """Any file that a finding points to, as it was checked. None if it is unreadable or has changed since."""
        if path not in self._documents:
            self._documents[path] = self._open(path)
        return self._documents[path]

    def _open(self, path: str) -> Document | None:
        for contents, verdict in self._projects:
            within = path_within(path, contents.root)
            if within in verdict.fingerprints:
                try:
                    return contents.document(within, verdict.fingerprints[within][1])
                except Unreadable:
                    return None
        return None
