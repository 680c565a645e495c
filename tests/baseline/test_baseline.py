import json

import pytest

from tests.cli.harness import BUILD, FIXED_MODEL, MASKED, MODEL, TRAIN, notebook, script

FILE = "gpulint-baseline.json"
OLD_LINE = "        pad = torch.zeros(3).cuda()\n"


@pytest.fixture
def recorded(project):
    project.write({"model.py": MODEL})
    assert project.run("baseline").out.startswith(f"Recorded 1 finding in {FILE}.")
    return project


def lines(project):
    return [finding["line"] for finding in project.findings()]


def stored(project, name=FILE):
    return [f"{entry['path']} {entry['code']}" for entry in json.loads(project.read(name))["findings"]]


def test_only_new_findings_fail(recorded):
    run = recorded.run("check")
    assert run.status == 0
    assert "The baseline hides 1 older finding" in run.out
    assert recorded.found("--no-baseline") == ["model.py GPU101"]
    recorded.write({"copy.py": MODEL})
    assert recorded.found() == ["copy.py GPU101"]
    assert recorded.run("check").status == 1


def test_recording_again_after_lines_moved_changes_nothing(recorded):
    before = recorded.read(FILE)
    recorded.write({"model.py": f'"""Moved."""\n\n\n{MODEL}'})
    assert lines(recorded) == []
    recorded.run("baseline")
    assert recorded.read(FILE) == before


def test_it_survives_a_formatter(project):
    ugly = MODEL.replace("torch.zeros(3).cuda()", "torch.full( (3,),1. ,).to('cuda');y=1").replace("    ", "\t")
    project.write({"model.py": ugly})
    project.run("baseline")
    assert stored(project) == ["model.py GPU101"]
    assert project.spawn(script("ruff"), "format", "--isolated", "--line-length=30", "model.py").status == 0
    assert project.read("model.py").count("\n") > ugly.count("\n") + 2
    assert lines(project) == []


def test_it_survives_a_renamed_class_and_other_line_ends(recorded):
    recorded.write({"model.py": MODEL.replace("Net", "Network").replace("\n", "\r\n")})
    assert lines(recorded) == []


def test_of_two_look_alikes_the_new_one_is_reported(recorded):
    recorded.write({"model.py": MODEL.replace(OLD_LINE, "        x = x + torch.zeros(3).cuda()\n" + OLD_LINE)})
    assert lines(recorded) == [7]
    recorded.write({"model.py": MODEL.replace("Net", "Other") + MODEL})
    assert lines(recorded) == [7]


def test_a_repaired_finding_does_not_excuse_one_elsewhere(recorded):
    recorded.write({"model.py": FIXED_MODEL + MODEL.replace("Net", "Other")})
    assert lines(recorded) == [15]


def test_notebook_cells_may_move_and_unreadable_files_be_recorded(project):
    project.write({"n.ipynb": notebook(MODEL), "old.py": "print 'torch'\n"})
    project.run("baseline")
    assert stored(project) == ["n.ipynb GPU101", "old.py GPU001"]
    project.write({"n.ipynb": notebook("%matplotlib inline", MODEL), "old.py": "\n\nprint 'torch'\n"})
    assert project.found() == []


def test_a_file_that_breaks_keeps_its_entries_and_still_fails(recorded):
    before = recorded.read(FILE)
    recorded.write({"model.py": f"{MODEL}def (\n"})
    run = recorded.run("baseline")
    assert (run.status, recorded.read(FILE)) == (0, before)
    assert run.err.startswith("warning: model.py cannot be checked, so its entries are kept.")
    assert recorded.found() == ["model.py GPU001"]
    recorded.write({"model.py": MODEL})
    assert recorded.found() == []


@pytest.mark.parametrize(("comment", "flags"), [("# gpulint: ignore-file[GPU001]", []), ("", ["--ignore=GPU001"])])
def test_it_keeps_them_when_the_breakage_is_hidden(recorded, comment, flags):
    recorded.write({"model.py": f"{comment}\n{MODEL}def (\n"})
    assert "model.py cannot be checked" in recorded.run("baseline", *flags).err
    assert stored(recorded) == ["model.py GPU101"]


def test_a_file_that_was_never_readable_is_recorded_until_it_is_ported(recorded):
    recorded.write({"old.py": "print 'torch'\n"})
    for _ in range(2):
        assert recorded.run("baseline").err == ""
        assert stored(recorded) == ["model.py GPU101", "old.py GPU001"]
    recorded.write({"old.py": MODEL})
    recorded.run("baseline")
    assert stored(recorded) == ["model.py GPU101", "old.py GPU101"]


