"""Passes a rank's reports and warnings on as they come, since the rank may be killed at any time."""

import threading
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.skipping import xfailed_key

from gpulint.pytest_plugin.exchange import ExpectsFailure, Kind, RankFiles, Reported, Warned
from gpulint.verify.runtime.events import report_failure
from gpulint.verify.runtime.failures.crashes import describe
from gpulint.verify.runtime.process import exits


class Answering:
    def __init__(self, files: RankFiles, is_rank: bool) -> None:
        self._files, self._is_rank = files, is_rank
        self._kind: Kind = "own"
        self._failures: set[Kind] = set()

    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        xfail = item.stash.get(xfailed_key, None)
        if xfail and xfail.raises is None and not self._config.getoption("runxfail"):
            self._files.add(ExpectsFailure(xfail.reason))
        if call.excinfo is None:
            self._kind = "unexpected-pass" if xfail else "own"
        else:
            self._kind = "echo" if self._is_rank and describe(call.excinfo.value)["cause"] == "echo" else "own"
            if hasattr(report, "wasxfail"):  # the others are left waiting, and that is no finding
                exits.report_exception(None)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        """pytest takes verify's place as the handler of a thread's exception, and only warns."""
        warn = threading.excepthook

        def on_uncaught(details: threading.ExceptHookArgs) -> None:
            if details.exc_value and (finding := describe(details.exc_value)["finding"]):
                report_failure(finding)
            warn(details)

        threading.excepthook = on_uncaught
        yield
        threading.excepthook = warn

    @pytest.hookimpl(trylast=True)  # the terminal reporter is what fails a test for its subtests
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        is_phase = type(report) is pytest.TestReport
        self._files.add(Reported(data, self._kind, is_phase))
        if report.failed:
            self._failures.add(self._kind)
        has_failed = report.failed or (report.skipped and hasattr(report, "wasxfail"))
        if self._is_rank and is_phase and has_failed and self._kind != "unexpected-pass":
            self._files.has_failed.touch()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """The expected failure may yet come from another rank, or from a check that needs a complete run."""
        if self._failures == {"unexpected-pass"} and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":  # the user's pytest has seen the others itself
            category = next(each for each in warning_message.category.__mro__ if each.__module__ == "builtins")
            text, path, line = str(warning_message.message), warning_message.filename, warning_message.lineno
            self._files.add(Warned(category.__name__, text, path, line))
