import pytest

from gpulint.source import roots
from gpulint.source.roots import find_root, scopes_of
from tests.source.files import write


@pytest.fixture
def home(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shapes(home, *names):
    def short(path):
        return path.removeprefix(str(home)).strip("/")

    scopes = scopes_of([str(home / name) for name in names], None)
    return [(short(scope.root), [short(folder) for folder in scope.folders]) for scope in scopes]


@pytest.mark.parametrize("marker", ["gpulint.toml", "pyproject.toml", ".git/HEAD", ".git"])
def test_the_nearest_marker_is_the_root(home, marker):
    write(home, {"outer/pyproject.toml": "", f"outer/inner/{marker}": "", "outer/inner/a/b.py": ""})
    assert find_root(str(home / "outer/inner/a/b.py")) == str(home / "outer/inner")


def test_a_configured_root_needs_no_marker(home):
    write(home, {"work/a/b.py": ""})
    assert find_root(str(home / "work/a/b.py"), str(home / "work")) == str(home / "work")


def test_markers_in_the_home_folder_are_strays(home):
    write(home, {".git/HEAD": "", "pyproject.toml": "", "work/a.py": "", "other/b.py": ""})
    assert shapes(home, "work/a.py") == [("work", ["work"])]


def test_a_home_folder_behind_a_link_is_still_shared(home, monkeypatch):
    write(home, {"disk/me/.git/HEAD": "", "disk/me/work/a.py": ""})
    (home / "me").symlink_to(home / "disk/me")
    monkeypatch.setenv("HOME", str(home / "me"))
    assert find_root(str(home / "disk/me/work/a.py")) is None


@pytest.mark.parametrize("folder", ["", "Downloads"])
def test_a_loose_file_does_not_pull_in_a_shared_folder(home, folder):
    write(home / folder, {"a.py": "", "unrelated/b.py": ""})
    assert shapes(home, f"{folder}/a.py".lstrip("/")) == [(folder, [])]


def test_the_root_of_an_unmarked_package_is_where_it_is_imported_from(home):
    write(home, {"work/train.py": "", "work/pkg/__init__.py": "", "work/pkg/sub/__init__.py": ""})
    assert shapes(home, "work/pkg/sub/__init__.py") == shapes(home, "work/pkg") == shapes(home, "work")


def test_an_installed_package_is_its_own_root(home):
    write(home, {"work/.git": "", "work/site-packages/pkg/__init__.py": "", "work/site-packages/other.py": ""})
    assert shapes(home, "work/site-packages/pkg") == [("work/site-packages/pkg", ["work/site-packages/pkg"])]


def test_a_working_folder_with_code_is_the_root(home, monkeypatch):
    write(home, {"work/train.py": "", "work/models/net.py": ""})
    monkeypatch.chdir(home / "work")
    assert shapes(home, "work/models/net.py") == [("work", ["work"])]


def test_unmarked_paths_are_one_project_unless_only_home_joins_them(home):
    write(home, {"work/a/x.py": "", "work/b/x.py": "", "work/c/x.py": "", "play/x.py": ""})
    assert shapes(home, "work/a", "work/b/x.py", "play") == [("work", ["work/a", "work/b"]), ("play", ["play"])]


def test_a_guess_never_pulls_in_a_crowded_folder(home, monkeypatch):
    monkeypatch.setattr(roots, "_MOST_GUESSED_MODULES", 2)
    write(home, {"code/a.py": "", "code/x/b.py": "", "code/y/c.py": ""})
    assert shapes(home, "code/a.py") == [("code", [])]
    assert shapes(home, "code") == [("code", ["code"])]
