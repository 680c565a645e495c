"""Code hosts look a path up from the repository's root, wherever the command ran."""

import json
import re

import pytest

from tests.cli.harness import BUILD, MODEL, TRAIN


def paths(project, *arguments):
    """The file of the one finding, as SARIF and then the annotation give it."""
    [run] = json.loads(project.run("check", "--output-format=sarif", *arguments).out)["runs"]
    [result] = run["results"]
    annotation = project.run("check", "--output-format=github", *arguments).out
    return result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], re.findall("file=(.*?),", annotation)[
        0
    ]


def test_causes_and_fixes_count_from_the_root_too(project, monkeypatch):
    project.write({"app/train.py": TRAIN, "build.py": BUILD})
    monkeypatch.chdir("app")
    sarif = project.run("check", "--output-format=sarif").out
    assert re.findall(r'"uri": "(.*?)"', sarif) == ["app/train.py", "build.py", "app/train.py"]


@pytest.mark.parametrize(
    ("marker", "folder", "argument", "expected"),
    [
        ("a/pyproject.toml", "a/b", ".", "a/b/model.py"),
        ("a/keep", "..", "project/a", "a/b/model.py"),
        # In a linked work tree or a submodule, `.git` is a file.
        ("a/.git", "a/b", ".", "b/model.py"),
        ("a/.git", ".", "a/b", "a/b/model.py"),
    ],
)
def test_the_repository_is_the_one_that_git_would_use(project, monkeypatch, marker, folder, argument, expected):
    project.write({"a/b/model.py": MODEL, marker: ""})
    monkeypatch.chdir(folder)
    assert paths(project, argument) == (expected, expected)


def test_inside_a_submodule_a_workflow_reports_to_its_own_repository(project, monkeypatch):
    project.write({"a/b/model.py": MODEL, "a/.git": ""})
    monkeypatch.chdir("a/b")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.root))
    assert paths(project) == ("a/b/model.py", "a/b/model.py")


def test_without_a_repository_paths_count_from_the_working_directory(project, monkeypatch):
    project.write({"a/b/model.py": MODEL, "gpulint.toml": ""})
    (project.root / ".git").rmdir()
    monkeypatch.chdir("a")
    assert paths(project) == ("b/model.py", "b/model.py")
