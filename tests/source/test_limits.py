import pytest

from gpulint.source import limits
from gpulint.source.unreadable import Unreadable

BEYOND = {
    "brackets": ("x = " + "[" * 201 + "]" * 201, "200 open brackets"),
    "unclosed": ("x = " + "(\n" * 5000, "200 open brackets"),
    "or": ("x = a" + " or a" * 8000, "2000 operators"),
    "sum over lines": ("x = (a\n" + "  + f(a, b)\n" * 2100 + ")", "2000 operators"),
    "continued": ("x = a" + " \\\n + a" * 2100, "2000 operators"),
    "calls": ("x = a" + ".f()" * 1100, "2000 operators"),
    "elif": ("if a: pass\n" + "elif a:\n  if b: pass\n" * 2001, "2000 `elif`"),
    "blocks": ("".join(" " * depth + "if a:\n" for depth in range(102)), "100 levels"),
    "size": ("#" * 5_000_001, "5 MB"),
}
WITHIN = {
    "table": "x = [\n" + "  (-1.5, a.b + 2),\n" * 5000 + "]",
    "statements": "x = a.b + c\n" * 5000,
    "strings and comments": f"x = '{'(' * 999}' # {'[' * 999}\ny = '''\n{'-' * 9999}{'(' * 999}'''",
    "many short chains": "if a: pass\nelif b: pass\n" * 3000,
    "long chain": "if a: pass\n" + "elif a: pass\n" * 1000,
    "aligned": "f(\n" + "".join(" " * width + "a,\n" for width in range(150)) + ")",
}


@pytest.mark.parametrize("case", BEYOND)
def test_refuses_and_states_the_limit(case):
    text, limit = BEYOND[case]
    with pytest.raises(Unreadable, match=limit):
        limits.enforce(text)


@pytest.mark.parametrize("case", WITHIN)
def test_accepts_long_but_shallow_code(case):
    assert limits.enforce(WITHIN[case]) is None
