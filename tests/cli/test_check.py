import json
import shlex
import sys

import pytest

from tests.cli.harness import BUILD, FIXED_MODEL, MASKED, MODEL, SCRIPT, TRAIN, notebook

EVERYTHING = {"build.py": BUILD, "train.py": TRAIN, "model.py": MODEL, "masked.py": MASKED, "script.py": SCRIPT}


def test_the_full_format_shows_code_cause_fix_and_what_to_run(project):
    project.write(EVERYTHING)
    run = project.run("check")
    assert (run.status, run.err) == (1, "")
    for line in (
        " --> train.py:4:10 (wrapper-bypass)",
        "4 | output = net.module(images)",
        "5 |     return nn.DataParallel(nn.Linear(3, 3))",
        "4 + output = net(images)",
        "7 +         pad = torch.zeros(3).to(x.device)",
        "Found 2 errors, 1 warning and 1 note in 4 of 5 files.",
    ):
        assert line in run.out.splitlines()
    assert "applies 3 safe fixes" in run.out
    assert "gpulint fix --unsafe-fixes --diff" in run.out
    assert "\x1b" not in run.out


def test_concise(project):
    project.write({"model.py": MODEL})
    finding, total, *_ = project.run("check", "--output-format", "concise").out.splitlines()
    assert finding.startswith("model.py:7:15: GPU101 `")
    assert total == "Found 1 warning in 1 file."


def test_a_file_named_alone_keeps_findings_that_need_others(project):
    project.write(EVERYTHING)
    [finding] = project.findings("train.py")
    assert finding in project.findings()
    assert finding["code"] == "GPU201"
    assert "build.py" in [related["path"] for related in finding["related"]]


@pytest.mark.parametrize(
    ("source", "flags", "status"), [(FIXED_MODEL, [], 0), (SCRIPT, [], 0), (MODEL, [], 1), (MODEL, ["--exit-zero"], 0)]
)
def test_exit_status(project, source, flags, status):
    project.write({"a.py": source})
    assert project.run("check", *flags).status == status


def test_exit_zero_does_not_hide_misuse(project):
    assert project.run("check", "--exit-zero", "missing.py").status == 2


def test_nothing_to_check_is_said(project):
    run = project.run("check", "--output-format", "json")
    assert (run.status, json.loads(run.out)) == (0, {"version": 1, "findings": []})
    assert "nothing was checked" in run.err


def test_flags_may_stand_between_paths_and_paths_may_start_with_a_dash(project):
    project.write({"a.py": MODEL, "b.py": MODEL, "-c.py": MODEL, "d.py": MODEL})
    assert project.found("a.py", "--select", "GPU1", "b.py", "--", "-c.py") == [
        "-c.py GPU101",
        "a.py GPU101",
        "b.py GPU101",
    ]


def test_statistics(project):
    project.write({"a.py": MODEL, "b.py": MODEL, "script.py": SCRIPT})
    run = project.run("check", "--statistics")
    assert run.status == 1
    assert run.out.splitlines()[:2] == ["2  GPU101  hardcoded-cuda  2 fixable", "1  GPU109  script-cuda"]
    rows = json.loads(project.run("check", "--statistics", "--output-format", "json").out)["statistics"]
    assert rows[0] == {"code": "GPU101", "name": "hardcoded-cuda", "count": 2, "fixable": 2}


def test_standard_input_stands_in_for_its_file(project):
    project.write({"build.py": BUILD, "train.py": "pass\n"})
    run = project.run("check", "--stdin-filename", "train.py", "-", stdin=TRAIN.encode())
    assert run.status == 1
    assert "4 | output = net.module(images)" in run.out
    assert project.found() == []


@pytest.mark.parametrize(
    ("flags", "source", "start"),
    [
        (["-"], MODEL, "-:7:15: GPU101"),
        (["--stdin-filename", "new/n.ipynb"], notebook("!ls", MODEL), "new/n.ipynb:cell 2:7:15: GPU101"),
        (["--stdin-filename", "old/a.py", "--exclude", "old"], MODEL, "No findings"),
    ],
)
def test_standard_input(project, flags, source, start):
    assert project.run("check", "--output-format", "concise", *flags, stdin=source.encode()).out.startswith(start)


def test_ci_formats(project):
    project.write(EVERYTHING)
    annotations = project.run("check", "--output-format", "github")
    assert [line.split()[0] for line in annotations.out.splitlines()] == ["::error", "::warning", "::notice", "::error"]
    sarif = project.run("check", "--output-format", "sarif")
    results = json.loads(sarif.out)["runs"][0]["results"]
    assert [result["ruleId"] for result in results] == ["GPU301", "GPU101", "GPU109", "GPU201"]
    assert annotations.status == sarif.status == 1


def test_no_file_of_the_project_is_imported_in_place_of_the_library(project):
    project.write(dict.fromkeys(["argparse.py", "token.py", "msgspec.py", "libcst.py"], "open('ran', 'w')\n"))
    assert project.gpulint("check").status == 0
    assert not (project.root / "ran").exists()


def test_a_cached_check_loads_nothing_heavy(project):
    project.write({"model.py": MODEL})
    project.run("check")
    run = project.spawn(sys.executable, "-X", "importtime", "-m", "gpulint", "check", "model.py")
    imported = {line.split()[-1] for line in run.err.splitlines()}
    assert "GPU101" in run.out
    assert "gpulint.report.full" in imported
    assert not imported & {"libcst", "torch", "gpulint.fixing", "gpulint.verify", "gpulint.report.sarif"}


def test_the_suggested_fix_touches_only_what_was_shown(project):
    project.write({"-new/model.py": MODEL, "-new/old one.py": MODEL, "-new/masked.py": MASKED, "other.py": MODEL})
    project.run("baseline")
    run = project.run("check", "--select", "GPU1,GPU2", "--exclude", "old one.py", "--no-baseline", "--", "-new")
    [command] = [line.partition("  applies")[0] for line in run.out.splitlines() if "applies 1 safe fix" in line]
    assert "Fixed 1 finding in 1 file:\n  - -new/model.py" in project.run(*shlex.split(command)[1:]).out


def test_a_notebook_may_assign_a_command_to_any_target(project):
    project.write({"n.ipynb": notebook('d = {}\nd["a"] = !ls\nx: list = !ls\nd["b"], y = %sx ls', MODEL)})
    assert project.found() == ["n.ipynb GPU101"]
