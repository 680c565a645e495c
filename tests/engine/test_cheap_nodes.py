import dataclasses

import libcst
import pytest

from gpulint.engine.reading import cheap_nodes as patching
from gpulint.engine.reading.cheap_nodes import cheap_nodes
from tests.cli.harness import CHECKOUT
from tests.cli.test_real_files import NEWEST_SYNTAX


def test_the_tree_is_the_same():
    for text in [NEWEST_SYNTAX, *(path.read_text("utf-8") for path in (CHECKOUT / "gpulint" / "source").glob("*.py"))]:
        with cheap_nodes():
            tree = libcst.parse_module(text)
        assert tree.deep_equals(libcst.parse_module(text))


@pytest.mark.parametrize("text", ["f(a=1, b)", "f(**a, *b)", "def f(a=1, b): pass", "b'a' 'b'", "x = 012", "a[]"])
def test_invalid_code_is_still_refused_and_libcst_is_itself_again(text):
    with pytest.raises(libcst.ParserSyntaxError), cheap_nodes():
        libcst.parse_module(text)
    with pytest.raises(libcst.CSTValidationError):
        libcst.Name("not a name")
    with pytest.raises(dataclasses.FrozenInstanceError):
        libcst.Name("a").value = "b"
    assert isinstance(libcst.Newline(), libcst.Newline)


def is_patched():
    return not isinstance(libcst.Newline, type)


def test_the_installed_libcst_passes_the_self_test():
    with cheap_nodes():
        assert is_patched()
    assert not is_patched()


def classes_in(node):
    return {type(node)}.union(*map(classes_in, node.children))


def test_the_self_test_builds_every_patched_class():
    built = classes_in(libcst.parse_module(patching._SAMPLE))
    patched = {getattr(owner, name) if owner is libcst else owner for owner, name, _ in patching._patches()}
    assert patched - built == set()


class Panic(BaseException):
    pass


def raising(error):
    def fail(*arguments, **fields):
        raise error

    return fail


def misnaming(node, **fields):
    for name, value in (fields | {"value": "other"}).items():
        object.__setattr__(node, name, value)


def adding(patch):
    stock = patching._patches
    return "_patches", lambda: [*(other for other in stock() if other[:2] != patch[:2]), patch]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(("_COMMONEST", ("Name", "NoSuchNode")), id="a missing class"),
        pytest.param(("_COMMONEST", ("Name", "ParserSyntaxError")), id="no dataclass"),
        pytest.param(adding((int, "__init__", None)), id="a class that cannot be patched"),
        pytest.param(adding((libcst.Name, "__init__", raising(TypeError()))), id="an error"),
        pytest.param(adding((libcst.Name, "__init__", raising(Panic()))), id="a panic"),
        pytest.param(adding((libcst.Name, "__init__", misnaming)), id="another tree"),
    ],
)
def test_patches_that_fail_the_self_test_give_way_to_stock_libcst(monkeypatch, request, change):
    expected = libcst.parse_module(NEWEST_SYNTAX)
    monkeypatch.setattr(patching, *change)
    patching._proven_patches.cache_clear()
    request.addfinalizer(patching._proven_patches.cache_clear)
    with cheap_nodes():
        assert not is_patched()
        assert libcst.parse_module(NEWEST_SYNTAX).deep_equals(expected)
        with pytest.raises(libcst.CSTValidationError):
            libcst.Name("not a name")
