import os
import sys

import pytest

from gpulint.engine import why_unreadable
from gpulint.errors import UserError
from tests.source.files import notebook

TWO_FILES = {"app/train.py": "import net\n", "app/net.py": "TAINTED = BAD\n"}


def test_a_file_has_the_same_findings_alone_and_with_its_folder(project):
    project.write(TWO_FILES)
    assert project.found(cache=False) == ["app/net.py:1:11 GPU101", "app/train.py:1:1 GPU201"]
    assert project.found("app/train.py", cache=False) == ["app/train.py:1:1 GPU201"]
    assert project.found("app/train.py", "app", "./app/../app/net.py") == project.found()


def test_a_loose_file_in_home_sees_its_neighbours_and_nothing_else_is_inspected(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))
    project.write({"train.py": "import net\n", "net.py": "TAINTED = BAD", "other/x.py": "RAISE"})
    assert project.found("train.py") == ["train.py:1:1 GPU201"]
    assert project.inspected == 1


def test_nested_projects_are_checked_once_each(project):
    project.write({"a.py": "BAD", "sub/pyproject.toml": "", "sub/b.py": "BAD"})
    result = project.check(".", "sub/b.py")
    assert [os.path.basename(each.location.path) for each in result.findings] == ["a.py", "b.py"]
    assert result.files == [str(project.root / "a.py"), str(project.root / "sub/b.py")]


@pytest.mark.parametrize("path", ["missing.py", ""])
def test_a_missing_path_is_an_error(project, path):
    with pytest.raises(UserError, match=f"^{path}: no such file"):
        project.check(path)


def test_excludes_hold_for_named_files(project):
    project.write({"old/a.py": "BAD", "b.py": "BAD"})
    assert project.found("old/a.py", "b.py", "old", exclude=("old",)) == ["b.py:1:1 GPU101"]


def test_an_overlay_stands_in_for_a_file_without_spoiling_the_cache(project):
    on_disk = project.write(TWO_FILES).found()
    assert project.found(overlay={"app/net.py": b"x = 1"}) == []
    assert project.found("app/new.py", overlay={"app/new.py": b"\nimport net"}) == ["app/new.py:2:1 GPU201"]
    assert project.found() == on_disk


def test_a_document_is_only_given_as_it_was_checked(project):
    result = project.write(TWO_FILES).check()
    project.write({"app/net.py": "changed"})
    assert result.document(str(project.root / "app/train.py")).data == b"import net\n"
    assert result.document(str(project.root / "app/net.py")) is None


CLEAN = "# comment\nif x:\n    y = 'ab', BAD\n"
SAVED_AS = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "mixed": CLEAN.replace("\n", "\r\n", 1).encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "tabs": CLEAN.replace("    ", "\t\t\t\t").encode(),
    "form feed": CLEAN.replace("if", "\fif").encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "latin-1": CLEAN.replace("comment", "coding: latin-1").replace("ab", "éß").encode("latin-1"),
    "gbk": CLEAN.replace("comment", "coding: gbk").replace("ab", "模型").encode("gbk"),
    "astral": CLEAN.replace("ab", "😀\u2028").replace("y", "变").encode(),
    "python 3.14": (CLEAN + 'type A[T = int] = t"{x["k"]}"\ntry: pass\nexcept A, B: pass\n').encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_how_a_file_is_saved_changes_neither_finding_nor_fix(project, form):
    result = project.write({"mo dèle.py": SAVED_AS[form]}).check(cache=False)
    (finding,) = result.findings
    assert project.place(finding.location) == "mo dèle.py:3:15"
    fixed = result.document(finding.location.path).edited(finding.fix.edits)
    assert fixed == SAVED_AS[form].replace(b"BAD", b"GOOD")
    assert not why_unreadable("a.py", fixed)


CONFLICT = "<<<<<<< HEAD\nx = 1\n=======\nx = 2\n>>>>>>> theirs\n"


