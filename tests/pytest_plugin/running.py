"""Runs pytest with the plugin in a scratch project, and reads its JUnit file."""

import os
import subprocess
import sys
from typing import NamedTuple
from xml.etree import ElementTree

from tests.cli.harness import CHECKOUT

PYTEST = [sys.executable, "-m", "pytest"]
PLUGIN = ["-p", "gpulint.pytest_plugin.hooks"]


class Case(NamedTuple):
    outcome: str
    message: str
    text: str


def copy_fixtures(project, *names):
    project.write({f"test_{name}": (CHECKOUT / "fixtures" / "pytest_plugin" / name).read_bytes() for name in names})


def run_pytest(project, *arguments, **environment):
    """The run, and its cases by `FILE.NAME` without their `test_`."""
    command = [*PYTEST, "--junitxml=report.xml", f"--basetemp={project.root.parent / 'base'}", *arguments]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | environment, timeout=900)
    assert (project.root / "report.xml").exists(), run.stdout + run.stderr
    cases = {}
    for case in ElementTree.parse(project.root / "report.xml").iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}".replace("test_", "")
        cases[name] = Case("passed", "", "")
        for part in case:
            if part.tag in ("failure", "error", "skipped"):
                outcome = "xfailed" if part.get("type") == "pytest.xfail" else part.tag
                cases[name] = Case(outcome, part.get("message"), part.text or "")
    return run, cases


def outcomes(cases):
    return {name: case.outcome for name, case in cases.items()}
