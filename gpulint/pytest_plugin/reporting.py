"""Makes one set of pytest's reports from those of the ranks and from verify's verdict."""

import builtins
import re
import signal
import sys
import warnings
from itertools import takewhile
from typing import Any, Literal

import pytest
from _pytest._code.code import ExceptionChainRepr, ReprFileLocation

from gpulint.errors import UserError
from gpulint.pytest_plugin.ranks import Outcome, Rank
from gpulint.pytest_plugin.verdict import Verdict
from gpulint.report.style import Style
from gpulint.report.text import printable
from gpulint.verify.reports.text import TextReport, describe_backend

_Phase = Literal["setup", "call", "teardown"]
_PYTEST, _VERIFY = re.compile("/(_pytest|pluggy)/"), "/gpulint/verify/"
_LACKS_CUDA = "This test may need something that logical GPUs lack, such as a CUDA kernel."


def of_obstacle(item: pytest.Item, run: pytest.CallInfo[Any]) -> list[pytest.TestReport]:
    """For a test that could not be run, or that another plugin has interrupted."""
    raised = run.excinfo
    assert raised
    if isinstance(raised.value, pytest.skip.Exception):
        return [pytest.TestReport.from_item_and_call(item, run), _report(item, "teardown")]
    if isinstance(raised.value, UserError):
        return [_report(item, "setup", f"gpulint: {raised.value}"), _report(item, "teardown")]
    return [_report(item, "setup"), _report(item, "call", raised.exconly()), _report(item, "teardown")]


def of_run(item: pytest.Item, ranks: list[Rank], verdict: Verdict) -> list[pytest.TestReport]:
    """The reports of the rank whose outcome explains the others', changed where verify knows more."""
    lead = max(ranks, key=lambda rank: rank.outcome)
    reports = [each for each in lead.reports if each is not lead.phases.get("teardown")]
    teardown = lead.phases.get("teardown") or _report(item, "teardown")
    if complaint := _complaint(lead, ranks, verdict):
        main = _report(item, "call", complaint)
        main.sections = (lead.reports or [main])[-1].sections
        main.duration = verdict.seconds
        if lead.xfail_reason is not None:
            main.outcome, main.wasxfail = "skipped", lead.xfail_reason
        subtests = [each for each in reports if each not in lead.phases.values()]
        reports = [_report(item, "setup"), *subtests, main]
        teardown.outcome, teardown.longrepr = "passed", None
    else:
        main = next((each for each in (*lead.phases.values(), *reports) if each.failed), reports[-1])
        if main.failed:
            _explain(main, lead, ranks, verdict)
        elif main.passed and (findings := _findings(verdict)):
            main.sections = [*main.sections, ("gpulint", findings)]
    _add_output(item, [*reports, teardown], ranks)
    _pass_on_warnings(item, ranks, verdict)
    if backend := verdict.result.backend:
        busy = sum(bool(gpu.operations) for gpu in verdict.result.gpus.values())
        vars(main)["gpulint"] = {"backend": describe_backend(backend), "busy": busy, "hidden": verdict.result.hidden}
    return [*reports, teardown]


def _complaint(lead: Rank, ranks: list[Rank], verdict: Verdict) -> str:
    """Why the test fails although no report of its own says so. The first line stands for the whole."""
    if lead.outcome in (Outcome.FAILED, Outcome.FAILED_AS_EXPECTED):
        return ""
    if all(rank.outcome == Outcome.SKIPPED for rank in ranks):
        return ""
    findings = _findings(verdict)
    if lead.outcome == Outcome.DIED and not verdict.failures:
        who = f"rank {lead.number}" if len(ranks) > 1 else "the test's process"
        return f"{who} {_ending(lead.status or 0)}"
    if verdict.failures:
        first = verdict.failures[0]
        return f"{first.code or 'gpulint'}: {printable(first.message)}\n\n{findings}"
    if verdict.timed_out:
        stacks = [f"{_label('Where it was', rank, ranks)}:\n{_own_frames(rank)}" for rank in ranks if rank.stack]
        advice = "Allow more with `--gpulint-timeout`, or the marker's `timeout`."
        return "\n\n".join([verdict.obstacle, advice, *stacks])
    if verdict.obstacle and lead.outcome not in (Outcome.ECHOED, Outcome.PASSED_UNEXPECTEDLY):
        return f"{verdict.obstacle}\n\n{verdict.result.checks[0].output}"
    if verdict.doubt and verdict.is_doubt_fatal:
        return f"not verified: {verdict.doubt}\n\nIf that is meant, give the marker `checks=False`."
    return ""