@pytest.mark.parametrize("paths", [[], ["train.py"]])
def test_a_broken_file_keeps_the_entries_that_it_may_cause_elsewhere(project, paths):
    project.write({"build.py": BUILD, "train.py": TRAIN})
    project.run("baseline")
    before = project.read(FILE)
    project.write({"build.py": f"{BUILD}def (\n"})
    for _ in range(2):
        run = project.run("baseline", *paths)
        assert (run.status, project.read(FILE)) == (0, before)
        assert "build.py cannot be checked and may hide 1 recorded finding" in run.err
    assert project.found() == ["build.py GPU001"]
    project.write({"build.py": BUILD})
    assert project.found() == []


def test_also_those_in_an_f_string(project):
    project.write({"build.py": BUILD, "train.py": TRAIN.replace("net.module(images)", 'f"{net.module(images[0])}"')})
    project.run("baseline")
    project.write({"build.py": "def (\n"})
    project.run("baseline")
    assert stored(project) == ["train.py GPU201"]


def test_meanwhile_new_findings_are_recorded_and_rewritten_code_is_dropped(recorded):
    recorded.write({"build.py": BUILD, "train.py": TRAIN})
    recorded.run("baseline")
    recorded.write({"build.py": "def (\n", "model.py": FIXED_MODEL, "train.py": TRAIN + MODEL})
    recorded.run("baseline")
    assert stored(recorded) == ["train.py GPU101", "train.py GPU201"]


def test_a_file_that_is_recorded_as_unreadable_keeps_nothing(project):
    project.write({"build.py": BUILD, "train.py": TRAIN})
    project.run("baseline")
    project.write({"old.py": "print 'torch'\n", "build.py": "def build(): ...\n"})
    project.run("baseline", "old.py")
    assert project.run("baseline").err == ""
    assert stored(project) == ["old.py GPU001"]


def test_it_lies_at_the_root_and_holds_from_any_folder(project, monkeypatch):
    project.write({"src/é m.py": MODEL})
    monkeypatch.chdir("src")
    project.run("baseline")
    assert stored(project) == ["src/é m.py GPU101"]
    assert project.found() == []
    monkeypatch.chdir(project.root.parent)
    assert project.found("project/src/é m.py") == []


def test_recording_a_part_keeps_the_rest_and_drops_what_is_gone(project):
    project.write({"a.py": MODEL, "b.py": MODEL, "c.py": MODEL, "d.py": MASKED})
    project.run("baseline")
    project.write({"a.py": FIXED_MODEL})
    (project.root / "c.py").unlink()
    project.run("baseline", "a.py", "d.py", "--select", "GPU1")
    assert stored(project) == ["b.py GPU101", "d.py GPU301"]


def test_another_place_may_be_named(project):
    project.write({"model.py": MODEL, "ci/keep": ""})
    assert "ci/known.json does not exist" in project.run("check", "--baseline", "ci/known.json").err
    project.run("baseline", "--baseline", "ci/known.json")
    assert stored(project, "ci/known.json") == ["../model.py GPU101"]
    project.write({"gpulint.toml": 'baseline = "ci/known.json"'})
    assert project.found() == []


def test_fix_leaves_recorded_findings_until_asked(recorded):
    recorded.write({"new.py": MODEL})
    assert recorded.run("fix").status == 0
    assert (recorded.read("model.py"), recorded.read("new.py")) == (MODEL, FIXED_MODEL)
    recorded.run("fix", "--no-baseline")
    assert recorded.read("model.py") == FIXED_MODEL


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"version": 2, "findings": {}}', "format version 2, which needs a newer gpulint"),
        ('{"version": 1,\n<<<<<<< HEAD\n', "it holds a merge conflict"),
        ('{"version": 1, "findings": [{"path": "a.py"}]}', "missing required field `code`"),
        ("[]", 'it lacks "version": 1'),
        ("", "not a valid baseline"),
    ],
)
def test_a_bad_baseline_is_an_error_and_is_not_overwritten(project, content, message):
    project.write({"model.py": MODEL, FILE: content})
    for command in ("check", "baseline"):
        run = project.run(command)
        assert run.status == 2
        assert message in run.err
    assert project.read(FILE) == content
