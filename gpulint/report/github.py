"""Workflow commands that GitHub Actions shows as annotations."""

import os

from gpulint import catalog
from gpulint.diagnostics import Severity
from gpulint.findings import Finding
from gpulint.linting import Report
from gpulint.paths import path_from
from gpulint.report.repository import repository_root
from gpulint.report.text import place, printable

_COMMANDS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}


def render(report: Report) -> str:
    root = os.environ.get("GITHUB_WORKSPACE") or repository_root(report)
    return "".join(f"{_annotation(finding, root)}\n" for finding in report.findings)


def _annotation(finding: Finding, root: str) -> str:
    at = finding.location
    properties: dict[str, object] = {
        "title": f"{finding.code} ({catalog.rules()[finding.code].name})" if finding.code else "gpulint verify",
        "file": printable(path_from(at.path, root)),
    }
    if at.cell is None:  # a cell's lines are not the lines of the notebook's file
        properties |= {"line": at.line, "endLine": at.end_line}
        if at.line == at.end_line:  # GitHub takes columns only within one line
            properties |= {"col": at.column, "endColumn": at.end_column}
    # The log shows the message alone, so it repeats the place.
    lines = [f"{place(at)}: {finding.code or 'error'} {printable(finding.message)}"]
    lines += [f"{place(related.location)}: {printable(related.message)}" for related in finding.related]
    if finding.help:
        lines.append(f"help: {printable(finding.help)}")
    settings = ",".join(f"{name}={_escape_property(str(value))}" for name, value in properties.items())
    return f"::{_COMMANDS[finding.severity]} {settings}::{'%0A'.join(map(_escape, lines))}"


def _escape(line: str) -> str:
    return line.replace("%", "%25")


def _escape_property(value: str) -> str:
    return _escape(value).replace(":", "%3A").replace(",", "%2C")