def _explain(report: pytest.TestReport, lead: Rank, ranks: list[Rank], verdict: Verdict) -> None:
    """Adds to a failure's own text, since the JUnit file takes nothing else by default."""
    parts = [_findings(verdict)] if verdict.failures else [_LACKS_CUDA] * verdict.lacks_cuda
    failed = [rank for rank in ranks if rank.outcome == Outcome.FAILED] if len(ranks) > 1 else []
    parts += [f"The traceback is that of rank {lead.number}."] * bool(failed)
    parts += [f"Rank {rank.number} failed too: {_headline(rank)}" for rank in failed if rank is not lead]
    if not parts:
        return
    text, failure = "\n".join(parts), report.longrepr
    if crash := getattr(failure, "reprcrash", None):
        codes = [each.code for each in verdict.failures if each.code]
        crash.message = ": ".join([*codes[:1], *[f"rank {lead.number}"] * bool(failed), crash.message])
        failure.addsection("gpulint", text)  # type: ignore[union-attr]
    else:
        report.longrepr = f"{failure}\n\n{text}"


def _headline(rank: Rank) -> str:
    failure = next(each.longrepr for each in rank.reports if each.failed)
    crash = getattr(failure, "reprcrash", None)
    return printable(str(crash.message if crash else failure).partition("\n")[0])


def _findings(verdict: Verdict) -> str:
    return TextReport(Style()).of_test(verdict.result).rstrip()


def _own_frames(rank: Rank) -> str:
    """Innermost first, up to where pytest called the test."""
    frames = takewhile(lambda line: not _PYTEST.search(line), rank.stack.splitlines()[1:])
    return "\n".join(line for line in frames if _VERIFY not in line)


def _ending(status: int) -> str:
    if -status in signal.valid_signals():
        return f"was ended by {signal.Signals(-status).name}"
    return f"exited with status {status} before pytest had finished"


def _label(text: str, rank: Rank, ranks: list[Rank]) -> str:
    return f"{text} on rank {rank.number}" if len(ranks) > 1 else text


def _add_output(item: pytest.Item, reports: list[pytest.TestReport], ranks: list[Rank]) -> None:
    capture = item.config.getoption("capture", "no")
    for rank in ranks:
        for name, text in (("stdout", rank.stdout), ("stderr", rank.stderr)):
            if capture in ("no", "tee-sys"):
                getattr(sys, name).write(text)
            if text and capture != "no":
                for report in reports:
                    report.sections = [*report.sections, (_label(f"Captured {name}", rank, ranks), text)]


def _pass_on_warnings(item: pytest.Item, ranks: list[Rank], verdict: Verdict) -> None:
    raised = {(each.text, each.category, each.path, each.line): None for rank in ranks for each in rank.warnings}
    if verdict.doubt and not verdict.is_doubt_fatal:
        raised[f"gpulint: not verified: {verdict.doubt}", "UserWarning", str(item.path), _line_of(item)] = None
    for text, name, path, line in raised:
        category = getattr(builtins, name)
        message = warnings.WarningMessage(category(text), category, path, line)
        details = {"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
        item.ihook.pytest_warning_recorded.call_historic(kwargs=details)


def _line_of(item: pytest.Item) -> int:
    return (item.location[1] or 0) + 1


def _report(item: pytest.Item, phase: _Phase, failure: str = "") -> pytest.TestReport:
    def run() -> None:
        if failure:
            pytest.fail(failure.rstrip(), pytrace=False)

    report = pytest.TestReport.from_item_and_call(item, pytest.CallInfo.from_call(run, phase))
    if failure:
        # The short summary and JUnit's `message` take their line from here.
        headline = ReprFileLocation(str(item.path), _line_of(item), failure.partition("\n")[0])
        report.longrepr = ExceptionChainRepr([(report.longrepr.reprtraceback, headline, None)])  # type: ignore[union-attr]
    return report
