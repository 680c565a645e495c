"""The report for programs. Fields may be added, never changed."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from gpulint import catalog
from gpulint.findings import Finding, Location
from gpulint.fixing import AppliedFix
from gpulint.paths import display_path
from gpulint.verify.events import Failure, Site
from gpulint.verify.results import Result
from gpulint.verify.verdicts import Verdict

_VERSION = 1


def of_run(result: Result, flagged: Sequence[tuple[Finding, bool]]) -> dict[str, Any]:
    lines = [{"code": finding.code, **_location(finding.location), "ran": ran} for finding, ran in flagged]
    return {**_result(result), "flagged": lines}


def of_fixes(result: Result, verdicts: Sequence[tuple[AppliedFix, Verdict]], written: set[str]) -> dict[str, Any]:
    fixes = [
        {
            "code": fix.origin.code,
            **_location(fix.origin.location),
            "title": fix.finding.fix and fix.finding.fix.title,
            "verdict": verdict.judgement,
            "reason": verdict.reason,
            "written": fix.files[0] in written and verdict.judgement != "rejected",
            **({"also_edits": list(map(display_path, fix.other_files))} if fix.other_files else {}),
        }
        for fix, verdict in verdicts
    ]
    return {**_result(result), "fixes": fixes}


def _result(result: Result) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "status": result.status,
        "backend": result.backend and structs.asdict(result.backend),
        "checks": [
            {"name": check.name, "status": check.status, "reason": check.reason or None, **_site(check.site)}
            for check in result.checks
        ],
        "findings": [
            {**_failure(failure), "check": check.name} for check in result.checks for failure in check.failures
        ],
        "gpus": [
            {"gpu": card, "operations": gpu.operations, "peak_bytes": gpu.peak_bytes}
            for card, gpu in result.gpus.items()
        ],
        "steps": result.steps,
        "notes": result.notes,
        "established": result.established,
        "hidden": result.hidden,
    }


def _failure(failure: Failure) -> dict[str, Any]:
    return {
        "code": failure.code,
        "name": failure.code and catalog.rules()[failure.code].name,
        **_site(failure.site),
        "message": failure.message,
        "help": failure.help,
        "related": [{**_site(site), "message": text} for site, text in failure.related],
        "test": failure.test,
    }


def _site(site: Site | None) -> dict[str, Any]:
    return {"path": site and display_path(site[0]), "line": site and site[1]}


def _location(location: Location) -> dict[str, Any]:
    return {
        "path": display_path(location.path),
        "cell": location.cell,
        "line": location.line,
        "column": location.column,
    }
