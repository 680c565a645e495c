import pytest

from gpulint.source.tracked import tracked_paths
from tests.cli.harness import Project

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
@pytest.mark.parametrize("change", [["--refresh"], ["--skip-worktree", "ab.py"], ["--index-version", "4"]])
def test_reads_each_index_version(tmp_path, hashing, change):
    repository(tmp_path, f"--object-format={hashing}")("update-index", *change)
    assert tracked_paths(str(tmp_path)) == expected(tmp_path)


def test_a_linked_work_tree(tmp_path):
    git = repository(tmp_path / "main")
    git("commit", "-qm", "Start")
    git("worktree", "add", "-q", "../linked")
    assert tracked_paths(str(tmp_path / "linked")) == expected(tmp_path / "linked")


def test_a_missing_or_damaged_index_tracks_nothing(tmp_path):
    assert tracked_paths(str(tmp_path)) == set()
    repository(tmp_path)
    index = tmp_path / ".git" / "index"
    index.write_bytes(index.read_bytes()[:150])
    assert tracked_paths(str(tmp_path)) == set()
