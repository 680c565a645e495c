"""What one process of a test has answered, and which of several decides the test's outcome."""

from enum import IntEnum
from typing import Any

import pytest

from gpulint.pytest_plugin import exchange
from gpulint.pytest_plugin.exchange import Ended, ExpectsFailure, Reported, Warned


class Outcome(IntEnum):
    """The highest explains the others."""

    PASSED = 0
    SKIPPED = 1
    PASSED_UNEXPECTEDLY = 2
    STOPPED = 3
    """We ended it."""
    ECHOED = 4
    FAILED_AS_EXPECTED = 5
    DIED = 6
    FAILED = 7


class Rank:
    def __init__(self, item: pytest.Item, files: exchange.RankFiles) -> None:
        self.number = files.rank
        self.stdout, self.stderr, self.stack = map(exchange.text_of, (files.stdout, files.stderr, files.stack))
        self.reports: list[pytest.TestReport] = []
        self.phases: dict[str, pytest.TestReport] = {}
        self.warnings: list[Warned] = []
        self.xfail_reason: str | None = None
        self.status: int | None = None
        self._outcomes = [Outcome.PASSED]
        for answer in files.answers():
            match answer:
                case Reported():
                    self._add(answer, _report_from(answer, item))
                case ExpectsFailure():
                    self.xfail_reason = answer.reason
                case Warned():
                    self.warnings.append(answer)
                case Ended():
                    self.status = answer.status

    @property
    def outcome(self) -> Outcome:
        outcome = max(self._outcomes)
        if self.status is None:
            return max(outcome, Outcome.STOPPED)
        ended_well = "teardown" in self.phases and (self.status == 0 or any(each.failed for each in self.reports))
        # Gloo may abort once its peer is gone.
        return outcome if ended_well or outcome == Outcome.ECHOED else max(outcome, Outcome.DIED)

    def _add(self, answer: Reported, report: pytest.TestReport) -> None:
        self.reports.append(report)
        if answer.is_phase:
            self.phases[str(report.when)] = report
        if report.failed:
            kinds = {"own": Outcome.FAILED, "echo": Outcome.ECHOED, "unexpected-pass": Outcome.PASSED_UNEXPECTEDLY}
            self._outcomes.append(kinds[answer.kind])
        elif report.skipped and answer.is_phase:
            self._outcomes.append(Outcome.FAILED_AS_EXPECTED if hasattr(report, "wasxfail") else Outcome.SKIPPED)


def _report_from(answer: Reported, item: pytest.Item) -> pytest.TestReport:
    data: dict[str, Any] = answer.report | {"nodeid": item.nodeid, "location": item.location}
    if isinstance(data["longrepr"], list):  # JSON has no tuples, and pytest knows a skip's reason by being one
        data["longrepr"] = tuple(data["longrepr"])
    data["user_properties"] = list(map(tuple, data["user_properties"]))
    report: pytest.TestReport = item.config.hook.pytest_report_from_serializable(config=item.config, data=data)
    return report
