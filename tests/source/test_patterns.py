import shutil
import subprocess

import pytest

from gpulint.source.ignoring import Excludes
from gpulint.source.roots import Scope
from gpulint.source.walk import Listing
from tests.source.files import write

FILES = [
    *("a.py", "b.py", "#c.py", "!d.py", "e f.py", "g[1].py", "lib/a.py", "lib/keep/a.py", "lib/keep/deep/b.py"),
    *("src/lib/a.py", "src/a.py", "src/x/y/gen/a.py", "gen/a.py", "data.py/a.py", "run1/a.py", "runs/a.py"),
]
IGNORE_FILES = [
    {".gitignore": text}
    for text in (
        *("lib", "/lib", "lib/", "a.py", "/a.py", "src/a.py", "*.py\n!b.py", "**/gen", "src/**/a.py", "lib/**"),
        *("lib/*\n!lib/keep/", "lib/\n!lib/keep/", "*\n!*/\n!a.py", "data.py/\nb.py/", "run[0-9]", "run[^0-9]"),
        *("#c.py", "\\#c.py\n\\!d.py", "a.py  \r\nb.py\r\n", "e\\ f.py", "g\\[1\\].py", "?.py", "*/a.py", "[", "/"),
        "\ufefflib",
    )
] + [{".gitignore": "a.py", "src/.gitignore": "!/a.py"}, {".git/info/exclude": "lib", "lib/.gitignore": "!a.py"}]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("ignore_files", IGNORE_FILES, ids=ascii)
def test_agrees_with_git(tmp_path, ignore_files):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    write(tmp_path, {**dict.fromkeys(FILES, ""), **ignore_files})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard", "*.py"]
    expected = set(subprocess.check_output(command, cwd=tmp_path, text=True).split("\0")) - {""}
    root = str(tmp_path)
    assert set(Listing(Scope(root, (root,), (root,)), Excludes([], root), True, ()).files) == expected


@pytest.mark.parametrize(
    ("pattern", "hidden"),
    [
        ("old", True),
        ("old/", True),
        ("./old", True),
        ("old/*.py", True),
        ("*.py", True),
        ("/a.py", False),
        ("ol", False),
    ],
)
def test_an_exclude_covers_what_lies_below_it(tmp_path, pattern, hidden):
    assert Excludes([pattern], str(tmp_path)).hides(str(tmp_path / "old" / "a.py"), False) is hidden


def test_an_exclude_may_be_absolute(tmp_path):
    excludes = Excludes([str(tmp_path / "old")], str(tmp_path))
    assert excludes.hides(str(tmp_path / "old" / "a.py"), False)
    assert not excludes.hides(str(tmp_path / "new" / "old" / "a.py"), False)
