"""The fix loop: check, apply the fixes that do not overlap, and check again until none is left. It writes nothing."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from gpulint import engine
from gpulint.diagnostics import Safety
from gpulint.edits.batch import Batch
from gpulint.edits.shifts import Shifts
from gpulint.errors import UserError
from gpulint.findings import Finding, Location
from gpulint.linting import Linter, Report, by_file
from gpulint.paths import display_path
from gpulint.report.text import place
from gpulint.source.document import Document

MOST_ROUNDS = 50


class Origin(Struct, frozen=True):
    """Names a fix across plans, by its place in the file as it was before any fix."""

    code: str
    location: Location


class AppliedFix(Struct):
    finding: Finding
    """As reported in the round that fixed it."""
    origin: Origin
    result: Location
    """The same code in the fixed file."""


class FileChange(Struct, frozen=True):
    path: str
    before: bytes
    after: bytes
    fixes: list[AppliedFix]


class Plan(Struct, frozen=True):
    changes: list[FileChange]
    remaining: Report
    """What a check finds once the changes are made."""
    problems: list[str]
    """Why fixes that were due are not among the changes."""

    @property
    def fixes(self) -> list[AppliedFix]:
        return [fix for change in self.changes for fix in change.fixes]

    @property
    def overlay(self) -> dict[str, bytes]:
        return {change.path: change.after for change in self.changes}


class Planner:
    def __init__(
        self, linter: Linter, paths: Sequence[str], *, unsafe: bool = False, overlay: Mapping[str, bytes] | None = None
    ) -> None:
        self.linter = linter
        self.paths = paths
        self._safeties = set(Safety) if unsafe else {Safety.SAFE}
        self._overlay = dict(overlay or {})

    def plan(self, accept: Callable[[Origin], bool] | None = None) -> Plan:
        """`accept` picks the fixes to make. By default, all."""
        drafts: dict[str, _Draft] = {}
        unread: list[str] = []
        progressed = True
        while progressed:
            overlay = {path: draft.document.data for path, draft in drafts.items() if draft.is_changed}
            report = self.linter.check(self.paths, self._overlay | overlay)
            due = [finding for finding in report.findings if finding.fix and finding.fix.safety in self._safeties]
            progressed = False
            for path, findings in by_file(due):
                document = report.document(path)
                if document is None:
                    unread.append(f"{display_path(path)} changed while it was being checked, so it is left alone")
                    continue
                draft = drafts.setdefault(path, _Draft(document))
                # Findings about other content than the draft's would put their edits in the wrong places.
                if document.data == draft.document.data:
                    progressed |= draft.advance(findings, accept or (lambda origin: True))
        changes = [draft.change() for _, draft in sorted(drafts.items()) if draft.is_changed]
        problems = [problem for draft in drafts.values() for problem in draft.problems]
        return Plan(changes, report, list(dict.fromkeys([*unread, *problems])))


class _Draft:
    """One file on its way through the rounds."""

    def __init__(self, document: Document) -> None:
        self.document = self._original = document
        self.problems: list[str] = []
        self._rounds: list[Shifts] = []
        self._fixes: list[AppliedFix] = []
        self._refused: set[Origin] = set()
        self._seen = {document.data}
        self._abandoned = False

    @property
    def is_changed(self) -> bool:
        return self.document.data != self._original.data

    def change(self) -> FileChange:
        return FileChange(self.document.path, self._original.data, self.document.data, self._fixes)

    def advance(self, findings: Sequence[Finding], accept: Callable[[Origin], bool]) -> bool:
        """Makes one round of fixes. False if that left the content as it was."""
        if self._abandoned:
            return False
        origins = {finding: self._origin(finding) for finding in findings}
        wanted = [finding for finding, origin in origins.items() if origin not in self._refused and accept(origin)]
        batch = Batch(wanted)
        if batch.findings and self._flaw(batch):
            batch = self._without_flaws(wanted)
        data = self.document.edited(batch.edits) if batch.findings else self.document.data
        if data == self.document.data:
            return False
        if data in self._seen or len(self._rounds) == MOST_ROUNDS:
            self._abandon(batch)
            return True
        shifts = Shifts(self.document, batch.edits)
        self._fixes += [AppliedFix(finding, origins[finding], finding.location) for finding in batch.findings]
        for fix in self._fixes:
            fix.result = shifts.forwards(fix.result)
        self._rounds.append(shifts)
        self._seen.add(data)
        self.document = Document(self.document.path, data)
        return True

    def _origin(self, finding: Finding) -> Origin:
        location = finding.location
        for shifts in reversed(self._rounds):
            location = shifts.backwards(location)
        return Origin(finding.code, location)

    def _flaw(self, batch: Batch) -> str | None:
        try:
            data = self.document.edited(batch.edits)
        except UserError as error:
            return str(error)
        return None if engine.still_parses(self.document.path, data) else "the file would no longer parse"

    def _without_flaws(self, findings: Sequence[Finding]) -> Batch:
        batch = Batch()
        for finding in findings:
            larger = Batch([*batch.findings, finding])
            if flaw := self._flaw(larger):
                origin = self._origin(finding)
                self._refused.add(origin)
                self.problems.append(f"{place(origin.location)}: the fix for {finding.code} is left out: {flaw}")
            else:
                batch = larger
        return batch

    def _abandon(self, batch: Batch) -> None:
        codes = ", ".join(sorted({finding.code for finding in batch.findings}))
        self.problems.append(f"{display_path(self.document.path)} is left alone: the fixes for {codes} never settle")
        self.document = self._original
        self._abandoned = True
