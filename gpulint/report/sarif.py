"""SARIF 2.1.0, for code scanning services."""

import os
import re
from urllib.parse import quote

from gpulint import __version__, catalog
from gpulint.diagnostics import Safety
from gpulint.findings import Finding, LocatedEdit, LocatedFix, Location
from gpulint.linting import Report
from gpulint.paths import path_from
from gpulint.report.repository import repository_root
from gpulint.report.text import dump_json, printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
Json = dict[str, object]


def render(report: Report) -> str:
    rules = [_rule(rule) for rule in catalog.rules().values()]
    root = repository_root(report)
    run = {
        "tool": {"driver": {"name": "gpulint", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "newlineSequences": ["\r\n", "\n", "\r"],
        "results": [_result(finding, report, root) for finding in report.findings],
    }
    return dump_json({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(rule: catalog.Rule) -> Json:
    page, summary = rule.page, {"text": rule.summary}
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": summary,
        "fullDescription": summary,
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": rule.severity.value},
    }


def _result(finding: Finding, report: Report, root: str) -> Json:
    at = finding.location
    # A failure that `verify` observed may fit no rule.
    rule = {"ruleId": finding.code, "ruleIndex": list(catalog.rules()).index(finding.code)} if finding.code else {}
    result: Json = {
        **rule,
        "level": finding.severity.value,
        "message": _message(_in_cell(at) + finding.message, finding.help),
        "locations": [_location(at, root)],
    }
    if finding.related:
        result["relatedLocations"] = [
            {
                "id": number,
                **_location(cause.location, root),
                "message": _message(_in_cell(cause.location) + cause.message),
            }
            for number, cause in enumerate(finding.related, 1)
        ]
    if finding.fix and all(edit.location.cell is None for edit in finding.fix.edits):
        result["fixes"] = [_fix(finding.fix, report, root)]
    return result


def _fix(fix: LocatedFix, report: Report, root: str) -> Json:
    by_file: dict[str, list[LocatedEdit]] = {}
    for edit in fix.edits:
        by_file.setdefault(edit.location.path, []).append(edit)
    title = fix.title if fix.safety is Safety.SAFE else f"Unsafe: {fix.title}"
    return {
        "description": _message(title, *(f"Safe only if {condition}." for condition in fix.open_conditions)),
        "artifactChanges": [_change(path, edits, report, root) for path, edits in by_file.items()],
        "properties": {"safety": fix.safety.value},
    }


def _change(path: str, edits: list[LocatedEdit], report: Report, root: str) -> Json:
    document = report.document(path)
    found = re.search(rb"\r\n?|\n", document.data) if document else None
    line_end = found[0].decode() if found else "\n"
    replacements = [
        {"deletedRegion": _region(edit.location), "insertedContent": {"text": edit.text.replace("\n", line_end)}}
        for edit in edits
    ]
    return {"artifactLocation": _artifact(path, root), "replacements": replacements}


def _location(at: Location, root: str) -> Json:
    # SARIF knows no cells: a notebook's finding stands at the top of the file, and its message names the cell.
    region = _region(at) if at.cell is None else {"startLine": 1}
    return {"physicalLocation": {"artifactLocation": _artifact(at.path, root), "region": region}}


def _in_cell(at: Location) -> str:
    return "" if at.cell is None else f"Cell {at.cell}, line {at.line}: "


def _artifact(path: str, root: str) -> Json:
    return {"uri": quote(os.fsencode(path_from(path, root)))}


def _region(at: Location) -> Json:
    return {"startLine": at.line, "startColumn": at.column, "endLine": at.end_line, "endColumn": at.end_column}


def _message(*paragraphs: str) -> Json:
    text = "\n".join(printable(paragraph) for paragraph in paragraphs if paragraph)
    # Even in plain text, `{0}` is a placeholder and `layers[0](x)` a link.
    if "](" in text:
        text = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}
