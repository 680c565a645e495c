import subprocess
import sys
from pathlib import Path

import pytest
from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from gpulint.linting import Linter
from gpulint.server.diagnosing import Diagnosis
from gpulint.server.snapshot import Snapshot
from gpulint.server.texts import OpenFile, Text
from tests.server.editor import Editor

TRAIN = ["GPU301", "GPU201"]
LATE_MASK = 'import os, torch\n\ntorch.ones(1).cuda()\nos.environ["CUDA_VISIBLE_DEVICES"] = "1"\n'
BUILDER = "from torch import nn\n\ndef build(net):\n    return nn.DataParallel(net.cuda())\n"
USER = """\
import torch
from builder import build
from model import Net

net = build(Net())
net.module(torch.ones(4, 10).cuda()).sum().backward()
"""
STEPS = "import torch\n\ndef step(it):\n    it.module(torch.ones(4, 10).cuda()).sum().backward()\n"
CALLER = "import torch\nfrom steps import step\n\nstep(torch.nn.DataParallel(torch.nn.Linear(10, 2).cuda()))\n"


def test_a_finding_has_its_place_its_cause_and_a_link_to_its_rule(editor):
    editor.open("train.py")
    _, bypass = editor.diagnostics("train.py", TRAIN)
    assert editor.under(editor.uri("train.py"), bypass.range) == "net.module(x)"
    assert (bypass.source, "help: Call the wrapper" in bypass.message) == ("gpulint", True)
    (cause,) = bypass.related_information
    assert cause.message == "wrapped here"
    assert editor.under(cause.location.uri, cause.location.range).startswith("nn.DataParallel(")
    assert Path(to_fs_path(bypass.code_description.href)).read_text().startswith("# GPU201")


def test_findings_follow_the_unsaved_text_and_go_when_it_closes(editor):
    saved = (editor.root / "train.py").read_bytes()
    editor.open("train.py")
    editor.type("train.py", "net.module(x)", "net(x)")
    assert [each.code for each in editor.diagnostics("train.py")] == ["GPU301"]
    editor.close("train.py")
    assert editor.diagnostics("train.py") == []
    assert (editor.root / "train.py").read_bytes() == saved


def test_an_edit_in_one_file_changes_the_findings_of_another(editor):
    editor.open("builder.py", BUILDER)
    editor.open("user.py", USER)
    (bypass,) = editor.diagnostics("user.py", ["GPU201"])
    assert editor.uri("builder.py") in [each.location.uri for each in bypass.related_information]
    editor.type("builder.py", "nn.DataParallel(net.cuda())", "net.cuda()")
    editor.diagnostics("user.py", ["GPU202"])


def test_a_change_on_the_disk_counts_too(editor):
    (editor.root / "builder.py").write_text(BUILDER)
    editor.open("user.py", USER)
    editor.diagnostics("user.py", ["GPU201"])
    (editor.root / "builder.py").unlink()
    editor.touched("builder.py")
    editor.diagnostics("user.py", [])
    pattern = editor.registered[0].register_options["watchers"][0]["globPattern"]
    endings = tuple(pattern.removeprefix("**/*{").removesuffix("}").split(","))
    for name in ("pyproject.toml", "README.rst", "LICENSE", "gpu.Dockerfile", "Makefile", "Pipfile", "run.slurm"):
        assert name.endswith(endings)


def test_a_finding_that_only_a_closed_caller_shows_follows_after_a_pause(editor):
    (editor.root / "builder.py").write_text(BUILDER)
    (editor.root / "user.py").write_text(USER.partition("net = ")[0] + "from steps import step\nstep(build(Net()))\n")
    editor.open("steps.py", "import torch\n\ndef step(it):\n    it(torch.ones(4, 10).cuda()).sum().backward()\n")
    editor.diagnostics("steps.py", [])
    editor.type("steps.py", "it(torch", "it.module(torch")
    editor.diagnostics("steps.py", ["GPU201"])


