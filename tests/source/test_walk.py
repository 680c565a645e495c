import os

import pytest

from gpulint.source.ignoring import Excludes
from gpulint.source.roots import Scope
from gpulint.source.walk import Listing, Role
from tests.source.files import write


def listing(root, *asked, exclude=(), gitignore=True):
    scope = Scope(str(root), (str(root),), tuple(str(root / name) for name in asked or [""]))
    return Listing(scope, Excludes(exclude, str(root)), gitignore, ())


def test_each_file_gets_its_role(tmp_path):
    code = ["a.py", "dist/b.pyw", "n.ipynb", "setup.py"]
    support = ["run.sh", "requirements-dev.txt", "requirements/base.txt", "environment.yml", "setup.cfg"]
    write(tmp_path, dict.fromkeys([*code, *support, "notes.txt", "a.pyi", "._a.py", "config.yml"], ""))
    roles = dict.fromkeys(code, Role.CODE) | dict.fromkeys(support, Role.SUPPORT) | {"config.yml": Role.CONFIG}
    assert listing(tmp_path).files == roles


def test_data_files_are_not_taken_for_settings(tmp_path):
    crowded = [f"labels/{number}.json" for number in range(250)]
    spread = [f"clips/{number}/meta.json" for number in range(250)]
    others = ["z/z/z/ds_zero3.json", ".github/ci.yml", "runs/config.yaml"]
    write(tmp_path, dict.fromkeys([*crowded, *spread, *others], "") | {".gitignore": "runs/"})
    files = listing(tmp_path).files
    assert len(files) == 100
    assert [path for path in files if not path.startswith("clips/")] == ["z/z/z/ds_zero3.json"]


def test_environments_are_skipped_whatever_their_name(tmp_path):
    skipped = ["py311/pyvenv.cfg", "py311/a.py", "ml/conda-meta/x", "ml/a.py", ".ipynb_checkpoints/a.ipynb"]
    write(tmp_path, dict.fromkeys([*skipped, "env/wrappers.py"], ""))
    assert list(listing(tmp_path).files) == ["env/wrappers.py"]


def test_naming_a_path_outweighs_gitignore(tmp_path):
    write(tmp_path, {".gitignore": "build/\nlocal.py", "build/a.py": "", "local.py": "", "b.py": ""})
    assert set(listing(tmp_path).files) == {"b.py"}
    assert set(listing(tmp_path, "build", "local.py").files) == {"b.py", "build/a.py", "local.py"}
    assert set(listing(tmp_path, gitignore=False).files) == {"b.py", "build/a.py", "local.py"}


def test_the_repository_s_gitignore_reaches_a_project_within_it(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "out/", "app/pyproject.toml": "", "app/out/a.py": ""})
    assert set(listing(tmp_path / "app").files) == {"pyproject.toml"}


def test_a_nested_project_can_be_imported_but_is_checked_on_its_own(tmp_path):
    found = listing(write(tmp_path, {"a.py": "", "sub/pyproject.toml": "", "sub/b.py": "", "sub/run.sh": ""}))
    assert found.files == {"a.py": Role.CODE, "sub/b.py": Role.IMPORTABLE}
    assert [scope.root for scope in found.nested_scopes()] == [str(tmp_path / "sub")]
    assert listing(tmp_path, "a.py").nested_scopes() == []


def test_links_neither_loop_nor_double_a_file(tmp_path):
    write(tmp_path, {"root/a.py": "", "outside.py": ""})
    for link, target in {"loop": ".", "same.py": "a.py", "far.py": "../outside.py", "self.py": "self.py"}.items():
        os.symlink(target, tmp_path / "root" / link)
    roles = {"a.py": Role.CODE, "same.py": Role.IMPORTABLE, "far.py": Role.CODE, "self.py": Role.CODE}
    assert listing(tmp_path / "root").files == roles


def test_a_named_file_needs_python_s_suffix_or_shebang(tmp_path):
    found = listing(write(tmp_path, {"train": "#!/usr/bin/env python3\n", "NOTES.txt": "# Hi"}), "train", "NOTES.txt")
    assert list(found.files) == ["train"]
    assert found.warnings == [f"skipped {tmp_path / 'NOTES.txt'}: not a Python file or a notebook"]


def test_a_folder_that_cannot_be_listed_is_told(tmp_path, monkeypatch):
    write(tmp_path, {"a.py": "", "locked/b.py": ""})
    scandir = os.scandir

    def guarded(path):
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        found = listing(tmp_path)
    assert (list(found.files), found.warnings) == (["a.py"], [f"cannot list {tmp_path / 'locked'}: Permission denied"])


@pytest.mark.parametrize(("path", "asked"), [("a/b.py", True), ("ab/c.py", False), ("c.py", True), ("d.py", False)])
def test_knows_what_was_asked_for(tmp_path, path, asked):
    assert listing(write(tmp_path, {"a/b.py": "", "c.py": ""}), "a", "c.py").is_asked(path) is asked
