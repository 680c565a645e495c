"""Shows what `gpulint inspect` knows of the expression under the pointer."""

import os
import re
from collections.abc import Iterator, Sequence

from lsprotocol import types

from gpulint.analysis.queries.beliefs import EVERY_RANK
from gpulint.analysis.queries.describing import Belief
from gpulint.diagnostics import Related
from gpulint.engine.inspecting import Inspection
from gpulint.errors import UserError
from gpulint.findings import Location
from gpulint.linting import Linter
from gpulint.report.beliefs import arrival_of, summary_of
from gpulint.report.text import count, printable
from gpulint.server.snapshot import Snapshot
from gpulint.server.texts import OpenFile, Text

_MOST_BELIEFS = 5
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|$]")


def hover(
    snapshot: Snapshot, file: OpenFile, text: Text, position: types.Position, linter: Linter, *, markdown: bool
) -> types.Hover | None:
    """None where there is nothing to say, since the editor adds this to other servers' answers."""
    line, column = text.place(position)
    options = linter.options_for(linter.configuration.of_file(file.path))
    try:
        found = linter.workspace.inspect(
            file.path, file.cell_of(text), line, options, snapshot.overlay, snapshot.checked_with(file.path)
        )
    except UserError:
        return None
    beliefs = _innermost(found, line, column)
    if not beliefs and all(each.ranks == EVERY_RANK for each in found.beliefs.arrivals):
        return None
    page = _Page(found, snapshot, markdown)
    blocks = [page.block(each.expression.strip("`"), summary_of(each), each.origins) for each in beliefs]
    blocks += [page.block("Reached by", arrival_of(each), each.origins) for each in found.beliefs.arrivals]
    if found.untraced:
        blocks.append(f"{count(found.untraced, 'more module')} may reach this line; gpulint inspect follows them all.")
    at = snapshot.locate(found.location(beliefs[0].span)) if beliefs else None
    kind = types.MarkupKind.Markdown if markdown else types.MarkupKind.PlainText
    return types.Hover(types.MarkupContent(kind, "\n\n".join(blocks)), at.range if at else None)


def _innermost(found: Inspection, line: int, column: int) -> list[Belief]:
    """What each way to the line makes of the smallest expression there of which anything is known."""

    def holds(belief: Belief) -> bool:
        at = found.location(belief.span)
        return (at.line, at.column) <= (line, column) < (at.end_line, at.end_column)

    around = [each for each in found.beliefs.values if each.is_telling and holds(each)]
    smallest = min((each.span for each in around), key=lambda span: span.end - span.start, default=None)
    return [each for each in around if each.span == smallest][:_MOST_BELIEFS]


class _Page:
    def __init__(self, found: Inspection, snapshot: Snapshot, markdown: bool) -> None:
        self._found = found
        self._snapshot = snapshot
        self._markdown = markdown

    def block(self, subject: str, summary: str, origins: Sequence[Related]) -> str:
        heading = f"**{self._plain(subject)}**" if self._markdown else self._plain(subject)
        return "\n".join([f"{heading}: {self._plain(summary)}", *self._pointers(origins)])

    def _pointers(self, origins: Sequence[Related]) -> Iterator[str]:
        by_line: dict[str, list[str]] = {}
        for each in self._found.related(origins):
            at, target = each.location, self._snapshot.locate(each.location)
            cell = self._cell(at)
            name = self._plain(f"{os.path.basename(at.path)}:{cell}{at.line}")
            if self._markdown and target and not cell:
                name = f"[{name}](<{target.uri}#L{target.range.start.line + 1}>)"
            by_line.setdefault(name, []).append(self._plain(each.message))
        return (f"- {name}: {', '.join(messages)}" for name, messages in by_line.items())

    def _cell(self, at: Location) -> str:
        """Among an open notebook's cells only those of code can be counted, since a client may leave out the rest."""
        if at.cell and (file := self._snapshot.files.get(at.path)):
            return f"code cell {sum(text.language == 'python' for text in file.texts[: at.cell])}:"
        return f"cell {at.cell}:" if at.cell else ""

    def _plain(self, words: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", printable(words)) if self._markdown else printable(words)
