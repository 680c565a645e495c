"""The flake8 plugin. flake8 asks file by file, so the answers come from one check made before it starts its workers."""

import argparse
import ast
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from gpulint import __version__

_PREFIX = "GPU"
Problem = tuple[int, int, str]
"""The line, the column from 0, and the code with its message."""


class Plugin:
    name = "gpulint"
    version = __version__
    _run: ClassVar["_Run | None"] = None

    def __init__(self, tree: ast.AST, filename: str, lines: Sequence[str]) -> None:
        """flake8 passes arguments by name, and asking for `tree` is what makes it call once for each file."""
        self._filename = filename
        self._lines = lines

    @classmethod
    def parse_options(cls, options: argparse.Namespace) -> None:
        cls._run = _run_for(_Request.of(options)) if _is_enabled(options) else None

    def run(self) -> Iterator[tuple[int, int, str, type]]:
        if self._run is not None:
            for line, column, text in self._run.problems(self._filename, self._lines):
                yield line, column, text, type(self)


class _Request(NamedTuple):
    """All that a run depends on. flake8's options also hold other plugins' objects, which may not pickle."""

    folder: str
    paths: tuple[str, ...]
    stdin_name: str | None
    note_selectors: tuple[str, ...]
    honour_noqa: bool
    jobs: int | None

    @classmethod
    def of(cls, options: argparse.Namespace) -> "_Request":
        named = [*(options.select or ()), *(options.extend_select or ())]
        given = options.filenames or ["."]
        return cls(
            os.getcwd(),
            tuple(path for path in given if path != "-" and os.path.exists(path)),  # flake8 reports the missing ones
            options.stdin_display_name if "-" in given else None,
            # A bare `GPU` only turns the plugin on.
            tuple(code for code in named if code.startswith(_PREFIX) and code != _PREFIX),
            not options.disable_noqa,
            None if options.jobs.is_auto else max(1, int(options.jobs.n_jobs)),
        )


def _run_for(request: _Request) -> "_Run":
    """A worker that is not forked reads the options again, and takes over the run that its parent made for them."""
    # multiprocessing hands this dict to each child under every start method, with no file and no environment.
    inherited = vars(multiprocessing.current_process())["_config"]
    run: _Run | None = inherited.get(__name__)
    if run is None or run.maker == os.getpid() or run.request != request:
        run = inherited[__name__] = _Run(request)
    return run


class _Run:
    """Whatever goes wrong in here becomes a GPU001, and flake8's other checks go on."""

    def __init__(self, request: _Request) -> None:
        self.request = request
        self.maker = os.getpid()
        paths = request.paths
        self._covered = tuple(os.path.join(os.path.abspath(path), "") for path in paths)
        self._started = time.time()
        self._problems: dict[str, list[Problem]] = {}
        self._failure: Problem | None = None
        try:
            self._problems = self._check(paths, {}) if paths else {}
        except Exception as error:
            self._failure = _failure(error)

    def problems(self, filename: str, lines: Sequence[str]) -> list[Problem]:
        path = os.path.abspath(filename)
        try:
            if filename == self.request.stdin_name:
                from gpulint.source.decoding import encode

                return self._check([path], {path: encode("".join(lines))}).get(path, [])
            # Through flake8's Python API, a file can be named or saved after the options were read.
            if not os.path.join(path, "").startswith(self._covered) or os.path.getctime(path) > self._started:
                return self._check([path], {}).get(path, [])
        except Exception as error:
            return [_failure(error)]
        return [self._failure] if self._failure else self._problems.get(path, [])

    def _check(self, paths: Sequence[str], overlay: dict[str, bytes]) -> dict[str, list[Problem]]:
        from gpulint.diagnostics import Severity
        from gpulint.engine import Options
        from gpulint.linting import Linter
        from gpulint.report.text import printable

        # We read `noqa` too, because the command takes it on any line of the statement and flake8 on one alone.
        linter = Linter(options=Options(honour_noqa=self.request.honour_noqa, jobs=self.request.jobs))
        report = linter.check(paths, overlay)
        for warning in report.warnings:
            print(f"gpulint: warning: {printable(warning)}", file=sys.stderr)
        problems: dict[str, list[Problem]] = {}
        for finding in report.findings:
            at = finding.location
            fails = finding.severity is not Severity.NOTE or linter.configuration.of_file(at.path).fails_on(
                Severity.NOTE
            )
            if fails or finding.code.startswith(self.request.note_selectors):
                text = f"{finding.code} {printable(finding.message)}"
                problems.setdefault(at.path, []).append((at.line, at.column - 1, text))
        return problems


def _is_enabled(options: argparse.Namespace) -> bool:
    """False where flake8 would drop all that we find, so that such a run pays nothing for the plugin."""
    if options.bug_report:
        return False
    named = [*(options.select or ()), *(options.extend_select or ())]
    if any(code.startswith(_PREFIX) or _PREFIX.startswith(code) for code in named):
        return True
    ignored = [*(options.ignore or ()), *(options.extend_ignore or ())]
    return options.select is None and _PREFIX not in ignored


def _failure(error: Exception) -> Problem:
    from gpulint.errors import UserError
    from gpulint.report.text import printable

    cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return 1, 0, f"GPU001 gpulint could not check this file: {printable(cause)}"
