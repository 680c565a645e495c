import os
import random
import shutil
import subprocess
import threading

import pytest

from gpulint.engine import Options, Workspace
from gpulint.engine.cache import folders as cache
from gpulint.engine.cache.store import Store
from gpulint.engine.cache.version import source_digest
from gpulint.engine.reading import contents, trees
from tests.source.files import notebook

FILES = {"train.py": "import net\n", "net.py": "TAINTED = BAD\n", "other.py": "BAD\n"}
FOUND = ["net.py:1:11 GPU101", "other.py:1:1 GPU101", "train.py:1:1 GPU201"]


@pytest.fixture
def parsed(monkeypatch):
    paths = []
    read_module = trees.read_quickly
    monkeypatch.setattr(trees, "read_quickly", lambda path, text: paths.append(path) or read_module(path, text))
    return paths


def blobs(project):
    return sorted(project.root.glob(".gpulint_cache/version-*/*"))


def test_an_edit_redoes_only_what_depends_on_it(project, parsed):
    assert project.write(FILES).found() == FOUND
    assert sorted(parsed) == sorted(FILES)
    assert (project.found(), project.inspected) == (FOUND, 0)
    parsed.clear()
    assert project.write({"net.py": "x = 1\n"}).found() == ["other.py:1:1 GPU101"]
    assert (parsed, project.inspected) == (["net.py"], 2)


def test_a_module_that_cannot_matter_is_parsed_only_when_imported(project, parsed):
    project.write({"a.py": "import b", "b.py": "IRRELEVANT, TAINTED", "c.py": "IRRELEVANT", "d.py": "import b"})
    assert project.found(cache=False) == ["a.py:1:1 GPU201", "d.py:1:1 GPU201"]
    assert sorted(parsed) == ["a.py", "b.py", "d.py"]


def test_cached_and_uncached_runs_agree_after_any_change(project):
    chance = random.Random(1)
    modules = ["a.py", "b.py", "c.py", "a/__init__.py", "sub/b.py", "sub/c.py", "sub/__init__.py"]
    lines = [
        "import a",
        "import b",
        "import sub.c",
        "TAINTED",
        "BAD",
        "BAD  # noqa",
        "IRRELEVANT",
        "NEEDS_x",
        "WRAPPERS",
    ]
    lines += ["x  # gpulint: ignore[GPU101]"]
    others = {
        "run.sh": ["CUDA_VISIBLE_DEVICES=1 python b.py", "\nCUDA_VISIBLE_DEVICES=1 python b.py", "python b.py"],
        "requirements.txt": ["x==1", "x==2", "b"],
        "n.ipynb": [notebook("import c", "%%writefile c.py\nTAINTED"), notebook("import c"), "{"],
        "sub/pyproject.toml": [""],
        ".gitignore": ["c.py", ""],
        "c.py": ["("],
    }
    seen, lasting, hurried = set(), Workspace(), Workspace()
    for _ in range(120):
        present = [name for name in [*modules, *others] if os.path.exists(name)]
        action = chance.choice(["write"] * 4 + ["other"] * 2 + ["rename", "delete"])
        if action == "other":
            name = chance.choice(list(others))
            project.write({name: chance.choice(others[name])})
        elif action == "write" or not present:
            project.write({chance.choice(modules): "\n".join(chance.sample(lines, 3))})
        elif action == "rename":
            os.renames(chance.choice(present), chance.choice(modules))
        else:
            os.remove(chance.choice(present))
        options = {"wrapper_classes": chance.choice([(), (), ("W",)]), "honour_noqa": chance.random() < 0.8}
        findings = project.check(**options).findings
        assert findings == project.check(cache=False, **options).findings
        assert findings == project.check(cache=False, workspace=lasting, **options).findings
        project.check("a.py", overlay={"a.py": b"import b\nTAINTED"}, cache=False, workspace=hurried, hurry=True)
        if chance.random() < 0.3:
            assert findings == project.check(cache=False, workspace=hurried, **options).findings
        seen |= {finding.code for finding in findings}
    assert seen == {"GPU001", "GPU002", "GPU101", "GPU201", "GPU202", "GPU301", "GPU502"}