def test_a_half_typed_line_keeps_the_other_findings_where_they_now_are(editor):
    editor.open("train.py")
    editor.open("model.py")
    editor.diagnostics("train.py", TRAIN)
    editor.type("train.py", "for step", "\n\nif device ==\nfor step")
    _, bypass, broken = editor.diagnostics("train.py", [*TRAIN, "GPU001"])
    assert editor.under(editor.uri("train.py"), bypass.range) == "net.module(x)"
    assert broken.range.start.line == editor.at("train.py", "if device ==").line
    assert editor.actions("train.py", "net.module(x)") == {}
    editor.diagnostics("model.py", ["GPU101"])
    editor.type("train.py", "    output = net.module(x)\n", "")
    editor.diagnostics("train.py", ["GPU301", "GPU001"])
    editor.type("train.py", "if device ==\n", "")
    editor.diagnostics("train.py", ["GPU301"])


def test_a_buffer_that_is_broken_from_the_start_shows_the_saved_file_s_findings(editor):
    editor.open("train.py", "def (\n" + (editor.root / "train.py").read_text())
    editor.diagnostics("train.py", [*TRAIN, "GPU001"])
    editor.open("new.py", "def (\n")
    editor.diagnostics("new.py", ["GPU001"])


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "# \u2028 \x85\n\f\n" + text,
        lambda text: text.replace("output =", "print('\U0001f600\u00e9'); output ="),
        lambda text: "# coding: latin-1\n" + text.replace("output =", "print('\u00e9'); output ="),
    ],
)
def test_places_and_edits_hold_however_the_text_is_written(editor, saved_as):
    uri = editor.uri("train.py")
    editor.open("train.py", saved_as((editor.root / "train.py").read_text()))
    editor.type("train.py", "module(x)", "module(x * 2)")
    assert editor.under(uri, editor.diagnostics("train.py", TRAIN)[1].range) == "net.module(x * 2)"
    fixed = editor.texts[uri].replace("net.module(x * 2)", "net(x * 2)")
    offered = editor.actions("train.py", "net.module(x")
    assert editor.applied(offered["GPU201: call the wrapper"]) == {uri: fixed}
    assert editor.applied(offered["gpulint: apply all safe fixes"]) == {uri: fixed.replace("[7, 8]", "[0, 1]")}


def test_text_that_its_declared_encoding_cannot_hold_is_reported(editor):
    editor.open("new.py", "# coding: ascii\nx = '\u00e9'\n")
    (problem,) = editor.diagnostics("new.py", ["GPU001"])
    assert (problem.range.start, "ascii" in problem.message) == (types.Position(1, 5), True)


def test_the_configuration_and_the_baseline_are_followed(editor):
    editor.open("train.py")
    editor.diagnostics("train.py", TRAIN)
    settings = editor.root / "gpulint.toml"
    for text, codes in [
        ('ignore = ["GPU3"]', ["GPU201"]),
        ("ignore = 3", ["GPU001"]),
        ('exclude = ["train.py"]', []),
        ("", TRAIN),
    ]:
        settings.write_text(text)
        editor.touched("gpulint.toml")
        found = editor.diagnostics("train.py", codes)
        assert codes != ["GPU001"] or "gpulint.toml" in found[0].message
    subprocess.run([sys.executable, "-m", "gpulint", "baseline"], cwd=editor.root, check=True, capture_output=True)
    editor.touched("gpulint-baseline.json")
    editor.diagnostics("train.py", [])
    editor.type("train.py", "    loss =", "    output = net.module(x + 1)\n    loss =")
    editor.diagnostics("train.py", ["GPU201"])


def test_a_buffer_that_has_no_file_is_checked_and_libraries_and_other_languages_are_not(editor):
    editor.open("lib/site-packages/late.py", LATE_MASK)
    editor.open("notes.md", LATE_MASK, language="markdown")
    editor.open("untitled:Untitled-1", LATE_MASK)
    assert "GPU302" in [each.code for each in editor.diagnostics("untitled:Untitled-1")]
    assert not {editor.uri("lib/site-packages/late.py"), editor.uri("notes.md")} & editor.published.keys()


