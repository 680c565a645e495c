import libcst
import pytest

from gpulint.engine.parsing import without_validation
from tests.cli.harness import MODEL


def test_skipping_validation_builds_the_same_tree():
    with without_validation():
        tree = libcst.parse_module(MODEL)
    assert tree.deep_equals(libcst.parse_module(MODEL))


def test_nodes_built_by_hand_are_validated_again_after_a_syntax_error():
    with pytest.raises(libcst.ParserSyntaxError), without_validation():
        libcst.parse_module("f(a=1, b)")
    with pytest.raises(libcst.CSTValidationError):
        libcst.Name("not a name")
