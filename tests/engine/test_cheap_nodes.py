import dataclasses

import libcst
import pytest

from gpulint.engine.cheap_nodes import cheap_nodes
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
