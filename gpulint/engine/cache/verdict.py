"""A project's finished findings, in the form that an unchanged project is answered from."""

from collections.abc import Callable, Iterator, Set

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpulint.findings import Finding, Location, RelatedLocation

Fingerprints = dict[str, tuple[str, str]]
"""For each path, what `stat` said (empty if that proves nothing) and the content's digest."""


class Entry(Struct, array_like=True):
    finding: Finding
    """Its paths are relative to the root, so that the cache survives a move."""
    has_noqa: bool = False


class Verdict(Struct, array_like=True):
    fingerprints: Fingerprints = {}
    key: str = ""
    """Of all that the findings depend on. Empty if they must not be used again."""
    entries: dict[str, bytes] = {}
    """By file, encoded: a run decodes only those it was asked for."""
    faults: dict[str, str] = {}
    """By file: failures of our own, which may have cost findings elsewhere."""
    unreadable: list[str] = []
    """The files with a GPU001, even one that a comment hides."""
    cuts: dict[str, list[RelatedLocation]] = {}
    """By the file where the analysis started: the calls at which a budget ended it."""
    one_gpu_programs: list[str] = []
    """The scripts that train, in a project that never uses a second GPU."""
    only_for: frozenset[str] | None = None
    """The files whose findings and cuts were placed, if not all."""
    is_provisional: bool = False

    def answers(self, key: str, asked: Set[str]) -> bool:
        return self.key == key and (self.only_for is None or asked <= self.only_for)

    def cuts_of(self, path: str, absolute: Callable[[str], str]) -> Iterator[RelatedLocation]:
        for cut in self.cuts.get(path, ()):
            yield replace(cut, location=replace(cut.location, path=absolute(cut.location.path)))

    def findings(self, path: str, honour_noqa: bool, absolute: Callable[[str], str]) -> Iterator[Finding]:
        for entry in msgspec.msgpack.decode(self.entries[path], type=list[Entry]):
            if not (honour_noqa and entry.has_noqa):
                yield _with_paths(entry.finding, absolute)


def _with_paths(finding: Finding, absolute: Callable[[str], str]) -> Finding:
    def moved(location: Location) -> Location:
        return replace(location, path=absolute(location.path))

    fix = finding.fix
    return replace(
        finding,
        location=moved(finding.location),
        related=tuple(replace(related, location=moved(related.location)) for related in finding.related),
        fix=fix and replace(fix, edits=tuple(replace(edit, location=moved(edit.location)) for edit in fix.edits)),
    )
