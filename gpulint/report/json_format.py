"""The JSON format. Its fields may be added to, never changed."""

from gpulint import catalog
from gpulint.diagnostics import Safety
from gpulint.findings import Finding, LocatedFix, Location, RelatedLocation
from gpulint.linting import Report
from gpulint.paths import display_path
from gpulint.report.text import dump_json

VERSION = 1


def render(report: Report) -> str:
    findings = [_finding(finding) for finding in report.findings]
    cuts = {"cut_short": list(map(remark, report.cuts))} if report.cuts else {}
    return dump_json({"version": VERSION, "findings": findings, **cuts})


def remark(related: RelatedLocation) -> dict[str, object]:
    return {**located(related.location), "message": related.message}


def _finding(finding: Finding) -> dict[str, object]:
    return {
        "code": finding.code,
        "name": catalog.rules()[finding.code].name,
        "severity": finding.severity.value,
        **located(finding.location),
        "message": finding.message,
        "help": finding.help,
        "related": list(map(remark, finding.related)),
        "fix": finding.fix and _fix(finding.fix),
    }


def _fix(fix: LocatedFix) -> dict[str, object]:
    edits = [{**located(edit.location), "text": edit.text} for edit in fix.edits]
    conditions = {"open_conditions": fix.open_conditions} if fix.safety is Safety.UNSAFE else {}
    return {"safety": fix.safety.value, "title": fix.title, "edits": edits, **conditions}


def located(at: Location) -> dict[str, object]:
    return {
        "path": display_path(at.path),
        "cell": at.cell,
        "line": at.line,
        "column": at.column,
        "end_line": at.end_line,
        "end_column": at.end_column,
    }
