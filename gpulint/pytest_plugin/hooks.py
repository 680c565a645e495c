"""The entry point. Every pytest run loads this file, so the rest is imported only when a test asks for it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import pytest

_RUNNER = "gpulint-runner"
_ENVIRONMENT = "_gpulint_environment"
_MARKER = (
    "gpulint(gpus=2, ranks=None, process_group=True, timeout=300, checks=True): run the test under gpulint verify, "
    "in one process that sees `gpus` GPUs, or in one for each of `ranks` ranks"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gpulint", "multi-GPU tests on real or logical GPUs").addoption
    add("--gpulint", action="store_true", help="collect and run every test with several GPUs, not only marked ones")
    add("--gpulint-gpus", type=int, default=2, metavar="N", help="how many GPUs a test sees (default: 2)")
    add("--gpulint-timeout", type=float, default=300, metavar="SECONDS", help="limit for each test (default: 300)")
    add(
        "--gpulint-backend",
        choices=("auto", "multi-gpu", "one-gpu", "cpu"),
        default="auto",
        help="default: auto, the best that is here",
    )
    parser.addini("gpulint_preload", "modules to import once, instead of once for each test", type="args")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.gpulint:
        _require_pytest_7()
        from gpulint.pytest_plugin import collecting

        collecting.show_gpus(early_config.known_args_namespace)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    # Before tests and their fixtures change it. pytest 6, which loads this file too, has no stash.
    vars(config)[_ENVIRONMENT] = dict(os.environ)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    config = item.config
    is_marked = bool(item.get_closest_marker("gpulint")) or "gpulint_verify" in getattr(item, "fixturenames", ())
    if not (is_marked or config.getoption("gpulint")) or _is_inside(config):
        return None
    if not config.pluginmanager.has_plugin(_RUNNER):
        _require_pytest_7()
        from gpulint.pytest_plugin.running import Runner

        config.pluginmanager.register(Runner(config, vars(config)[_ENVIRONMENT]), _RUNNER)
    runner: Any = config.pluginmanager.get_plugin(_RUNNER)
    runner.run(item, nextitem, is_marked)
    return True


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Under xdist, the reports are all that this process learns about the tests."""
    reports = [each for group in terminalreporter.stats.values() for each in group if hasattr(each, "gpulint")]
    if reports:
        from gpulint.pytest_plugin import summary

        terminalreporter.write_line(summary.of_tests(reports))


@pytest.fixture(scope="session")
def gpulint_rank(pytestconfig: pytest.Config) -> int:
    """This process's rank, in a test that is marked `gpulint(ranks=N)`."""
    return int(pytestconfig.getoption("gpulint_rank", None) or 0)


@pytest.fixture
def gpulint_verify(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`gpulint_verify(model, *inputs)` asserts that a model runs alike on cuda:0, on cuda:1 and under DataParallel."""
    if not _is_inside(request.config):
        pytest.fail("gpulint: name `gpulint_verify` as an argument, or mark the test with `gpulint`", pytrace=False)
    if request.config.getoption("gpulint_rank") is not None:
        pytest.fail("gpulint: `gpulint_verify` uses several GPUs in one process, so it is not for ranks", pytrace=False)
    from gpulint.pytest_plugin.inside import models

    return models.assert_passes


def _require_pytest_7() -> None:
    if not hasattr(pytest, "version_tuple"):
        raise pytest.UsageError(f"gpulint: the plugin needs pytest 7 or newer, and this is {pytest.__version__}")


def _is_inside(config: pytest.Config) -> bool:
    """Whether this is the pytest that runs one test."""
    return bool(config.getoption("gpulint_inside", False))
