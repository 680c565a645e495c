"""The flake8 plugin. flake8 asks file by file, so the answers come from one check made before it starts its workers."""

import argparse
import ast
import io
import os
import sys
import time
import tokenize
from collections.abc import Iterator, Sequence
from typing import ClassVar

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
        cls._run = _Run(options) if _is_enabled(options) else None

    def run(self) -> Iterator[tuple[int, int, str, type]]:
        if self._run is not None:
            for line, column, text in self._run.problems(self._filename, self._lines):
                yield line, column, text, type(self)


class _Run:
    """Whatever goes wrong in here becomes a GPU001, and flake8's other checks go on."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        named = [*(options.select or ()), *(options.extend_select or ())]
        # A bare `GPU` only turns the plugin on.
        self._note_selectors = tuple(code for code in named if code.startswith(_PREFIX) and code != _PREFIX)
        given = options.filenames or ["."]
        self._stdin_name = options.stdin_display_name if "-" in given else None
        paths = [path for path in given if path != "-" and os.path.exists(path)]  # flake8 reports the missing ones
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
            if filename == self._stdin_name:
                return self._check([path], {path: _encode(lines)}).get(path, [])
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
        linter = Linter(options=Options(honour_noqa=not self._options.disable_noqa, jobs=self._jobs()))
        report = linter.check(paths, overlay)
        for warning in report.warnings:
            print(f"gpulint: warning: {printable(warning)}", file=sys.stderr)
        problems: dict[str, list[Problem]] = {}
        for finding in report.findings:
            at = finding.location
            fails = finding.severity is not Severity.NOTE or linter.configuration.of_file(at.path).fails_on(
                Severity.NOTE
            )
            if fails or finding.code.startswith(self._note_selectors):
                text = f"{finding.code} {printable(finding.message)}"
                problems.setdefault(at.path, []).append((at.line, at.column - 1, text))
        return problems

    def _jobs(self) -> int | None:
        jobs = self._options.jobs
        return None if jobs.is_auto else max(1, int(jobs.n_jobs))


def _is_enabled(options: argparse.Namespace) -> bool:
    """False where flake8 would drop all that we find, so that such a run pays nothing for the plugin."""
    if options.bug_report:
        return False
    named = [*(options.select or ()), *(options.extend_select or ())]
    if any(code.startswith(_PREFIX) or _PREFIX.startswith(code) for code in named):
        return True
    ignored = [*(options.ignore or ()), *(options.extend_ignore or ())]
    return options.select is None and _PREFIX not in ignored


def _encode(lines: Sequence[str]) -> bytes:
    """flake8 has decoded standard input, but a coding comment still speaks of the bytes."""
    text = "".join(lines)
    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    return text.encode(encoding)


def _failure(error: Exception) -> Problem:
    from gpulint.errors import UserError
    from gpulint.report.text import printable

    cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return 1, 0, f"GPU001 gpulint could not check this file: {printable(cause)}"
