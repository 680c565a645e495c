import pytest

from gpulint.edits.blocks import indent_under
from gpulint.edits.imports import spell
from gpulint.edits.names import fresh_name
from gpulint.syntax import nodes
from gpulint.syntax.reader import read_module
from gpulint.syntax.sites import Site


def edited(source, edits):
    for edit in edits:
        source = source[: edit.start] + edit.text + source[edit.end :]
    return source


@pytest.mark.parametrize(
    ("source", "code", "result"),
    [
        ("from os import environ as e\nf()", "e", "from os import environ as e\nf()"),
        ('"""Doc."""\n# why\nf()', "os.environ", '"""Doc."""\nimport os\n\n# why\nf()'),
        ("#!/bin/python\nf()", "os.environ", "#!/bin/python\nimport os\n\nf()"),
        ("from __future__ import a  # b\nf()", "os.environ", "from __future__ import a  # b\nimport os\nf()"),
        ("import a; f()", "os.environ", "import a; import os; f()"),
        ("import a\nos = 1", "os_module.environ", "import a\nimport os as os_module\nos = 1"),
    ],
)
def test_an_import_is_reused_or_added(source, code, result):
    module = read_module("a.py", source)
    spelling = spell(Site(module, module.body[-1]), "os", "environ")
    assert (spelling.code, edited(source, spelling.edits)) == (code, result)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("\ta()  # x\n\n\t# y\n\tb()  # z\n", "\tif c:\n\t\ta()  # x\n\n\t\t# y\n\t\tb()  # z\n"),
        ('  a("""\n  x\n""", f"""{y}\nz""",\n 1)', '  if c:\n    a("""\n  x\n""", f"""{y}\nz""",\n   1)'),
    ],
)
def test_a_block_is_indented(body, result):
    module = read_module("a.py", f"def f():\n{body}")
    block = module.body[0].body
    assert edited(module.text, [indent_under(module, "if c:", block[0], block[-1])]) == f"def f():\n{result}"


@pytest.mark.parametrize("source", ["a(); b()", "if a: b()"])
def test_a_statement_that_shares_its_line_is_not_indented(source):
    module = read_module("a.py", source)
    assert indent_under(module, "if c:", list(nodes.statements_in_scope(module.body))[-1]) is None


def test_a_fresh_name_avoids_variables_but_not_attributes():
    module = read_module("a.py", "import a\ndef f(b):\n    return c.d")
    assert [fresh_name(module, name) for name in "abcdf"] == ["a_2", "b_2", "c_2", "d", "f_2"]
