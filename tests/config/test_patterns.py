import pytest

from gpulint.config.patterns import matches


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("train.py", "a/b/train.py", True),
        ("./train.py", "train.py", True),
        ("./train.py", "a/train.py", False),
        ("tests", "a/tests/b/c.py", True),
        ("tests/*", "tests/deep/c.py", True),
        ("tests/*", "a/tests/c.py", False),
        ("**/{tests,docs}/*", "a/docs/c.py", True),
        ("**/{tests,docs}/*", "a/src/c.py", False),
        ("*.ipynb", "a/b.ipynb", True),
        ("!src/**", "src/a.py", False),
        ("!src/**", "tools/a.py", True),
        ("[unclosed", "a.py", False),
        ("[unclosed", "[unclosed/a.py", True),
        ("./**/c.py", "a/b/c.py", True),
        ("caf?.py", "café.py", True),
        ("run[[:digit:]]", "run1/a.py", True),
        ("train.py", "../beside/train.py", True),
    ],
)
def test_matches(monkeypatch, pattern, path, expected):
    monkeypatch.setenv("PATH", "")  # git is not needed
    assert matches(pattern, path) is expected
