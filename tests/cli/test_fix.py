import json
import os
import sys

import pytest

from gpulint.fixing import Planner
from tests.cli.harness import BUILD, FIXED_MODEL, FIXED_TRAIN, MASKED, MODEL, SCRIPT, TRAIN, notebook


def test_fix_repairs_and_says_what_it_did(project):
    project.write({"build.py": BUILD, "train.py": TRAIN, "model.py": MODEL, "masked.py": MASKED})
    assert project.run("fix") == (
        0,
        "Fixed 3 findings in 3 files:\n"
        "  - masked.py: 1 GPU301\n"
        "  - model.py: 1 GPU101\n"
        "  - train.py: 1 GPU201\n"
        "No findings in 4 files.\n",
        "",
    )
    assert (project.read("model.py"), project.read("train.py")) == (FIXED_MODEL, FIXED_TRAIN)
    assert project.read("masked.py") == MASKED.replace("[7, 8]", "[0, 1]")


def test_what_is_left_is_reported_and_fails(project):
    project.write({"model.py": MODEL, "broken.py": "import torch\nf(a=0,1)\n"})
    run = project.run("fix", "--output-format", "json")
    assert run.status == 1
    assert [finding["code"] for finding in json.loads(run.out)["findings"]] == ["GPU001"]
    assert "Fixed 1 finding" in run.err


def test_unsafe_fixes_are_made_only_when_asked(project):
    project.write({"script.py": SCRIPT})
    assert "--unsafe-fixes" in project.run("fix").out
    assert project.read("script.py") == SCRIPT
    assert project.run("fix", "--unsafe-fixes").status == 0
    assert "nn.Linear(3, 3).to(device)" in project.read("script.py")


def test_only_what_check_would_report_is_fixed(project):
    files = {
        "comment.py": MODEL.replace(".cuda()", ".cuda()  # gpulint: ignore[GPU101]"),
        "noqa.py": MODEL.replace(".cuda()", ".cuda()  # noqa: GPU101"),
        "whole.py": f"# gpulint: ignore-file[hardcoded-cuda]\n{MODEL}",
        "per_file.py": MODEL,
        "masked.py": MASKED,
    }
    project.write({**files, "model.py": MODEL, "unnamed.py": MODEL})
    project.run("fix", "--ignore", "GPU3", "--per-file-ignores", "per_file.py:GPU101", "model.py", *files)
    assert {name: project.read(name) for name in files} == files
    assert (project.read("model.py"), project.read("unnamed.py")) == (FIXED_MODEL, MODEL)


def test_the_diff_writes_nothing_and_applies_to_the_same_bytes(project):
    files = {
        "crlf.py": MODEL.replace("\n", "\r\n").encode(),
        "my dir/no final newline é.py": MODEL.rstrip().encode(),
        "latin.py": ("# coding: latin-1\n" + MODEL.replace("\n\n\n", "\n\f\n# café\n")).encode("latin-1"),
        "bom.py": MODEL.split("\n\n\n")[1].encode("utf-8-sig"),
        "n.ipynb": notebook(MODEL).encode(),
    }
    project.write(files)
    run = project.run("fix", "--diff")
    assert run.status == 1
    assert run.err.startswith("Would fix 5 findings in 5 files")
    assert {name: (project.root / name).read_bytes() for name in files} == files
    project.write({"fix.patch": run.out.encode(errors="surrogateescape")})
    project.git("init", "-q")
    project.git("apply", "fix.patch")
    for name, data in files.items():
        assert (project.root / name).read_bytes() == data.replace(b".cuda()", b".to(x.device)")
    assert project.run("fix", "--diff") == (0, "", "Nothing to fix.\n")


@pytest.mark.parametrize(
    ("source", "flags", "printed"),
    [
        (MODEL, [], FIXED_MODEL),
        (MODEL.replace("\n", "\r\n"), [], FIXED_MODEL.replace("\n", "\r\n")),
        (MODEL, ["--exclude", "model.py"], MODEL),
        ("def broken(:\n", [], "def broken(:\n"),
    ],
)
def test_standard_input_comes_back_whole_on_standard_output(project, source, flags, printed):
    project.write({"model.py": "on_disk = 1\n"})
    assert project.run("fix", "--stdin-filename", "model.py", *flags, stdin=source.encode()).out == printed
    assert project.read("model.py") == "on_disk = 1\n"


def test_a_read_only_file_is_left_and_the_others_are_fixed(project):
    project.write({"locked.py": MODEL, "model.py": MODEL})
    os.chmod("locked.py", 0o444)
    run = project.run("fix", "--exit-zero")
    assert run.status == 2
    assert "cannot write locked.py: the file is read-only" in run.err
    assert "Fixed 1 finding in 1 file" in run.out
    assert "locked.py:7:15" in run.out
    assert (project.read("locked.py"), project.read("model.py")) == (MODEL, FIXED_MODEL)


def test_a_file_saved_during_the_run_is_left_alone(project, monkeypatch):
    def plan_then_save(planner, plan=Planner.plan):
        planned = plan(planner)
        project.write({"model.py": f"{MODEL}saved = 1\n"})
        return planned

    project.write({"model.py": MODEL})
    monkeypatch.setattr(Planner, "plan", plan_then_save)
    run = project.run("fix")
    assert run.status == 2
    assert "model.py changed since it was read" in run.err
    assert project.read("model.py") == f"{MODEL}saved = 1\n"


def test_a_full_disk_loses_nothing(project):
    """A limit on file size makes the kernel refuse a write part of the way through, as a full disk does."""
    large = MODEL + "# padding\n" * 1000
    project.write({"large.py": large, "small.py": MODEL})
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    run = project.spawn(sys.executable, "-Bc", f"{limit}; from gpulint.cli import main; exit(main(['fix']))")
    assert run.status == 2
    assert "cannot write large.py: File too large" in run.err
    assert (project.read("large.py"), project.read("small.py")) == (large, FIXED_MODEL)
    assert not list(project.root.glob("*.tmp"))


def test_a_file_with_two_names_is_fixed_once(project):
    project.write({"model.py": MODEL})
    os.symlink("model.py", "link.py")
    assert project.run("fix", "model.py", "link.py").status == 0
    assert os.readlink("link.py") == "model.py"
    assert project.read("model.py") == FIXED_MODEL
