"""Findings counted by rule."""

from collections import Counter
from typing import NamedTuple

from gpulint import catalog
from gpulint.diagnostics import Safety
from gpulint.linting import Report
from gpulint.report.style import Style
from gpulint.report.text import dump_json


class _Row(NamedTuple):
    code: str
    name: str
    total: int
    fixable: int


def render(report: Report, style: Style) -> str:
    rows = _rows(report)
    digits = max((len(str(row.total)) for row in rows), default=0)
    letters = max((len(row.name) for row in rows), default=0)
    lines = []
    for row in rows:
        fixable = style.green(f"{row.fixable} fixable") if row.fixable else ""
        lines.append(f"{row.total:>{digits}}  {style.bold(row.code)}  {row.name:<{letters}}  {fixable}".rstrip() + "\n")
    return "".join(lines)


def render_json(report: Report) -> str:
    rows = [{"code": row.code, "name": row.name, "count": row.total, "fixable": row.fixable} for row in _rows(report)]
    return dump_json({"version": 1, "statistics": rows})


def _rows(report: Report) -> list[_Row]:
    totals = Counter(finding.code for finding in report.findings)
    fixable = Counter(finding.code for finding in report.findings if finding.fix and finding.fix.safety is Safety.SAFE)
    rows = [_Row(code, catalog.rules()[code].name, total, fixable[code]) for code, total in totals.items()]
    return sorted(rows, key=lambda row: (-row.total, row.code))