@pytest.mark.parametrize(
    ("name", "content", "place", "cause"),
    [
        ("x.py", "m = 1\nnn.DataParallel(m, device_ids=0,1)\n", ":2:20", "write `device_ids=[0, 1]`"),
        ("x.py", "f(\n  m,\n  device_ids = 0, 1, 2\n)\n", ":3:3", "write `device_ids=[0, 1, 2]`"),
        ("x.py", "x.cuda(async=True)\n", ":1:8", "non_blocking=True"),
        ("x.py", "IRRELEVANT\nprint 'hello'\n", ":2:7", "Python 2 code (a `print` statement)"),
        ("x.py", "raise ValueError, 'no'\n", ":1:", "Python 2"),
        ("x.py", "mode = 0755\n", ":1:", "Python 2"),
        ("x.py", "if x:\n\ty\n        z\n", ":3:", "tabs and spaces"),
        ("x.py", "s = '模型'; f(a b)\n", ":1:15", "Syntax error"),
        ("x.py", "if x:\n\xa0\xa0y\n", ":2:1", "U+00A0 (no-break space)"),
        ("x.py", "s = '模型'; f(a\uff0c b)\n", ":1:14", "U+FF0C (fullwidth comma)"),
        ("x.py", "x.to(\u201ccuda\u201d)\n", ":1:6", "left double quotation mark"),
        ("x.py", "x = (1,\n", ":1:8", "Syntax error"),
        ("x.py", "import os\n" + CONFLICT, ":2:1", "merge conflict"),
        ("x.py", "x = 1".encode("utf-16"), ":1:1", "UTF-16"),
        ("x.py", "x = 1\n# 模型".encode("gbk"), ":2:", "gbk"),
        ("x.py", bytes(range(256)), ":1:1", "binary"),
        ("x.py", "x = a" + " or a" * 8000, ":1:1", "nested too deeply"),
        ("x.py", "x = f'{" + "-" * 30_000 + "1}'", ":1:1", "nested too deeply"),
        ("x.py", b"#" * 5_000_001, ":1:1", "too large"),
        ("x.ipynb", "{\n" + CONFLICT, ":2:1", "merge conflict"),
        ("x.ipynb", '{\n "cells": [}', ":2:12", "not valid JSON"),
        ("x.ipynb", notebook("a = 1", "b = 2\nf(a b)"), "[2]:2:5", "Syntax error"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_an_unreadable_file_names_its_cause_and_costs_only_itself(project, name, content, place, cause):
    other, finding = project.write({name: content, "a.py": "import x\nBAD"}).check().findings
    assert (other.code, finding.code) == ("GPU101", "GPU001")
    assert project.place(finding.location).startswith(name + place)
    assert cause in finding.message + finding.help


@pytest.mark.parametrize(
    ("name", "data"), [("a.py", b"f(a b)"), ("a.py", b"'\xff'"), ("a.ipynb", notebook("x", "f(a b)").encode())]
)
def test_broken_content_does_not_pass_for_parsing(name, data):
    assert why_unreadable(name, data)


def test_hundreds_of_elifs_are_ordinary_code(project):
    project.write({"a.py": "if a: pass\n" + "elif a: pass\n" * 600 + "else: BAD\n"})
    assert project.found() == ["a.py:602:7 GPU101"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs pipes, links and names that are not UTF-8")
def test_files_that_cannot_be_opened_are_reported(project):
    os.mkfifo("a.py")
    os.symlink("b.py", "b.py")
    os.symlink("nowhere", "c.py")
    project.write({os.fsdecode(b"d\xff.py"): "x = 1"})
    causes = ["not a regular file", "too many levels of symbolic links", "link to a missing file", "not valid UTF-8"]
    for finding, cause in zip(project.check().findings, causes, strict=True):
        assert cause in finding.message


def test_a_fault_is_reported_for_its_file_and_as_a_warning_for_others(project):
    project.write({"a.py": "RAISE", "b.py": "FAULT, BAD", "c.py": "BAD"})
    assert project.found() == ["a.py:1:1 GPU001", "b.py:1:1 GPU001", "b.py:1:8 GPU101", "c.py:1:1 GPU101"]
    raised, fault = project.check("c.py").warnings
    assert "a.py: gpulint failed on this file (KeyError: 'surprise')" in raised
    assert "GPU999: ValueError" in fault


def test_a_dead_worker_costs_one_file(project, with_workers):
    findings = project.write({"a.py": "BAD", "b.py": "KILL", "c.py": "BAD"}).check(jobs=1, cache=False).findings
    assert [finding.code for finding in findings] == ["GPU101", "GPU001", "GPU101"]
    assert "died (Killed" in findings[1].message


def test_workers_find_what_one_process_finds(project, request):
    project.write({**TWO_FILES, "b.ipynb": notebook("import lazy"), "lazy.py": "IRRELEVANT, TAINTED", "c.py": "("})
    alone = project.check(cache=False, overlay={"d.py": b"BAD"}).findings
    request.getfixturevalue("with_workers")
    assert project.check(cache=False, jobs=2).findings == alone
    assert len(alone) == 4


def test_a_file_edited_during_the_run_is_told_and_not_remembered(project, monkeypatch):
    project.write({"a.py": "BAD"})
    with monkeypatch.context() as patch:
        patch.setattr(project, "_count", lambda *progress: project.write({"a.py": "x = 1"}))
        (finding,) = project.check().findings
    assert "changed while" in finding.message
    assert project.write({"a.py": "BAD"}).found() == ["a.py:1:1 GPU101"]


def test_notebooks_are_placed_by_cell_and_fixed(project):
    cells = ["%%writefile net.py\nTAINTED = BAD", "!ls\nimport net", "%time x = BAD"]
    result = project.write({"n.ipynb": notebook(*cells)}).check()
    places = [project.place(finding.location) for finding in result.findings]
    assert places == ["n.ipynb[1]:2:11", "n.ipynb[2]:2:1", "n.ipynb[3]:1:11"]
    assert project.place(result.findings[1].related[0].location) == "n.ipynb[1]:2:1"
    edits = [edit for finding in result.findings if finding.fix for edit in finding.fix.edits]
    assert result.document(result.files[0]).edited(edits).decode() == notebook(*cells).replace("BAD", "GOOD")


MASKED = "CUDA_VISIBLE_DEVICES=7,8 python "


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"scripts/run.sh": f"# é\r\n{MASKED}src/train.py\r\n".encode("latin-1")}, ["scripts/run.sh:2:1"]),
        ({"src/run.sh": f'cd "$(dirname "$0")"\n{MASKED}train.py'}, ["src/run.sh:2:1"]),
        ({"run.sh": f"cd src; {MASKED}train.py"}, ["run.sh:1:9"]),
        ({"run.sh": f"{MASKED}$HERE/src/train.py", "b.sh": f"{MASKED}-m src.train"}, ["b.sh:1:1", "run.sh:1:1"]),
        ({"n.ipynb": notebook("x", f"!{MASKED}src/train.py")}, ["n.ipynb[2]:1:2"]),
        ({"n.ipynb": notebook("x", "%env CUDA_VISIBLE_DEVICES=7,8")}, ["n.ipynb[2]:1:6"]),
        ({"a.sh": f"{MASKED}src/train.py", "b.sh": "python src/train.py"}, []),
        ({"src/run.sh": f"{MASKED}train.py", "train.py": "x"}, []),
        ({"run.sh": f"(cd data; ./fetch)\n{MASKED}src/train.py"}, ["run.sh:2:1"]),
        ({"run.sh": f"cd /elsewhere; {MASKED}src/train.py"}, []),
        ({"run.sh": "CUDA_VISIBLE_DEVICES=7,8 torchrun /elsewhere/src/train.py"}, []),
    ],
)
def test_a_launch_mask_reaches_its_program(project, files, expected):
    findings = project.write({"src/train.py": "x", **files}).check().findings
    assert sorted(project.place(finding.related[0].location) for finding in findings) == expected
    assert all(finding.message == "7,8" for finding in findings)


def test_requirements_are_gathered_from_every_file(project):
    pins = {"requirements.txt": "Pytorch-Lightning==1.5\r\n".encode("utf-16"), "setup.py": "['pytorch_lightning<2']"}
    findings = project.write({"a.py": "NEEDS_pytorch_lightning", **pins}).check().findings
    assert [finding.message for finding in findings] == ["<2", "==1.5"]
