import libcst
import pytest

from gpulint.engine.parsing import cheap_nodes
from tests.cli.harness import MODEL


def test_the_shortcuts_build_the_same_tree():
    with cheap_nodes():
        tree = libcst.parse_module(MODEL)
    assert tree.deep_equals(libcst.parse_module(MODEL))


def test_libcst_is_itself_again_after_a_syntax_error():
    with pytest.raises(libcst.ParserSyntaxError), cheap_nodes():
        libcst.parse_module("f(a=1, b)")
    with pytest.raises(libcst.CSTValidationError):
        libcst.Name("not a name")
    assert isinstance(libcst.Newline(), libcst.Newline)
