"""Runs a test under verify's supervisor, in place of pytest's own three phases."""

import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pytest
from _pytest.skipping import evaluate_skip_marks

from gpulint.config.settings import Configuration
from gpulint.errors import UserError
from gpulint.pytest_plugin import exchange, reporting, requirements, verdict, wishes
from gpulint.pytest_plugin.ranks import Rank
from gpulint.verify.judging import require_torch
from gpulint.verify.launching.supervisor import Launch, open_template, supervise
from gpulint.verify.runtime.settings import Settings

_SCRIPT = Path(__file__).parent / "inside" / "__main__.py"
_ALWAYS_PRELOADED = ["gpulint.pytest_plugin.inside.launcher", "gpulint.pytest_plugin.inside.models"]


class Runner:
    def __init__(self, config: pytest.Config, environment: dict[str, str]) -> None:
        self._config, self._environment = config, environment
        self._resources = ExitStack()
        self._launches: dict[int, Launch] = {}
        """By the number of GPUs, which is fixed when torch is imported."""
        self._configuration = Configuration()
        config.add_cleanup(self._resources.close)

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, is_marked: bool) -> None:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        # pytest-timeout, for one, raises in here.
        run = pytest.CallInfo.from_call(lambda: self._reports_or_skip(item, is_marked), "setup", KeyboardInterrupt)
        *reports, teardown = reporting.of_obstacle(item, run) if run.excinfo else run.result
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        # An ordinary test before this one has left the fixtures set up that the two have in common.
        following = None if item.session.shouldfail or item.session.shouldstop else nextitem
        rest = pytest.CallInfo.from_call(
            lambda: item.session._setupstate.teardown_exact(following), "teardown", reraise=KeyboardInterrupt
        )
        if rest.excinfo:
            teardown = pytest.TestReport.from_item_and_call(item, rest)
        item.ihook.pytest_runtest_logreport(report=teardown)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _reports_or_skip(self, item: pytest.Item, is_marked: bool) -> list[pytest.TestReport]:
        """Skip marks are for the test's own processes to judge, unless there can be none."""
        try:
            return self._reports(item, is_marked)
        except UserError:
            if skip := evaluate_skip_marks(item):
                raise pytest.skip.Exception(skip.reason, _use_item_location=True) from None
            raise

    def _reports(self, item: pytest.Item, is_marked: bool) -> list[pytest.TestReport]:
        wished = wishes.of_test(item)
        launch = dataclasses.replace(self._launch(wished.gpus), timeout=wished.timeout)
        with tempfile.TemporaryDirectory(dir=self._folder) as answers, self._scratch_folder() as scratch:
            order = exchange.Order(
                test=exchange.identity_of(item),
                arguments=list(map(os.fspath, self._config.invocation_params.args)),
                start_folder=str(self._config.invocation_params.dir),
                import_path=list(map(str, sys.path)),
                ranks=wished.ranks,
                process_group=wished.process_group,
                answers=answers,
                scratch=scratch,
            )
            exchange.save(order, self._folder / "order.json")
            record = supervise(self._command, launch)
            require_torch(record)
            ranks = [Rank(item, files) for files in exchange.files_of(order)]
        judged = verdict.of_run(record, launch, self._configuration, is_marked, wished.checks)
        return reporting.of_run(item, ranks, judged)

    def _launch(self, gpus: int) -> Launch:
        if gpus not in self._launches:
            requirements.require_torch()
            preloaded = [*_ALWAYS_PRELOADED, *requirements.preloaded_modules(self._config)]
            settings = Settings(backend=self._config.getoption("gpulint_backend"), gpus=gpus, preloaded=preloaded)
            launch = Launch(settings, 0, environment=self._environment)
            self._launches[gpus] = self._resources.enter_context(open_template(self._command, launch))
        return self._launches[gpus]

    @contextmanager
    def _scratch_folder(self) -> Iterator[str]:
        """Among pytest's own, which it keeps for a few runs."""
        factory = getattr(self._config, "_tmp_path_factory", None)  # none under `-p no:tmpdir`
        base = factory.getbasetemp() if factory else self._folder
        folder = tempfile.mkdtemp(prefix="gpulint-", dir=base)
        yield folder
        with suppress(OSError):  # the test has used it
            os.rmdir(folder)

    @property
    def _command(self) -> list[str]:
        """The same for every test, since a template serves one command."""
        return [sys.executable, str(_SCRIPT), str(self._folder / "order.json")]

    @cached_property
    def _folder(self) -> Path:
        return Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="gpulint-pytest-")))