def test_a_package_that_appears_above_the_root_changes_what_imports_mean(project):
    project.write({"outer/inner/gpulint.toml": "", "outer/inner/__init__.py": "", "outer/inner/net.py": "TAINTED"})
    project.write({"outer/inner/train.py": "import outer.inner.net"})
    assert project.found("outer/inner") == []
    assert project.write({"outer/__init__.py": ""}).found("outer/inner") == ["outer/inner/train.py:1:1 GPU201"]


def test_settled_files_are_not_read_again_until_they_change(project, monkeypatch):
    monkeypatch.setattr(contents, "_SETTLED_AFTER_NS", -(10**9))
    project.write(FILES).check()
    with monkeypatch.context() as patch:
        patch.setattr(contents.Contents, "_read", None)
        assert project.found() == FOUND
    before = os.stat("other.py")
    project.write({"new.tmp": "xyz\n"})
    os.replace("new.tmp", "other.py")
    os.utime("other.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.found() == [FOUND[0], FOUND[2]]


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"GPU101", b"GPU102").replace(b"TAI", b"PAI")),
    "wrong shape": lambda path: Store(str(path.parent)).write(path.name, b"\x93\x01\x02\x03"),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_rebuilt(project, damage):
    project.write(FILES).check()
    for path in blobs(project):
        DAMAGE[damage](path)
    assert project.found() == FOUND
    assert project.write({"train.py": "import net\n\n"}).found() == FOUND


def test_no_cache_writes_nothing(project):
    assert project.write(FILES).found(cache=False) == FOUND
    assert sorted(os.listdir()) == [".git", *sorted(FILES)]


def test_works_where_the_cache_cannot_be_made_or_written(project, monkeypatch):
    assert project.write({**FILES, ".gpulint_cache": "a file"}).found() == FOUND
    os.remove(".gpulint_cache")

    def full_disk(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full_disk)
    assert project.found() == FOUND
    assert [path.name for path in blobs(project)] == ["lock"]


def test_a_linked_cache_folder_is_not_followed(project, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    os.symlink(tmp_path / "elsewhere", ".gpulint_cache")
    assert project.write(FILES).found() == FOUND
    assert os.listdir(tmp_path / "elsewhere") == []


def test_a_chosen_folder_keeps_its_own_files_visible(project):
    project.write({**FILES, "build/notes.txt": ""})
    assert project.found(cache_dir="build") == project.found(cache_dir="build") == FOUND
    assert project.inspected == 0
    assert not os.path.exists("build/.gitignore")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_does_not_see_the_cache(project):
    subprocess.run(["git", "init", "-q"], check=True)
    project.write(FILES).check()
    assert blobs(project)
    assert "cache" not in subprocess.check_output(["git", "status", "--porcelain"], text=True)


def test_the_cache_survives_a_move(project, tmp_path, monkeypatch):
    project.write(FILES).check()
    project.root = shutil.copytree(project.root, tmp_path / "moved" / project.root.name)
    monkeypatch.chdir(project.root)
    assert (project.found(), project.inspected) == (FOUND, 0)


def test_old_facts_and_versions_are_dropped(project, monkeypatch):
    for number in range(4):
        project.write({"a.py": f"x = {number}"}).check()
    assert sum(path.suffix == ".tree" for path in blobs(project)) == 1
    for number in range(4):
        monkeypatch.setattr(cache, "version_key", lambda number=number: str(number) * 16)
        project.check()
        assert project.inspected == 1
    assert len(list(project.root.glob(".gpulint_cache/version-*"))) == 2


def test_the_version_follows_gpulint_s_source(project):
    before = source_digest(str(project.write({"rules/a.py": "x = 1"}).root))
    assert source_digest(str(project.write({"rules/__pycache__/a.pyc": ""}).root)) == before
    assert source_digest(str(project.write({"rules/a.py": "x = 2"}).root)) != before


def test_a_second_run_waits_for_the_first_and_takes_its_result(project, monkeypatch):
    project.write(FILES).check()
    store = cache.open_cache(str(project.root), Options())
    verdict = store.read("verdict")
    for path in blobs(project):
        path.unlink()
    stages, results, is_waiting = [], [], threading.Event()
    monkeypatch.setattr(project, "_count", lambda stage, *counts: (stages.append(stage), is_waiting.set()))
    second = threading.Thread(target=lambda: results.append(project.found()))
    with cache.taking_turns(store, pytest.fail):
        second.start()
        assert is_waiting.wait(30)
        store.write("verdict", verdict)
    second.join()
    assert (results, set(stages)) == ([FOUND], {"Waiting for another run"})
