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
    ],
)
def test_matches(pattern, path, expected):
    assert matches(pattern, path) is expected
