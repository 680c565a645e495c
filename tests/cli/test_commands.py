import json

import pytest

from gpulint import __version__, catalog
from gpulint.cli import COMMANDS
from tests.cli.harness import CHECKOUT, script


def test_version_by_either_name(project):
    expected = (0, f"gpulint {__version__}\n", "")
    assert project.spawn(script("gpulint"), "--version") == project.gpulint("--version") == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_is_documented(project, command):
    assert f"  {command} " in project.run("--help").out
    run = project.run(command, "--help")
    assert run.status == 0
    assert run.out.startswith(f"usage: gpulint {command}")
    assert f"`gpulint {command}" in (CHECKOUT / "docs/cli.md").read_text()


@pytest.mark.parametrize("rule", ["GPU201", "gpu201", "wrapper-bypass"])
def test_explain_prints_the_page(project, rule):
    assert project.run("explain", rule) == (0, (CHECKOUT / "rules/GPU201-wrapper-bypass.md").read_text(), "")


def test_explain_in_colour_drops_the_markdown_and_keeps_the_words(project, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    page = project.run("explain", "ALL").out
    assert "```" not in page
    assert "## " not in page
    assert "\n    import torch\n" in page
    assert page.count("Why it is bad") == len(catalog.rules())


def test_rules_lists_them_all(project):
    rows = [line.split()[:3] for line in project.run("rules").out.splitlines()]
    listed = json.loads(project.run("rules", "--output-format", "json").out)["rules"]
    assert rows == [[rule["code"], rule["name"], rule["severity"]] for rule in listed]
    assert [row[0] for row in rows] == list(catalog.rules())
    assert ["GPU101", "hardcoded-cuda", "warning"] in rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "usage: gpulint COMMAND"),
        ("chek", "Did you mean `gpulint check`?"),
        ("rule GPU101", "Did you mean `gpulint explain`?"),
        (".", "Did you mean `gpulint check .`?"),
        ("check --fix", "Run `gpulint fix`."),
        ("check --sel GPU1", "Did you mean `--select`?"),
        ("check --select GPU1,GPU999", "--select: unknown rule `GPU999`"),
        ("check --output-format xml", "invalid choice: 'xml'"),
        ("check --per-file-ignores a.py", "takes PATTERN:RULES"),
        ("check --statistics --output-format sarif", "--statistics has no sarif format"),
        ("check --config missing.toml", "cannot read missing.toml"),
        ("check -j 0", "not a whole number above 0"),
        ("check - other.py", "both standard input and `other.py`"),
        ("check missing.py", "missing.py"),
        ("fix --diff --output-format json", "--diff prints a patch"),
        ("fix --verify -", "cannot read standard input"),
        ("fix --steps 3", "--steps has no effect without --verify"),
        ("fix -- python train.py", "`gpulint fix --verify -- python ...`"),
        ("verify python train.py --epochs 1", "`gpulint verify -- python ...`"),
        ("explain wraper-bypass", "Did you mean `wrapper-bypass`?"),
    ],
)
def test_misuse_gets_advice_and_status_2(project, arguments, message):
    run = project.run(*arguments.split())
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert "Traceback" not in run.err


def test_a_bug_of_ours_is_not_mistaken_for_findings(project, monkeypatch):
    monkeypatch.setattr("gpulint.engine.Workspace.check", lambda *_: 1 / 0)
    run = project.run("check")
    assert run.status == 2
    assert "has a bug" in run.err
    assert "ZeroDivisionError" in run.err
