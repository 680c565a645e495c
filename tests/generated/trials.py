"""Fixes programs, and has them run before and after."""

import difflib
import json
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from gpulint import engine
from gpulint.fixing import Planner
from gpulint.linting import Linter
from tests.generated.programs import Program

RUNNER = Path(__file__).with_name("runner.py")


@dataclass
class Trial:
    program: Program
    fixed: dict[str, str]
    """Every file, as the fix leaves it."""
    codes: set[str] = field(default_factory=set)
    fault: str | None = None
    """How the program failed before the fix, which is the generator's mistake."""
    difference: str | None = None

    @property
    def is_changed(self):
        return self.fixed != self.program.files

    def diff(self):
        lines = []
        for name, text in self.fixed.items():
            old = self.program.files.get(name, "").splitlines()
            lines += difflib.unified_diff(old, text.splitlines(), f"before/{name}", f"after/{name}", lineterm="", n=2)
        return lines

    def save(self, folder):
        return _write(folder / "before", self.program.files), _write(folder / "after", self.fixed)


def fix(program):
    """Plans the safe fixes, as `gpulint fix` does."""
    with TemporaryDirectory() as scratch:
        folder = _write(Path(scratch).resolve(), program.files | {"pyproject.toml": ""})
        plan = Planner(Linter(options=engine.Options(cache=False, jobs=1)), [folder]).plan()
    changes = {Path(path).name: data.decode() for path, data in plan.overlay.items()}
    return Trial(program, program.files | changes, {fix.origin.code for fix in plan.fixes})


def run(trials):
    """Gives each trial its fault or difference. They share one process, since importing torch takes seconds."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        jobs = []
        for index, trial in enumerate(trials):
            before, after = trial.save(folder / str(index))
            after = after if trial.is_changed else None
            jobs.append({"before": before, "after": after, "command_lines": trial.program.command_lines})
        asked, answered = folder / "jobs.json", folder / "verdicts.json"
        asked.write_text(json.dumps(jobs))
        verify = [sys.executable, "-m", "gpulint", "verify", "--timeout", str(120 + len(jobs)), "--"]
        done = subprocess.run([*verify, sys.executable, RUNNER, asked, answered], capture_output=True, text=True)
        if not answered.exists():  # the exit status says little: verify objects to every `net.module(x)`
            raise RuntimeError(f"The runner did not finish.\n{done.stdout}{done.stderr}")
        for trial, verdict in zip(trials, json.loads(answered.read_text()), strict=True):
            trial.fault, trial.difference = verdict.get("fault"), verdict.get("difference")


def _write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return str(folder)
