"""What planning yields."""

from msgspec import Struct

from gpulint.findings import Finding, Location
from gpulint.linting import Report


class Origin(Struct, frozen=True):
    """Names a fix across plans, by its place in the file as it was before any fix."""

    code: str
    location: Location


class AppliedFix(Struct, frozen=True):
    finding: Finding
    """As reported in the round that fixed it."""
    origin: Origin
    result: Location
    """The same code in the fixed file."""
    files: list[str]
    """Those that it edits. It is counted under the first."""

    @property
    def other_files(self) -> list[str]:
        return [path for path in self.files if path != self.origin.location.path]


class FileChange(Struct, frozen=True):
    path: str
    before: bytes
    after: bytes
    fixes: list[AppliedFix]
    """Those counted under this file. None if it only takes part in the fixes of others."""


class Plan(Struct, frozen=True):
    changes: list[FileChange]
    fixes: list[AppliedFix]
    remaining: Report
    """What a check finds once the changes are made."""
    problems: list[str]
    """Why fixes that were due are not among the changes."""
    warnings: list[str]
    """The same for fixes that are left out by design, which is no failure."""

    @property
    def overlay(self) -> dict[str, bytes]:
        return {change.path: change.after for change in self.changes}

    @property
    def change_sets(self) -> list[list[FileChange]]:
        """The changes, with files that share a fix in one set: writing only some would leave half a fix."""
        tied = {path: {path} for fix in self.fixes for path in fix.files}
        for fix in self.fixes:
            together = set().union(*(tied[path] for path in fix.files))
            tied |= dict.fromkeys(together, together)
        sets: dict[str, list[FileChange]] = {}
        for change in self.changes:
            sets.setdefault(min(tied[change.path]), []).append(change)
        return list(sets.values())