def test_a_plain_client_gets_plain_answers_and_changes_on_the_disk_without_telling(demo):
    editor = Editor(demo, "--ignore", "GPU301", "--stdio", capabilities={})
    editor.open("train.py")
    editor.diagnostics("train.py", ["GPU201"])
    assert all(action.edit.changes for action in editor.actions("train.py", "net.module(x)").values())
    assert editor.hover("train.py", "net.module(x)").startswith("net: module Net")
    (demo / "gpulint.toml").write_text('exclude = ["train.py"]')
    editor.diagnostics("train.py", [])
    assert editor.quit() == (0, "")


def test_requests_see_a_caller_that_was_never_saved(editor):
    editor.open("steps.py", STEPS)
    editor.open("caller.py", CALLER)
    editor.diagnostics("steps.py", ["GPU201"])
    assert "GPU201: call the wrapper" in editor.actions("steps.py", "it.module")
    assert "wrapper: DataParallel" in editor.hover("steps.py", "it.module")


def test_open_files_in_unrelated_folders_without_a_marker_are_not_one_project(editor):
    (editor.root / ".git").rmdir()
    (editor.root / "gpulint.toml").unlink()
    editor.open("one/steps.py", STEPS)
    editor.open("two/caller.py", CALLER)
    editor.diagnostics("two/caller.py")
    editor.type("one/steps.py", "4", "8")
    assert editor.actions("one/steps.py", "it.module") == {}
    assert editor.diagnostics("one/steps.py") == []


@pytest.mark.parametrize(
    ("typed", "flagged"),
    [
        ("output, other, = = net.module(x)", ["net.module(x)"]),
        ("before = 1\n    output = net.module(x) +", ["net.module(x)"]),
        ("if something_else_that_is_long(", []),
    ],
)
def test_a_finding_on_the_half_typed_line_stays_on_its_code_or_goes(editor, typed, flagged):
    editor.open("train.py")
    editor.type("train.py", "output = net.module(x)", typed)
    found = [each.range for each in editor.diagnostics("train.py") if each.code == "GPU201"]
    assert [editor.under(editor.uri("train.py"), each) for each in found] == flagged


def test_a_comment_hides_the_syntax_error_of_a_half_typed_file(editor):
    editor.open("train.py")
    editor.type("train.py", "for step", "if  # gpulint: ignore-file[GPU001]\nfor step")
    assert [each.code for each in editor.diagnostics("train.py")] == TRAIN


def test_stubs_the_standard_library_and_folders_are_not_checked(editor):
    (editor.root / "python").mkdir()
    (editor.root / "python" / "__future__.py").touch()
    skipped = ["python/json/late.py", "late.pyi", "python"]
    for name in skipped:
        editor.open(name, LATE_MASK)
    editor.open("train.py")
    editor.diagnostics("train.py", TRAIN)
    assert not set(map(editor.uri, skipped)) & editor.published.keys()


@pytest.mark.skipif(sys.platform == "win32", reason="there it names a share")
def test_a_uri_may_name_this_host(editor):
    uri = editor.uri("train.py").replace("file://", "file://localhost")
    editor.open(uri, (editor.root / "train.py").read_text())
    editor.diagnostics(uri, TRAIN)


def test_a_change_that_a_watching_editor_does_not_report_counts_too(editor):
    (editor.root / "scripts").mkdir()
    (editor.root / "scripts" / "caller.py").write_text(CALLER)
    editor.open("steps.py", STEPS)
    editor.diagnostics("steps.py", ["GPU201"])
    (editor.root / "scripts").rename(editor.root.parent / "scripts")
    editor.diagnostics("steps.py", [])


def test_a_fault_in_one_project_leaves_the_others_their_findings(tmp_path):
    class Faulty(Linter):
        def check(self, paths, overlay=None):
            if paths == [files[0].path]:
                raise ZeroDivisionError
            return super().check(paths, overlay)

    codec = PositionCodec()
    files = [OpenFile(str(tmp_path / name / "late.py"), [Text(name, 1, LATE_MASK, codec)]) for name in "ab"]
    found = Diagnosis(Snapshot(files, codec, None), Faulty)
    assert [each.code for each in found.diagnostics["a"]] == ["GPU001"]
    assert "GPU302" in [each.code for each in found.diagnostics["b"]]
    assert "ZeroDivisionError" in found.faults[0]
