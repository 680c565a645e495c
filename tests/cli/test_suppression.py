import pytest

from tests.cli.harness import MODEL

SPREAD = MODEL.replace("torch.zeros(3).cuda()", "torch.zeros({0}\n            3{1}\n        ).cuda(){2}")
COMMENTS = ["gpulint: ignore[GPU101]", "gpulint: ignore[hardcoded-cuda] on purpose", "noqa: E501, GPU101"]


@pytest.mark.parametrize("line", range(3))
@pytest.mark.parametrize("comment", COMMENTS)
def test_a_comment_on_any_line_of_the_statement_holds_for_check_and_fix(project, comment, line):
    text = SPREAD.format(*(f"  # {comment}" if index == line else "" for index in range(3)))
    project.write({"model.py": text, "plain.py": SPREAD.format("", "", "")})
    assert project.found() == ["plain.py GPU101"]
    assert project.run("fix").status == 0
    assert project.read("model.py") == text


def test_a_stale_comment_is_reported_and_a_used_one_is_not(project):
    comment = "# gpulint: ignore-file[GPU101]\n"
    project.write({"used.py": comment + MODEL, "stale.py": comment + MODEL.replace(".cuda()", ".to(x.device)")})
    assert project.found() == ["stale.py GPU002"]


def test_a_comment_is_not_stale_because_its_rule_is_turned_off(project):
    project.write({"model.py": MODEL.replace(".cuda()", ".cuda()  # gpulint: ignore[GPU101]")})
    assert project.found("--ignore", "GPU101") == []
