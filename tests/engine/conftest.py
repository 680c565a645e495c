import os

import pytest

from gpulint.engine import Options, Workspace, concluding, ledger
from gpulint.engine.workers import jobs, tasks
from tests.engine import toy
from tests.source.files import write


class Project:
    def __init__(self, root):
        self.root = root
        self.inspected = 0

    def write(self, files):
        write(self.root, files)
        return self

    def check(self, *paths, overlay=None, workspace=None, **options):
        self.inspected = self._done = 0
        return (workspace or Workspace()).check(paths or ["."], Options(progress=self._count, **options), overlay)

    def found(self, *paths, **options):
        return [f"{self.place(each.location)} {each.code}" for each in self.check(*paths, **options).findings]

    def place(self, location):
        cell = f"[{location.cell}]" if location.cell else ""
        return f"{os.path.relpath(location.path, self.root)}{cell}:{location.line}:{location.column}"

    def _count(self, stage, done, total):
        self.inspected += stage == "Checking" and done > self._done
        self._done = done if stage == "Checking" and done < total else 0


@pytest.fixture
def real_project(tmp_path, monkeypatch):
    """An empty repository that is the working directory."""
    root = tmp_path / "my project"
    (root / ".git").mkdir(parents=True)
    monkeypatch.chdir(root)
    return Project(root)


@pytest.fixture
def project(real_project, monkeypatch):
    """The same, checked by the toy rules."""
    monkeypatch.setattr(tasks, "HANDLER", "tests.engine.toy:Jobs")
    monkeypatch.setattr(jobs, "check_module", toy.check_module)
    monkeypatch.setattr(jobs, "matters", toy.matters)
    monkeypatch.setattr(jobs, "shows_sign", toy.shows_sign)
    monkeypatch.setattr(ledger, "Outcome", toy.Outcome)
    monkeypatch.setattr(concluding, "conclude", toy.conclude)
    return real_project


@pytest.fixture
def with_workers(monkeypatch):
    monkeypatch.setattr("gpulint.engine.analysing._BYTES_PER_WORKER", 1)
