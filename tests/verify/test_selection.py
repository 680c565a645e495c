"""Settings, comments and formats work for `verify` as for `check`. The runs are stood in for."""

import json

import pytest

from gpulint.verify import command
from gpulint.verify.events import Failed, Failure, TorchImported, Usage
from gpulint.verify.record import Record
from tests.verify.running import verify

SOURCE = "sampler = make()\nfor batch in loader:\n    train(\n        batch,\n    )\n"


@pytest.fixture
def observing(project, monkeypatch):
    def observe(code="GPU209", source=SOURCE, status=0):
        project.write({"train.py": source})
        path = str((project.root / "train.py").resolve())
        record = Record()
        record.add(TorchImported(1, "cpu", "2.13.0"))
        record.add(Usage(1, {"0": (1, 1), "1": (1, 1)}, None))
        record.add(Failed(1, Failure(code, "100% wrong", "Mend it.", (path, 3), [((path, 1), "made here")])))
        record.status = status
        monkeypatch.setattr(command, "supervise", lambda *arguments: record)
        return ["--", "python", "train.py"]

    return observe


@pytest.mark.parametrize(
    ("flags", "is_hidden"),
    [
        (["--ignore", "GPU209"], True),
        (["--select", "GPU4"], True),
        (["--per-file-ignores", "train.py:unsynced-gradients"], True),
        (["--select", "GPU2"], False),
    ],
)
def test_flags_hide_a_failure(project, observing, flags, is_hidden):
    report = verify(project, *flags, *observing())
    assert (report["status"], report["hidden"]) == (("passed", 1) if is_hidden else ("failed", 0))
    assert report["established"] == []


def test_the_configuration_hides_a_failure(project, observing):
    project.write({"gpulint.toml": 'ignore = ["GPU209"]\n'})
    assert verify(project, *observing())["status"] == "passed"


@pytest.mark.parametrize(
    ("after", "comment", "status"),
    [
        ("batch,", "gpulint: ignore[GPU209]", "passed"),
        ("batch,", "noqa: GPU209", "passed"),
        ("make()", "gpulint: ignore[unsynced-gradients]", "passed"),
        ("loader:", "gpulint: ignore-file[GPU2]", "passed"),
        ("loader:", "gpulint: ignore[GPU209]", "failed"),
        ("batch,", "gpulint: ignore[GPU402]", "failed"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_comment_hides_a_failure_in_its_statement(project, observing, after, comment, status, line_end):
    source = SOURCE.replace(after, f"{after}  # {comment}").replace("\n", line_end)
    assert verify(project, *observing(source=source))["status"] == status


def test_check_does_not_call_a_comment_for_verify_unused(project):
    project.write({"train.py": "step()  # gpulint: ignore[GPU412]\n"})
    assert project.found() == []


def test_a_run_that_a_hidden_failure_ended_has_not_passed(project, observing):
    report = verify(project, "--ignore", "GPU209", *observing(status=1))
    assert (report["status"], report["checks"][0]["reason"]) == ("not-run", "a hidden GPU209 ended the run")


@pytest.mark.parametrize("code", ["GPU209", None])
def test_sarif_and_github(project, observing, code):
    arguments = observing(code)
    run = project.run("verify", "--output-format", "sarif", *arguments)
    (result,) = json.loads(run.out)["runs"][0]["results"]
    region = {"startLine": 3, "startColumn": 5, "endLine": 3, "endColumn": 11}
    assert (run.status, result.get("ruleId"), result["locations"][0]["physicalLocation"]["region"]) == (1, code, region)
    run = project.run("verify", "--output-format", "github", *arguments)
    assert run.status == 1
    assert f"file=train.py,line=3,endLine=3,col=5,endColumn=11::train.py:3:5: {code or 'error'} 100%25 wrong" in run.out
