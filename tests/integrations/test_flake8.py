import multiprocessing
import sys

import pytest

from tests.cli.harness import BUILD, MASKED, MODEL, SCRIPT, TRAIN, script

FILES = {"build.py": BUILD, "train.py": TRAIN, "pkg/model.py": MODEL, "masked.py": MASKED, "script.py": SCRIPT}


def flake8(project, *arguments, before="pass", stdin=""):
    """`before` runs first in flake8's own process."""
    program = f"{before}\nimport sys, flake8.main.cli\nsys.exit(flake8.main.cli.main())"
    return project.spawn(sys.executable, "-c", program, *arguments, stdin=stdin)


def codes(run):
    assert run.err == ""
    return [line.split()[1] for line in run.out.splitlines()]


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_the_same_errors_and_warnings_as_the_command(project, jobs):
    project.write(FILES)
    run = project.spawn(script("flake8"), jobs, "--select=GPU")
    assert (run.status, codes(run)) == (1, ["GPU301", "GPU101", "GPU201"])
    assert run.out.splitlines() == [
        f"./{finding['path']}:{finding['line']}:{finding['column']}: {finding['code']} {finding['message']}"
        for finding in project.findings()
        if finding["severity"] != "note"
    ]


# Workers that start afresh import this too, so their checks are counted.
COUNTING = """
import multiprocessing, sys, flake8.main.cli
from gpulint.linting import Linter
def counted(*arguments, check=Linter.check):
    with open("checks", "a") as log:
        log.write("x")
    return check(*arguments)
Linter.check = counted
if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    sys.exit(flake8.main.cli.main(sys.argv[2:]))
"""


@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_the_project_is_analysed_once_however_the_workers_start(project, start_method):
    project.write({**FILES, "../counting.py": COUNTING, ".gpulint_cache": "a file, so that there is no cache"})
    run = project.spawn(sys.executable, "../counting.py", start_method, "-j2", "--select=GPU")
    assert (codes(run), project.read("checks")) == (["GPU301", "GPU101", "GPU201"], "x")


def test_it_is_not_analysed_unless_selected(project):
    project.write({**FILES, "../counting.py": COUNTING, "checks": ""})
    run = project.spawn(sys.executable, "../counting.py", "spawn", "-j1", "--select=F821")
    assert (codes(run), project.read("checks")) == (["F821"], "")


def test_on_by_default_and_notes_only_when_named(project):
    project.write(FILES)
    assert codes(flake8(project, "script.py", "train.py")) == ["F401", "GPU201", "F821"]
    assert codes(flake8(project, "--extend-select=GPU109", "script.py")) == ["F401", "GPU109"]


def test_standard_input(project):
    project.write({"build.py": BUILD, "train.py": "pass\n"})
    named = flake8(project, "--select=GPU", "--stdin-display-name=train.py", "-", stdin=TRAIN)
    assert named.out.startswith("train.py:4:10: GPU201")
    assert flake8(project, "--select=GPU", "-", stdin=MODEL).out.startswith("stdin:7:15: GPU101")


def test_a_file_saved_after_the_python_api_was_set_up(project):
    project.write({"model.py": "pass\n"})
    program = f"""
import time, flake8.api.legacy
guide = flake8.api.legacy.get_style_guide()
time.sleep(0.02)  # file times come from a coarser clock
open("model.py", "w").write({MODEL!r})
guide.check_files(["model.py"])
"""
    assert codes(project.spawn(sys.executable, "-c", program)) == ["GPU101"]


def test_noqa_configuration_and_baseline(project):
    project.write({"recorded.py": MODEL})
    project.run("baseline")
    project.write({"noqa.py": MODEL.replace(".cuda()", ".cuda(\n        )  # noqa: GPU101"), "masked.py": MASKED})
    project.write({"own.py": f"# gpulint: ignore-file[GPU101]\n{MODEL}", "gpulint.toml": 'ignore = ["GPU3"]'})
    assert flake8(project, "--select=GPU") == (0, "", "")
    [finding] = flake8(project, "--select=GPU", "--disable-noqa").out.splitlines()
    assert finding.startswith("./noqa.py:7:15: GPU101")


def test_a_fault_of_ours_is_reported_and_flake8_goes_on(project):
    project.write({"script.py": SCRIPT})
    crashed = flake8(project, before="import gpulint.engine as engine; engine.Workspace.check = lambda *_: 1 / 0")
    assert sorted(codes(crashed)) == ["F401", "GPU001"]
    assert "ZeroDivisionError" in crashed.out
    project.write({"gpulint.toml": "selct = []"})
    misconfigured = flake8(project, "script.py", "missing.py")
    assert sorted(codes(misconfigured)) == ["E902", "F401", "GPU001"]
    assert "Did you mean `select`?" in misconfigured.out
