"""One line for each finding, in the shape that editors and flake8's users know."""

from gpulint.diagnostics import Severity
from gpulint.findings import Finding
from gpulint.linting import Report
from gpulint.report.style import Style
from gpulint.report.text import place, printable


def render(report: Report, style: Style) -> str:
    return "".join(f"{line(finding, style)}\n" for finding in report.findings)


def line(finding: Finding, style: Style) -> str:
    code = style.severity(finding.severity, finding.code)
    note = style.dim(" (note)") if finding.severity is Severity.NOTE else ""
    return f"{style.bold(place(finding.location))}: {code} {printable(finding.message)}{note}"
