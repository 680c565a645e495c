"""The default format: each finding with its source, its causes, the help and the fix."""

from collections.abc import Callable, Iterator, Sequence

from gpulint import catalog
from gpulint.diagnostics import Safety
from gpulint.findings import Finding, LocatedEdit, Location
from gpulint.linting import Report
from gpulint.report.snippets import Snippets
from gpulint.report.style import Style
from gpulint.report.text import place, printable


def render(report: Report, style: Style) -> str:
    return "".join("\n".join(_Block(finding, report, style).lines()) + "\n\n" for finding in report.findings)


class _Block:
    def __init__(self, finding: Finding, report: Report, style: Style) -> None:
        self._finding = finding
        self._report = report
        self._style = style
        edits = finding.fix.edits if finding.fix else ()
        last_lines = [finding.location.end_line, *(related.location.end_line for related in finding.related)]
        last_lines += [edit.location.end_line + edit.text.count("\n") for edit in edits]
        self._snippets = Snippets(style, max(last_lines))

    def lines(self) -> Iterator[str]:
        yield self._heading()
        yield from self._source()
        yield from self._causes()
        if self._finding.help:
            yield self._paragraph("help", self._style.bold, self._finding.help)
        yield from self._fix()

    def _heading(self) -> str:
        finding, style = self._finding, self._style
        label = f"{finding.severity.value}[{finding.code}]"
        message = style.wrap(printable(finding.message), len(label) + 2, 4)
        return f"{style.severity(finding.severity, label)}: " + "\n".join(map(style.bold, message.split("\n")))

    def _source(self) -> Iterator[str]:
        finding, style, at = self._finding, self._style, self._finding.location
        yield f"{self._arrow(at)} {style.dim(f'({catalog.rules()[finding.code].name})')}"
        if lines := self._lines_at(at):
            yield self._snippets.bar()
            yield from self._snippets.context(lines, at.line - 1, at.line - 1)
            yield from self._snippets.marked(lines, at, "^", lambda text: style.severity(finding.severity, text))

    def _causes(self) -> Iterator[str]:
        for related in self._finding.related:
            at, label = related.location, printable(related.message)
            if lines := self._lines_at(at):
                yield self._arrow(at)
                yield from self._snippets.marked(lines, at, "-", self._style.blue, label)
            else:
                yield f"{self._arrow(at)}: {label}"

    def _fix(self) -> Iterator[str]:
        fix, style = self._finding.fix, self._style
        if fix is None:
            return
        label, colour = ("fix", style.green) if fix.safety is Safety.SAFE else ("unsafe fix", style.yellow)
        yield self._paragraph(label, lambda text: style.bold(colour(text)), fix.title)
        for condition in fix.open_conditions:
            yield self._paragraph("safe only if", colour, condition)
        yield from self._edits(fix.edits)

    def _edits(self, edits: Sequence[LocatedEdit]) -> Iterator[str]:
        """The finding's own file comes first. Files and cells are named once there is more than one."""
        home = self._finding.location
        parts: dict[tuple[str, int | None], list[LocatedEdit]] = {}
        for edit in edits:
            parts.setdefault((edit.location.path, edit.location.cell), []).append(edit)
        leaves_file = any(path != home.path for path, _ in parts)
        for path, cell in sorted(parts, key=lambda part: (part[0] != home.path, part[0], part[1] or 0)):
            if leaves_file:
                yield self._arrow(parts[path, cell][0].location)
            elif list(parts) != [(home.path, home.cell)]:
                yield self._snippets.bar("", self._style.dim(f"cell {cell}"))
            if document := self._report.document(path):
                yield from self._snippets.changed(document.lines(cell), parts[path, cell])

    def _paragraph(self, label: str, paint: Callable[[str], str], text: str) -> str:
        indent = len(label) + 2
        return f"{paint(label)}: {self._style.code_spans(self._style.wrap(printable(text), indent, indent))}"

    def _arrow(self, at: Location) -> str:
        return f"{' ' * self._snippets.gutter_width}{self._style.blue('-->')} {place(at)}"

    def _lines_at(self, at: Location) -> list[str]:
        """Empty where there is nothing to show: the file is unreadable, or the finding is about all of it."""
        document = self._report.document(at.path)
        if document is None or (at.line, at.column, at.end_line, at.end_column) == (1, 1, 1, 1):
            return []
        lines = document.lines(at.cell)
        return lines if at.line <= len(lines) else []
