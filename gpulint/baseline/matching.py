"""Pairs one file's findings with its entries in a baseline."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from gpulint.baseline.outline import Outline, essence, one_line
from gpulint.baseline.store import Entry
from gpulint.catalog import UNREADABLE_FILE
from gpulint.findings import Finding
from gpulint.source.document import Document


class FileEntries:
    """The findings of one file, described as a baseline would store them under `name`."""

    def __init__(self, name: str, findings: Sequence[Finding], document: Document | None) -> None:
        self._findings = findings
        self._document = document
        cells = {finding.location.cell for finding in findings if finding.code != UNREADABLE_FILE}
        self._outlines = {cell: Outline(document.lines(cell) if document else []) for cell in cells}
        self.entries = [self._describe(name, finding) for finding in findings]

    def new_since(self, recorded: Sequence[Entry]) -> list[Finding]:
        new, _ = self._unpaired(recorded)
        return [self._findings[index] for index in new]

    def vanished(self, recorded: Sequence[Entry]) -> list[Entry]:
        """The entries that have lost their finding, although the file may still hold the code that it flagged."""
        _, spare = self._unpaired(recorded)
        if not spare or self._document is None:
            return spare
        code = [_letters(unit.text) for unit in self._document.units.values()]
        return [entry for entry in spare if any(_letters(entry.source) in each for each in code)]

    def _unpaired(self, recorded: Sequence[Entry]) -> tuple[dict[int, Entry], list[Entry]]:
        """Each recorded entry excuses one finding: the most alike that no other entry has taken."""
        scopes = {scope for outline in self._outlines.values() for scope in outline.scopes}
        new = dict(enumerate(self.entries))
        unused = _pair_off(new, recorded, lambda entry: (entry.scope, entry.context))
        unused = _pair_off(new, unused, lambda entry: entry.scope)
        # A scope that is gone was probably renamed. Where it is still there, its finding was repaired.
        renamed = [entry for entry in unused if entry.scope not in scopes]
        renamed = _pair_off(new, renamed, lambda entry: entry.context)
        renamed = _pair_off(new, renamed, lambda entry: None)
        return new, [*(entry for entry in unused if entry.scope in scopes), *renamed]

    def _describe(self, name: str, finding: Finding) -> Entry:
        if finding.code == UNREADABLE_FILE:
            return Entry(name, finding.code, "", "", "")
        at = finding.location
        outline = self._outlines[at.cell]
        statement = outline.statement_at(at.line, at.column)
        source = one_line(outline.between(at.line, at.column, at.end_line, at.end_column))
        checksum = zlib.crc32(essence(statement.text).encode(errors="replace"))
        return Entry(name, finding.code, statement.scope, source, f"{checksum:08x}")


def _letters(source: str) -> str:
    """What code has in common with the same code in an f-string, whose spacing and numbers `essence` treats as text."""
    return re.sub(r"[\W\d]", "", essence(source))


def _pair_off(new: dict[int, Entry], recorded: Sequence[Entry], also: Callable[[Entry], Hashable]) -> list[Entry]:
    """Removes from `new` what agrees with a recorded entry in code, source and `also`. Returns the spare entries."""
    spare: defaultdict[Hashable, list[Entry]] = defaultdict(list)
    for entry in recorded:
        spare[entry.code, essence(entry.source), also(entry)].append(entry)
    for index, entry in list(new.items()):
        if twins := spare.get((entry.code, essence(entry.source), also(entry))):
            twins.pop()
            del new[index]
    return [entry for entries in spare.values() for entry in entries]
