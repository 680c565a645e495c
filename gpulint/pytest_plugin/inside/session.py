"""A pytest session that runs one test with the user's arguments, and leaves the reporting to the user's pytest."""

import os
import sys
from collections.abc import Iterator

import pytest

from gpulint.pytest_plugin.exchange import Order, RankFiles, identity_of
from gpulint.pytest_plugin.inside import fixtures
from gpulint.pytest_plugin.inside.answering import Answering

_OPTIONS: dict[str, object] = {
    **dict.fromkeys(("xmlpath", "pastebin", "debug", "htmlpath", "report_log"), None),
    **dict.fromkeys(("usepdb", "trace", "cacheclear", "looponfail", "distload"), False),
    "capture": "no",
    "log_file": os.devnull,
    "maxfail": 0,
    "numprocesses": 0,
    "cov_source": [],
    "no_summary": True,
    "gpulint_inside": True,
}
"""Of pytest and of common plugins. The user's pytest has already acted on the values that these replace."""
_USERS_OF_THE_CACHE = ("lfplugin", "nfplugin", "stepwiseplugin")
_PRELOADING_IS_MEANT = "-Wignore:Module already imported:pytest.PytestAssertRewriteWarning"
_NOT_COLLECTED = (
    "gpulint: this test is not among those that are collected on several GPUs. "
    "If its id depends on the GPUs, pass `--gpulint`. If it changes from run to run, give it fixed `ids`"
)


def run(order: Order, files: RankFiles) -> int:
    for name, module in list(sys.modules.items()):
        if name.startswith("gpulint.verify."):
            vars(module)["__tracebackhide__"] = True
    plugins = [_OneTest(order, files.rank), Answering(files, is_rank=bool(order.ranks))]
    sys.argv = ["pytest", *order.arguments]
    last = [*order.arguments, "--"].index("--")
    return pytest.main([*order.arguments[:last], _PRELOADING_IS_MEANT, *order.arguments[last:]], plugins)


class _OneTest:
    def __init__(self, order: Order, rank: int) -> None:
        self._order, self._rank = order, rank
        self._uncollected: pytest.CollectReport | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Iterator[None]:
        # Capturing is set up by a wrapper of this hook that comes after this one.
        vars(early_config.known_args_namespace).update(_OPTIONS)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Iterator[None]:
        vars(config.option).update(_OPTIONS, basetemp=os.path.join(self._order.scratch, f"rank{self._rank}"))
        config.option.gpulint_rank = self._rank if self._order.ranks else None
        config.args = [os.path.relpath(self._order.test[0], self._order.start_folder)]
        for name in _USERS_OF_THE_CACHE:
            config.pluginmanager.set_blocked(name)
        if self._order.ranks:  # after pytest's own plugins, so that its fixtures take their place
            config.stash[fixtures.ORDER] = self._order
            config.pluginmanager.register(fixtures)
        with open(os.devnull, "w", encoding="utf-8") as nowhere:
            sys.stdout = nowhere  # the terminal reporter keeps the stream that it finds
            yield
        sys.stdout = sys.__stdout__

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        sys.stdout = sys.__stdout__

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._uncollected = report

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Iterator[None]:
        """A plugin that selects a share of the tests may choose others when it sees only one file."""
        collected = list(items)
        yield
        items[:] = [each for each in (*items, *collected) if identity_of(each) == self._order.test][:1]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        hook, problem = session.config.hook, self._uncollected
        if session.items:
            hook.pytest_runtest_protocol(item=session.items[0], nextitem=None)
            return True
        outcome, why = (problem.outcome, problem.longrepr) if problem else ("failed", _NOT_COLLECTED)
        hook.pytest_runtest_logreport(report=pytest.TestReport("", ("", 0, ""), {}, outcome, why, "setup"))
        hook.pytest_runtest_logreport(report=pytest.TestReport("", ("", 0, ""), {}, "passed", None, "teardown"))
        return True
