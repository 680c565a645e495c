import libcst
import msgspec
import pytest

from gpulint.engine.reading import light_nodes
from gpulint.engine.reading.light_nodes import read_quickly
from gpulint.syntax.reader import read_module
from tests.cli.harness import CHECKOUT
from tests.cli.test_real_files import NEWEST_SYNTAX
from tests.syntax.test_reader import AWKWARD

encode = msgspec.msgpack.encode


def test_the_installed_libcst_gives_the_same_module_with_light_nodes():
    stand_ins = light_nodes._proven_stand_ins()
    for path in (CHECKOUT / "gpulint" / "source").glob("*.py"):
        text = path.read_text("utf-8")
        assert encode(light_nodes._read_with(stand_ins, "a.py", text)) == encode(read_module("a.py", text))


@pytest.mark.parametrize("text", [NEWEST_SYNTAX, AWKWARD, "x = b'a' Rb'b'\ny = 'b' 'b'\n"])
def test_rare_syntax_gives_the_same_module(text):
    assert encode(read_quickly("a.py", text)) == encode(read_module("a.py", text))


@pytest.mark.parametrize(
    "text",
    [
        *("f(a=1, b)", "f(**a, *b)", "def f(a=1, b): pass", "b'a' 'b'", "'a' 'a' rb'b'", "f'a' B'b'", "x = 012", "a[]"),
        *("f'{a!x}'", "try: pass\nexcept: pass\nexcept A: pass\n", "from a import b,"),
    ],
)
def test_invalid_code_is_still_refused_and_libcst_is_itself_again(text):
    with pytest.raises((libcst.ParserSyntaxError, libcst.CSTValidationError)):
        read_quickly("a.py", text)
    assert libcst.parse_module("a = 1, 2\n").code == "a = 1, 2\n"


class Panic(BaseException):
    pass


def raising(error):
    def fail(**fields):
        raise error

    return fail


@pytest.mark.parametrize(
    "stand_in",
    [
        pytest.param({"NoSuchNode": None}, id="a missing class"),
        pytest.param({"Name": raising(TypeError())}, id="an error"),
        pytest.param({"Name": raising(Panic())}, id="a panic"),
        pytest.param({"Minus": type("Plus", (), {"__init__": lambda self, **fields: None})}, id="another tree"),
    ],
)
def test_stand_ins_that_fail_the_self_test_give_way_to_stock_libcst(monkeypatch, request, stand_in):
    changed = light_nodes._stand_ins() | stand_in
    monkeypatch.setattr(light_nodes, "_stand_ins", lambda: changed)
    light_nodes._proven_stand_ins.cache_clear()
    request.addfinalizer(light_nodes._proven_stand_ins.cache_clear)
    assert encode(read_quickly("a.py", "a = -b + c\n")) == encode(read_module("a.py", "a = -b + c\n"))
    assert light_nodes._proven_stand_ins() == {}
