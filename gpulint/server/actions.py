"""Code actions: a finding's fix, its suppression, and all of a file's safe fixes."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from lsprotocol import types

from gpulint.catalog import UNREADABLE_FILE, UNUSED_SUPPRESSION
from gpulint.diagnostics import Safety
from gpulint.edits.batch import Batch
from gpulint.findings import Finding
from gpulint.fixing import Planner
from gpulint.linting import Linter
from gpulint.server.diagnosing import diagnostic_of
from gpulint.server.differences import edits_between
from gpulint.server.snapshot import Snapshot
from gpulint.server.suppressing import suppression
from gpulint.server.texts import OpenFile, Text
from gpulint.source.decoding import decode
from gpulint.source.kinds import is_notebook
from gpulint.source.notebook import code_cells
from gpulint.source.positions import LineIndex

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.gpulint"
NOTEBOOK_FIX_ALL = f"notebook.{FIX_ALL}"
Edits = Iterable[tuple[Text, types.TextEdit]]


class Actions:
    """Those of one open file that parses."""

    def __init__(self, snapshot: Snapshot, file: OpenFile, linter: Linter, *, versioned: bool) -> None:
        self._snapshot = snapshot
        self._file = file
        self._paths = snapshot.checked_with(file.path)
        self._linter = linter
        self._versioned = versioned

    @cached_property
    def _findings(self) -> list[Finding]:
        report = self._linter.check(self._paths, self._snapshot.overlay)
        return [each for each in report.findings if each.location.path == self._file.path]

    @property
    def has_safe_fixes(self) -> bool:
        return any(each.fix and each.fix.safety is Safety.SAFE for each in self._findings)

    def quick_fixes(self, text: Text, asked: types.Range) -> list[types.CodeAction]:
        """Fixes come before suppressions."""
        fixes: list[types.CodeAction] = []
        suppressions = {}
        for finding, diagnostic in self._meant(text, asked):
            fixes += self._fix(finding, diagnostic)
            if finding.code not in (UNREADABLE_FILE, UNUSED_SUPPRESSION):
                line, title = finding.location.line, f"{finding.code}: ignore in this statement"
                edit = self._together([(text, suppression(text, line, finding.code))])
                suppressions[line, title] = types.CodeAction(title, QUICK_FIX, [diagnostic], edit=edit)
        return [*fixes, *suppressions.values()]

    def _meant(self, text: Text, asked: types.Range) -> list[tuple[Finding, types.Diagnostic]]:
        """Those on the lines. One rule's actions look alike, so its findings under the cursor displace its others."""
        near = [
            (finding, located[1])
            for finding in self._findings
            if (located := diagnostic_of(finding, self._snapshot)) and located[0] == text.uri
            if located[1].range.start.line <= asked.end.line and asked.start.line <= located[1].range.end.line
        ]
        under = [each for _, each in near if each.range.start <= asked.end and asked.start <= each.range.end]
        codes = {each.code for each in under}
        return [(finding, each) for finding, each in near if each in under or each.code not in codes]

    def fix_all(self) -> types.WorkspaceEdit:
        """What `gpulint fix` would make of this file alone."""
        path = self._file.path
        planner = Planner(
            self._linter,
            self._paths,
            overlay=self._snapshot.overlay,
            obstacle=lambda edited: None if edited == path else "it edits another file",
        )
        fixed = planner.plan(lambda origin: origin.location.path == path).overlay.get(path)
        if fixed is None:
            return self._together([])
        codes = code_cells(fixed.decode()) if is_notebook(path) else {1: decode(fixed).text}
        texts = {self._file.text_of(cell): code for cell, code in codes.items()}
        return self._together((text, edit) for text, code in texts.items() for edit in edits_between(text, code))

    def _fix(self, finding: Finding, diagnostic: types.Diagnostic) -> Iterator[types.CodeAction]:
        if finding.fix is None:
            return
        edits = []
        for path, located in Batch([finding]).edits.items():
            for edit in located:
                at, text = edit.location, self._snapshot.text_at(edit.location)
                if text is None or self._linter.configuration.of_file(path).excludes(path):
                    return  # half a fix would break the code
                new = edit.text.replace("\n", LineIndex(text.code).line_end(at.line))
                edits.append((text, types.TextEdit(text.range(at.line, at.column, at.end_line, at.end_column), new)))
        is_safe = finding.fix.safety is Safety.SAFE
        title = f"{finding.code}: {finding.fix.title}{'' if is_safe else ' (unsafe)'}"
        yield types.CodeAction(title, QUICK_FIX, [diagnostic], is_preferred=is_safe, edit=self._together(edits))

    def _together(self, edits: Edits) -> types.WorkspaceEdit:
        by_text: dict[Text, list[types.TextEdit]] = {}
        for text, edit in edits:
            by_text.setdefault(text, []).append(edit)
        if not self._versioned:
            return types.WorkspaceEdit(changes={text.uri: each for text, each in by_text.items()})
        # With its version, the editor refuses an edit of a text that has changed since.
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(text.uri, text.version), each)
                for text, each in by_text.items()
            ]
        )
