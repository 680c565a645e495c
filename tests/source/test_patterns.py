import os
import random
import re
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
    *("1.py", "Z.py", "é.py", "-.py", "].py", "*.py", "\\.py", " a.py", "end /a.py", "end/a.py", "[/a.py", "模型/a.py"),
]
IGNORE_FILES = [
    {".gitignore": text}
    for text in (
        *("lib", "/lib", "lib/", "a.py", "/a.py", "src/a.py", "*.py\n!b.py", "**/gen", "src/**/a.py", "lib/**"),
        *("lib/*\n!lib/keep/", "lib/\n!lib/keep/", "*\n!*/\n!a.py", "data.py/\nb.py/", "run[0-9]", "run[^0-9]"),
        *("#c.py", "\\#c.py\n\\!d.py", "a.py  \r\nb.py\r\n", "e\\ f.py", "g\\[1\\].py", "?.py", "*/a.py", "[", "/"),
        *("\ufefflib", "a.py\rb.py", "模型/", "??.py", "[!a].py", "[]].py", "[a-].py", "[\\]].py", "src[/]a.py", "!"),
        *("run[[:digit:]]", "[[:upper:][:digit:]].py", "[![:alpha:]].py", "[[:punct:]].py", "e[[:space:]]f.py"),
        *("[[:alnum:]].py", "[[:xdigit:]].py", "[[:lower:]1].py", "[[:nonsense:]].py", "[[]", "\\*.py", "\\\\.py"),
        *("end ", "end\\ ", "end\\  ", "end/ ", " a.py", "a.py\\", "**", "**/", "/**", "lib/**/", "**/**/a.py"),
        *("/**/a.py", "/**/gen/", "*.py\n!/**/a.py", "/**\n!src", "/**/ "),
        *("l**", "src/**a.py", "src/**/**/a.py", "lib/**\n!lib/keep/\n!lib/keep/a.py", "!a.py\n*.py", "*\n!lib"),
    )
] + [{".gitignore": "a.py", "src/.gitignore": "!/a.py"}, {".git/info/exclude": "lib", "lib/.gitignore": "!a.py"}]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    if not shutil.which("git"):
        pytest.skip("needs git")
    root = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "-q", root], check=True)
    return write(root, dict.fromkeys(FILES, ""))


def assert_agrees_with_git(repository, ignore_files):
    write(repository, {**{name: "" for files in IGNORE_FILES for name in files}, **ignore_files})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard", "*.py"]
    expected = set(os.fsdecode(subprocess.check_output(command, cwd=repository)).split("\0")) - {""}
    root = str(repository)
    assert set(Listing(Scope(root, (root,), (root,)), Excludes([], root), True, ()).files) == expected, ignore_files


@pytest.mark.parametrize("ignore_files", IGNORE_FILES, ids=ascii)
def test_agrees_with_git(repository, ignore_files):
    assert_agrees_with_git(repository, ignore_files)


@pytest.mark.filterwarnings("error")
def test_agrees_with_git_on_random_patterns(repository):
    chance = random.Random(0)
    pieces = [
        "a",
        ".py",
        "lib",
        "src",
        "end",
        "/",
        "/",
        "*",
        "**/",
        "/**",
        "?",
        "[[:digit:]]",
        "[!a]",
        "[a-z]",
        *"[]\\ ",
    ]
    for _ in range(200):
        lines = ["!" * (chance.random() < 0.3) + "".join(chance.choices(pieces, k=chance.randint(1, 3))) for _ in "abc"]
        # Git's versions disagree about a `**/` that does not start a name.
        lines = [line for line in lines if not re.search(r"[^/!]\*\*", line)]
        assert_agrees_with_git(repository, {".gitignore": "\n".join(lines)})


@pytest.mark.xfail(strict=True, reason="gitmatch differs from git, as docs/files.md says")
@pytest.mark.parametrize("pattern", ["a.py\t", "src/***/a.py", "[b-a].py"])
def test_agrees_with_git_on_oddities(repository, pattern):
    assert_agrees_with_git(repository, {".gitignore": pattern})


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
