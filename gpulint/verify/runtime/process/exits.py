"""Notices how a process ends: by an exception that nothing handled, by an exit status, or well."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any

from gpulint.verify.runtime.events import StepsDone, emit, finding, report_failure
from gpulint.verify.runtime.patching import Function, after_import, around
from gpulint.verify.runtime.sites import current_test, user_site

before_exit: list[Callable[[], None]] = []


def install() -> None:
    atexit.register(finish)
    os.register_at_fork(after_in_child=lambda: emit("process"))
    after_import("multiprocessing.process", _watch_workers)
    after_import("_pytest.runner", _watch_tests)
    after_import("argparse", _watch_arguments)

    @around(sys, "excepthook")
    def on_uncaught(original: Function, kind: type, error: BaseException, trace: TracebackType | None) -> None:
        report_exception(error)
        original(kind, error, trace)

    @around(threading, "excepthook")
    def on_uncaught_in_thread(original: Function, details: Any) -> None:
        report_exception(details.exc_value)
        original(details)

    @around(sys, "exit")
    def on_exit(original: Function, status: object = None) -> None:
        if status not in (None, 0):
            # Hydra and others print the exception themselves and exit from the handler.
            report_exception(sys.exc_info()[1], fatal=False)
        original(status)


def finish() -> None:
    for callback in before_exit:
        callback()
    emit("exit")


def report_exception(error: BaseException | None, fatal: bool = True) -> None:
    """`fatal=False` is for an exit that may yet be caught: it counts only if the command then fails."""
    if isinstance(error, SystemExit | KeyboardInterrupt) and fatal:
        return
    if error is None or isinstance(error, SystemExit):
        emit("giving-up")
        return
    from gpulint.verify.runtime.failures.crashes import describe

    emit("crash" if fatal else "giving-up", crash=describe(error), test=current_test())


def _watch_workers(process: Any) -> None:
    @around(process.BaseProcess, "_bootstrap")
    def bootstrap(original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        @around(worker, "run")
        def run(run_worker: Function) -> None:
            try:
                run_worker()
            except SystemExit:
                raise
            except BaseException as error:
                report_exception(error)
                raise
            finally:
                finish()  # a forked worker skips atexit

        return original(worker, *args, **kwargs)


def _watch_tests(runner: Any) -> None:
    @around(runner, "check_interactive_exception")
    def is_test_failure(original: Function, call: Any, report: Any) -> Any:
        if call.excinfo and isinstance(call.excinfo.value, StepsDone):
            sys.modules["pytest"].exit("stopped by gpulint verify --steps", returncode=0)
        failed = original(call, report)
        if failed:
            report_exception(call.excinfo.value)
        return failed


def _watch_arguments(argparse: Any) -> None:
    @around(argparse.ArgumentParser, "error")
    def reject(original: Function, parser: object, message: str) -> None:
        if message.startswith("unrecognized arguments") and "--local-rank" in message:
            help = 'Read the rank from the environment: `int(os.environ["LOCAL_RANK"])`.'
            report_failure(finding("GPU405", "the launcher passes `--local-rank`, which is refused", help, user_site()))
        original(parser, message)
