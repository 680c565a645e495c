import ast
from pathlib import Path

import msgspec
import pytest

import gpulint
from gpulint.syntax import nodes
from gpulint.syntax.reader import read_module

AWKWARD = '''\
import a.b as c, d  # import c
from .. import (e,  # e f
    f as g)
@wrap  # def i
async def i(n: "#" = -1, *args, k=lambda i: i if i else n, **rest) -> i:
    """# i(n)"""
    async with (i(n) as n, i() as k):
        return [i(n) async for i in n if not i(n) is not (n)]
class K(*bases, meta=f(1)): x: int = (a + b).cuda(  # )
    0)
print(f"{f(x):#x} # {{f(x)}} {y!r:>{g(w)}}" '#', x[..., 1:f(2)], a - -f(b), *f(c), **f(d))
match f(p):
    case {"#": [a, *b]} | K(x=1) if f(a):
        f(b)
try: f(1)
except (A, B) as e: raise f(e) from f(2)
finally: del f(3).x
'''


def spans(module, kind):
    return sorted(module.source(n) for s in module.body for n in nodes.walk(s) if isinstance(n, kind))


def calls_by_the_standard_parser(text):
    tree = ast.parse(text)
    dropped = (ast.Raise, ast.match_case)
    hidden = {id(c) for n in ast.walk(tree) if isinstance(n, dropped) for c in ast.walk(n)}
    return [ast.get_source_segment(text, n) for n in ast.walk(tree) if isinstance(n, ast.Call) and id(n) not in hidden]


def test_offsets_survive_comments_keywords_and_strings():
    found = spans(read_module("a.py", AWKWARD), nodes.Call)
    assert found.count("i(n)") == 3
    assert {"(a + b).cuda(  # )\n    0)", "f(x)", "f(2)", "f(b)", "f(c)", "f(d)", "f(p)", "f(3)"} <= set(found)
    for call in found:
        assert isinstance(ast.parse(call, mode="eval").body, ast.Call)


@pytest.mark.parametrize("name", ["cursor.py", "nodes.py", "reader.py"])
def test_calls_agree_with_the_standard_parser(name):
    text = (Path(gpulint.__file__).parent / "syntax" / name).read_text(encoding="utf-8")
    assert spans(read_module(name, text), nodes.Call) == sorted(calls_by_the_standard_parser(text))


def test_reads_syntax_newer_than_the_interpreter():
    text = "type P[T] = list[T]\ndef f[T: int](x):\n    try: g(t'{x}', f'{h('#')}')\n    except* A, B: k(x)\n"
    assert spans(read_module("a.py", text), nodes.Call) == ["g(t'{x}', f'{h('#')}')", "h('#')", "k(x)"]


def test_facts_round_trip_through_the_cache_format():
    module = read_module("a.py", AWKWARD + "big, odd = 10**30 + 123456789012345678901234567890, '\\ud800'\n")
    packed = msgspec.msgpack.encode(module)
    assert msgspec.msgpack.encode(msgspec.msgpack.decode(packed, type=nodes.Module)) == packed
