"""A fix in two files, and what may keep `fix` from writing."""

import json
import os
import signal
import sys

import pytest

from tests.cli.harness import MODEL, SCRIPT

FILES = {
    "lib.py": "import torch\n\ndef place(net, gpu):\n    return net.to(gpu)\n",
    "main.py": (
        "import torch\nimport torch.distributed as dist\nfrom lib import place\n\n"
        "dist.init_process_group('nccl')\nrank = dist.get_rank()\ntorch.cuda.set_device(rank)\n"
        "place(torch.nn.Linear(2, 2), rank)\n"
    ),
}


def contents(project):
    return {name: project.read(name) for name in FILES}


def test_both_files_are_shown_and_fixed(project):
    project.write(FILES)
    [fix] = [finding["fix"] for finding in project.findings("--select", "GPU303")]
    assert {edit["path"] for edit in fix["edits"]} == FILES.keys()
    assert "the launcher sets `LOCAL_RANK`" in fix["open_conditions"]
    shown = project.run("check").out
    assert "safe only if: the launcher sets" in shown
    assert shown.count("+ import os") == project.run("fix", "--unsafe-fixes", "--diff").out.count("+import os") == 2
    [sarif] = json.loads(project.run("check", "--output-format", "sarif").out)["runs"][0]["results"][0]["fixes"]
    assert len(sarif["artifactChanges"]) == 2
    assert "Safe only if the launcher sets" in sarif["description"]["text"]
    assert "Fixed 1 finding in 2 files" in project.run("fix", "--unsafe-fixes").out
    assert all("import os\n" in text and "LOCAL_RANK" in text for text in contents(project).values())


@pytest.mark.parametrize("words", [["main.py"], ["--stdin-filename", "main.py"]])
def test_a_file_that_was_not_asked_for_holds_the_fix_back(project, words):
    project.write(FILES)
    run = project.run("fix", "--unsafe-fixes", *words, stdin=FILES["main.py"].encode())
    assert "it also edits lib.py" in run.err
    assert (run.status, contents(project)) == (0, FILES)


def test_a_read_only_file_holds_the_fix_back(project):
    project.write(FILES)
    os.chmod("lib.py", 0o444)
    assert (project.run("fix", "--unsafe-fixes").status, contents(project)) == (2, FILES)


def test_a_failed_replace_is_rolled_back(project, monkeypatch):
    def fail_on_main(source, target, replace=os.replace):
        if target.endswith("main.py"):
            raise OSError(5, "Input/output error")
        replace(source, target)

    project.write(FILES)
    monkeypatch.setattr(os, "replace", fail_on_main)
    assert (project.run("fix", "--unsafe-fixes").status, contents(project)) == (2, FILES)
    assert not list(project.root.glob("*.tmp"))


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_sigterm_leaves_nothing_behind(project, tmp_path, step):
    project.write(FILES)
    (scratch := tmp_path / "scratch").mkdir()
    code = (
        f"import os, signal; from gpulint.cli import main; real = os.{step}\n"
        "def then_end(*given):\n"
        "    real(*given)\n"
        "    if len(given) == 1 or given[1].endswith('.py'): signal.raise_signal(signal.SIGTERM)\n"
        f"os.{step} = then_end; main(['fix', '--unsafe-fixes', '--no-cache'])"
    )
    assert project.spawn(sys.executable, "-c", code, TMPDIR=str(scratch)).status == -signal.SIGTERM
    assert (contents(project), [*project.root.glob("*.tmp"), *scratch.iterdir()]) == (FILES, [])


@pytest.mark.parametrize(("link", "target"), [("link.py", "../outside/model.py"), ("linked", "../outside")])
def test_no_symlink_is_followed_out_of_the_project(project, link, target):
    project.write({"../outside/model.py": MODEL})
    os.symlink(target, link)
    run = project.run("fix", link)
    assert "a symlink leads out of the project" in run.err
    assert (run.status, project.read("../outside/model.py")) == (2, MODEL)


def test_a_taken_device_name_is_avoided(project):
    project.write({"script.py": f"{SCRIPT}device = 'phone'\n"})
    project.run("fix", "--unsafe-fixes")
    assert ".to(default_device)\ndevice = 'phone'" in project.read("script.py")
