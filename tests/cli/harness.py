"""A scratch project in which to run gpulint as a user would, and programs with known findings."""

import io
import json
import os
import subprocess
import sys
import sysconfig
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

import gpulint.rules.running
import gpulint.syntax.reader  # noqa: F401  (imported once here instead of in every worker)
from gpulint.cli import main

CHECKOUT = Path(__file__).parents[2]

# GPU101, a warning, at 7:15.
MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def forward(self, x):
        pad = torch.zeros(3).cuda()
        return x + pad
"""
FIXED_MODEL = MODEL.replace(".cuda()", ".to(x.device)")

# GPU201, an error, at train.py:4:10 with its cause in build.py.
BUILD = """\
from torch import nn


def build():
    return nn.DataParallel(nn.Linear(3, 3))
"""
TRAIN = """\
from build import build

net = build()
output = net.module(images)
"""
FIXED_TRAIN = TRAIN.replace("net.module(", "net(")

# GPU301, an error, on line 6.
MASKED = """\
import os

from torch import nn

os.environ["CUDA_VISIBLE_DEVICES"] = "7,8"
net = nn.DataParallel(nn.Linear(3, 3), device_ids=[7, 8])
"""

# GPU109, a note with an unsafe fix, on line 4.
SCRIPT = """\
import torch
from torch import nn

net = nn.Linear(3, 3).cuda()
"""


def notebook(*cells):
    cells = [
        {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": [], "source": cell.splitlines(True)}
        for cell in cells
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1) + "\n"


def script(name):
    """An installed command of the environment that runs the tests."""
    return os.path.join(sysconfig.get_path("scripts"), name)


class Run(NamedTuple):
    status: int
    out: str
    err: str


class Project:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def run(self, *arguments, stdin=b""):
        """In this process, which is several times quicker than `spawn`."""
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="") for _ in range(2))
        with redirect_stdout(out), redirect_stderr(err), patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))):
            try:
                status = main(arguments)
            except SystemExit as stop:
                status = stop.code
        out.flush()
        return Run(status, *(stream.buffer.getvalue().decode(errors="surrogateescape") for stream in (out, err)))

    def spawn(self, *command, stdin="", **environment):
        done = subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", env=os.environ | environment, timeout=120
        )
        return Run(done.returncode, done.stdout, done.stderr)

    def gpulint(self, *arguments, **options):
        return self.spawn(sys.executable, "-m", "gpulint", *arguments, **options)

    def findings(self, *arguments):
        run = self.run("check", "--output-format", "json", *arguments)
        assert run.status in (0, 1), run.err
        return json.loads(run.out)["findings"]

    def found(self, *arguments):
        """Such as `["model.py GPU101"]`."""
        return [f"{finding['path']} {finding['code']}" for finding in self.findings(*arguments)]

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        run = self.spawn("git", *identity, *arguments)
        assert run.status == 0, run.err


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    monkeypatch.chdir(root)
    for name in ("FORCE_COLOR", "NO_COLOR", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    return Project(root)
