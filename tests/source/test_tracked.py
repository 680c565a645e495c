import os
import shutil
import subprocess

import pytest

from gpulint.source import tracked
from gpulint.source.tracked import GitFailed, tracked_paths
from tests.cli.harness import Project
from tests.source.files import write
from tests.source.test_walk import listing

LONG = "lib/" + "x" * 200
FILES = ["a.py", "ab.py", "abcdefgh.py", f"{LONG}/é.py", "lib/z.py", "train.py"]


def expected(root):
    return {str(root / name) for name in [*FILES, "lib", LONG]}


def repository(root, *flags):
    project = Project(root)
    project.write(dict.fromkeys([*FILES, "untracked.py"], ""))
    project.git("init", "-q", *flags, str(root))
    project.git("-C", str(root), "add", *FILES)
    return lambda *arguments: project.git("-C", str(root), *arguments)


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
@pytest.mark.parametrize("change", [["--skip-worktree", "ab.py"], ["--index-version", "4"], ["--split-index"]])
def test_reads_each_index_version(tmp_path, hashing, change):
    repository(tmp_path, f"--object-format={hashing}")("update-index", *change)
    assert tracked_paths(str(tmp_path)) == expected(tmp_path)


def test_a_linked_work_tree(tmp_path):
    git = repository(tmp_path / "main")
    git("commit", "-qm", "Start")
    git("worktree", "add", "-q", "../linked")
    assert tracked_paths(str(tmp_path / "linked")) == expected(tmp_path / "linked")


def test_without_a_repository_nothing_is_tracked(tmp_path):
    assert tracked_paths(str(tmp_path)) == set()


def test_a_hook_s_variables_do_not_redirect_git(tmp_path, monkeypatch):
    repository(tmp_path)
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "other"))
    assert tracked_paths(str(tmp_path)) == expected(tmp_path)


@pytest.mark.parametrize("cause", ["git is not on PATH", "index file"])
def test_when_git_cannot_tell_ignored_files_are_skipped_with_a_warning(tmp_path, monkeypatch, cause):
    repository(tmp_path)
    write(tmp_path, {".gitignore": "a.py"})
    assert "a.py" in listing(tmp_path).files
    monkeypatch.setenv("LC_ALL", "C")
    if cause == "index file":
        write(tmp_path, {".git/index": "DIRC"})
    else:
        monkeypatch.setenv("PATH", "")
    found = listing(tmp_path, exclude=["ab.py"])
    assert {"a.py", "ab.py", "train.py"} & set(found.files) == {"train.py"}
    [warning] = found.warnings
    assert cause in warning


def test_a_configuration_that_blocks_git_does_not_block_us(tmp_path, monkeypatch):
    git = repository(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    git("config", "include.path", "../pipe")
    monkeypatch.setattr(tracked, "_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(GitFailed, match="no answer"):
        tracked_paths(str(tmp_path))


def telltale(path, mark):
    """A program that leaves a mark when it runs."""
    write(path.parent, {path.name: f"#!/bin/sh\necho > '{mark}'\nexit 1\n"})
    path.chmod(0o755)
    return str(path)


def assert_plain_git_leaves_the_mark(root, mark):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    subprocess.run(["git", "ls-files"], cwd=root, env=environment, capture_output=True)
    assert mark.exists()


@pytest.mark.parametrize("file", [".git/config", "included"])
def test_no_configured_command_runs(tmp_path, file):
    root, mark = tmp_path / "checkout", tmp_path / "mark"
    git = repository(root)
    program = telltale(root / "program", mark)
    write(root, {".gitattributes": "* filter=own"})
    git("config", "include.path", "../included")
    for key in ("core.pager", "pager.ls-files", "alias.ls-files", "filter.own.clean", "core.fsmonitor"):
        git("config", "--file", file, key, f"!{program}" if key.startswith("alias") else program)
    for hook in ("post-index-change", "fsmonitor-watchman", "reference-transaction"):
        telltale(root / ".git" / "hooks" / hook, mark)
    assert tracked_paths(str(root)) == expected(root)
    assert not mark.exists()
    assert_plain_git_leaves_the_mark(root, mark)


@pytest.mark.parametrize("guard", ["both", "GIT_ALLOW_PROTOCOL"])
def test_a_partial_clone_does_not_fetch(tmp_path, monkeypatch, guard):
    root, mark = tmp_path / "checkout", tmp_path / "mark"
    git = repository(root)
    git("commit", "-qm", "Start")
    git("sparse-checkout", "set", "--cone", "--sparse-index", "other")
    tree = subprocess.check_output(["git", "rev-parse", "HEAD:lib"], cwd=root, text=True).strip()
    (root / ".git" / "objects" / tree[:2] / tree[2:]).unlink()
    remote = {"url": str(tmp_path), "promisor": "true", "uploadpack": telltale(root / "program", mark)}
    for key, value in remote.items():
        git("config", f"remote.origin.{key}", value)
    git("config", "protocol.file.allow", "always")
    if guard != "both":
        monkeypatch.delitem(tracked._NO_FETCHING, "GIT_NO_LAZY_FETCH")
    write(root, {".gitignore": "a.py"})
    assert "train.py" in listing(root).files
    assert not mark.exists()
    assert_plain_git_leaves_the_mark(root, mark)


@pytest.mark.parametrize(
    "entry", ["", ".", "../checkout/bin", "{}/working", "{}/checkout", "{}/checkout/bin", "{}/link"]
)
def test_a_git_in_the_checkout_or_the_working_directory_does_not_run(tmp_path, monkeypatch, entry):
    root, mark = tmp_path / "checkout", tmp_path / "mark"
    repository(root)
    for folder in ("working", "checkout", "checkout/bin"):
        telltale(tmp_path / folder / "git", mark)
    (tmp_path / "link").symlink_to(root / "bin")
    monkeypatch.chdir(tmp_path / "working")
    monkeypatch.setenv("PATH", entry.format(tmp_path) + os.pathsep + os.environ["PATH"])
    assert os.path.realpath(shutil.which("git")).startswith(str(tmp_path))
    assert tracked_paths(str(root)) == expected(root)
    assert not mark.exists()
