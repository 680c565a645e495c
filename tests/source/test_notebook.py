import ast

import pytest

from gpulint.source.document import Document
from gpulint.source.magics import translate
from gpulint.source.unreadable import Unreadable
from tests.source.files import notebook


def units(*cells, **options):
    return Document("a.ipynb", notebook(*cells, **options).encode()).units


@pytest.mark.parametrize(
    ("source", "python"),
    [
        ("%matplotlib inline\nx = 1", "0\nx = 1"),
        ("if a:\n    !ls\nb", "if a:\n    0\nb"),
        ("!echo it's ( \\\n  fine\nx = 1", "0\nx = 1"),
        ("files = !ls\na, b = %sx ls", "files = _\na, b = _"),
        ('d["a=("] = !ls\nx: list = !echo it\'s (', 'd["a=("] = _\nx: list = _'),
        ("f(a=1).b, *c[i == 1:] =%sx ls\nx = % _own", "f(a=1).b, *c[i == 1:] = _\nx = _"),
        ("(a,  # b = !c\n b) = \\\n  !ls \\\n -l\nc", "(a, b) = _\nc"),
        ("if a <= 1: b = !ls\nc; d = !ls\n%time e[0] = !ls", "if a <= 1: b = _\nc; d = _\n0; e[0] = _"),
        ("%env A=!b\nenv A=%b\nx = torch.zeros?", "0\n0\n0"),
        ("model?\n??model.forward\ntorch.*norm*?", "0\n0\n0"),
        ("df.head()?\n/print 1\n,print a b", "0\n0\n0"),
        (">>> for a in b:\n...     pass", ""),
        ("pip install torch\ncd ..\nls -l", "0\n0\n0"),
        ("%time y = f(x,\n  z)", "0\ny = f(x, z)"),
        ("%time for a in b: pass", "0"),
        ("%%time\nx = 1\n!ls", "x = 1\n0"),
        ("\n%%capture out\n%%time\nx = 1", "x = 1"),
        ("%%html\n<b>it's</b>", ""),
        ("%%bash\npython train.py", ""),
    ],
)
def test_magics_become_python_of_the_same_shape(source, python):
    translated = translate(source).python
    assert [len(line) for line in translated.split("\n")] == [len(line) for line in source.split("\n")]
    assert ast.dump(ast.parse(translated)) == ast.dump(ast.parse(python))


@pytest.mark.parametrize(
    "source",
    [
        "x = (a\n  % b\n  != c)",
        "x = a \\\n  % b",
        "'''\n!ls\n%time\n'''",
        "cat = 1\ntime - 1\nenv if a else b",
        "a # why?",
        "a # b = !c",
        "a = 'b = !c?'\na %= b",
        "a = b = !ls\na += !ls\nf(a=!ls)",  # IPython refuses these too
    ],
)
def test_python_that_looks_like_a_magic_stays(source):
    assert translate(source).python == source


def test_cells_are_numbered_among_all_cells():
    unit = units({"cell_type": "markdown", "source": "# Title"}, "a = 1", "b = 2\r\nc = 3")[""]
    assert unit.position(unit.text.index("3")) == (3, 2, 5)


def test_a_cell_may_be_indented_as_a_whole():
    unit = units("a = 1", "  b = 2\n  c = 3")[""]
    assert len(ast.parse(unit.text).body) == 2
    assert unit.position(unit.text.index("b")) == (2, 1, 3)


def test_written_files_are_modules_of_their_own():
    found = units("%%writefile src/x.py\na = 1", "b = 2", "%%writefile -a src/x.py\nc = 3", "%%writefile x.txt\n(")
    assert list(found) == ["", "/1/x.py"]
    written = found["/1/x.py"]
    assert (written.written_as, written.text, found[""].text.split()) == ("src/x.py", "a = 1\nc = 3\n", ["b", "=", "2"])
    assert written.position(written.text.index("c")) == (3, 2, 1)


def test_the_rest_of_a_block_appended_to_another_file_is_no_module():
    assert list(units("%%writefile -a x.py\n    a = 1", "%%writefile -a y.py\nb = 1")) == ["", "/2/y.py"]


def test_edits_may_not_touch_magics_or_span_cells():
    unit = units("a = 1\n!ls", "%time b = 2")[""]
    b = unit.text.index("b")
    assert unit.can_replace(0, 1, "x\ny")
    assert unit.can_replace(b, b + 1, "x")
    assert not unit.can_replace(b, b, "x\n")
    assert not unit.can_replace(0, 7, "")
    assert not units("a", "b")[""].can_replace(0, 3, "")


def test_other_languages_are_left_alone():
    assert units("x <- 1", metadata={"kernelspec": {"language": "R"}}) == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ('{"cells": [', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "no list of `cells`"),
        ('{"worksheets": []}', "format 3"),
        ('{"cells": [1]}', "cell 1 has no `cell_type`"),
        ('{"cells": [{"cell_type": "Code", "source": "x"}]}', "cell 1 has an unknown `cell_type`"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "`source` of cell 1"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_notebook_names_its_cause(text, cause):
    with pytest.raises(Unreadable, match=cause):
        _ = Document("a.ipynb", text.encode()).units
