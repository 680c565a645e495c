import pytest

from tests.source.files import notebook


def codes(project, text, **options):
    return [finding.code for finding in project.write({"a.py": text}).check(**options).findings]


@pytest.mark.parametrize(
    "text",
    [
        "BAD  # gpulint: ignore[GPU101]",
        "BAD  #gpulint:ignore[ hardcoded-cuda ] one GPU only",
        "BAD  # type: ignore  # gpulint: ignore[GPU1]",
        "f(  # gpulint: ignore[GPU101]\n  BAD,\n)",
        "f(\n  BAD,\n)  # gpulint: ignore[GPU101]",
        "# gpulint: ignore-file[GPU101]\nBAD\nBAD",
        "BAD  # noqa",
        "BAD  # NOQA:E501,GPU101",
        "f(  # noqa: GPU1 it's fine\n  BAD)",
        "x  # noqa: GPU101",
        "x  # gpulint: ignore[GPU101, GPU002]",
        "# gpulint: ignore-file[GPU001]\nprint 'old'",
    ],
)
def test_hidden(project, text):
    assert codes(project, text) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("BAD, '# gpulint: ignore[GPU101]', '# noqa'", ["GPU101"]),
        ("BAD  # noqa: E501", ["GPU101"]),
        ("BAD  # noqa: GPU102", ["GPU101"]),
        ("BAD\nx  # noqa", ["GPU101"]),
        ("# gpulint: ignore[GPU101]\nBAD", ["GPU002", "GPU101"]),
        ("BAD  # gpulint: ignore[GPU101, GPU102]", ["GPU002"]),
        ("BAD  # gpulint: ignore", ["GPU101", "GPU002"]),
        ("IRRELEVANT  # gpulint: ignore-file[GPU101]", ["GPU002"]),
        ("print 'old'  # gpulint: ignore[GPU101]", ["GPU001"]),
    ],
)
def test_shown(project, text, expected):
    assert codes(project, text) == expected


def test_a_misspelt_rule_is_pointed_at_with_a_suggestion(project):
    (finding,) = project.write({"a.py": "x  # gpulint: ignore[hardcoded_cuda]"}).check().findings
    assert (finding.location.column, finding.location.end_column, finding.severity.value) == (22, 36, "note")
    assert "names no rule" in finding.message
    assert "`hardcoded-cuda`" in finding.help


def test_noqa_can_be_left_to_flake8(project):
    text = "BAD  # noqa: GPU101\nBAD  # gpulint: ignore[GPU101]"
    assert codes(project, text) == []
    assert codes(project, text, honour_noqa=False) == ["GPU101"]


def test_a_whole_file_comment_covers_every_cell(project):
    cells = ["BAD", "# gpulint: ignore-file[GPU101]", "%%writefile x.py\nBAD"]
    assert project.write({"n.ipynb": notebook(*cells)}).found() == []
