"""Every release must keep opening what earlier ones stored. Add folders to fixtures/formats; never edit one."""

import json
import shutil

from tests.cli.harness import CHECKOUT

FORMATS = CHECKOUT / "fixtures" / "formats"
LEFT_IN_0_1 = [
    ("comments.py", 16, "GPU101"),
    ("old/model.py", 7, "GPU101"),
    ("train.py", 6, "GPU201"),
    ("train.py", 8, "GPU401"),
]


def places(project):
    return [(finding["path"], finding["line"], finding["code"]) for finding in project.findings()]


def test_configuration_baseline_and_comments_of_0_1(project):
    shutil.copytree(FORMATS / "0.1", project.root, dirs_exist_ok=True)
    assert places(project) == LEFT_IN_0_1


def test_the_same_configuration_in_pyproject(project):
    shutil.copytree(FORMATS / "0.1", project.root, dirs_exist_ok=True)
    keys = project.read("gpulint.toml").replace("[per-file-ignores]", "[tool.gpulint.per-file-ignores]")
    (project.root / "gpulint.toml").unlink()
    project.write({"pyproject.toml": f"[tool.gpulint]\n{keys}"})
    assert places(project) == LEFT_IN_0_1


def test_configuration_baseline_and_comments_of_0_2(project):
    shutil.copytree(FORMATS / "0.2", project.root, dirs_exist_ok=True)
    assert places(project) == [("model.py", 9, "GPU101")]
    assert project.found("--no-baseline") == ["explore.ipynb GPU101", "legacy.py GPU001", *["model.py GPU101"] * 2]


def test_a_program_that_0_2_converted_is_left_as_it_is(project):
    shutil.copytree(FORMATS / "0.2", project.root, dirs_exist_ok=True)
    run = project.run("migrate", "converted/main.py", "--output-format", "json")
    assert (run.status, json.loads(run.out)["status"]) == (0, "unchanged")
