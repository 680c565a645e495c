import json
import random

import pytest

from gpulint.errors import UserError
from gpulint.findings import LocatedEdit, Location
from gpulint.source.document import Document
from tests.source.files import notebook


def edit(line, column, end_line, end_column, text, cell=None):
    return LocatedEdit(Location("", cell, line, column, end_line, end_column), text)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "gb18030", "shift_jis"])
def test_an_edit_keeps_every_other_byte(end, encoding):
    def saved(body):
        return f"# coding: {encoding.removesuffix('-sig')}\n\f\n{body}".replace("\n", end).encode(encoding)

    document = Document("a.py", saved("\t模型 = x.cuda()  \ny"))
    edits = [edit(3, 9, 3, 15, "to(d)"), edit(3, 1, 3, 1, "\td = 1\n"), edit(4, 2, 4, 2, "\nz")]
    assert document.edited(edits) == saved("\td = 1\n\t模型 = x.to(d)  \ny\nz")


def test_new_lines_end_like_their_neighbour():
    edits = [edit(1, 1, 1, 1, "x\n"), edit(2, 1, 2, 1, "y\n")]
    assert Document("a.py", b"a\r\nb\nc\r").edited(edits) == b"x\r\na\r\ny\nb\nc\r"


def test_keeps_the_rarer_spelling_of_a_character():
    head = b"# coding: cp932\n# \x87\x90\n"
    assert head.decode("cp932").encode("cp932") != head
    assert Document("a.py", head + b"a").edited([edit(3, 1, 3, 2, "b")]) == head + b"b"


def test_identical_edits_count_once():
    assert Document("a.py", b"a").edited([edit(1, 1, 1, 1, "x")] * 2) == b"xa"


def test_refuses_overlaps_and_text_that_the_encoding_lacks():
    with pytest.raises(UserError, match="overlap"):
        Document("a.py", b"abc").edited([edit(1, 1, 1, 3, "x"), edit(1, 2, 1, 4, "y")])
    with pytest.raises(UserError, match="iso-8859-1"):
        Document("a.py", b"# coding: latin-1\n").edited([edit(2, 1, 2, 1, "模")])


def test_only_python_s_line_ends_make_lines():
    assert Document("a.py", "\ufeffa\fb\u2028c\rd\r\ne".encode()).lines() == ["a\fb\u2028c", "d", "e"]


def test_undecodable_files_still_have_lines():
    assert Document("a.py", b"a\n\xff").lines() == ["a", "\ufffd"]
    assert Document("a.py", "a\nb".encode("utf-16")).lines() == ["a", "b"]
    assert Document("a.ipynb", b"{").lines(1) == [""]


@pytest.mark.parametrize("style", [{}, {"ensure_ascii": True}, {"indent": None}, {"indent": "\t"}], ids=str)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_fixed_notebook_is_what_jupyter_would_save(style, end):
    def saved(code):
        decoy = {"cell_type": "markdown", "metadata": {"source": ["x"]}, "source": ['"cells": [] x.cuda()']}
        return notebook(decoy, "x.cuda()", code, **style).replace("\n", end).encode()

    document = Document("a.ipynb", saved('s = "é😀\\"; x.cuda()\nif a:\n    b\nc'))
    edits = [edit(1, 14, 1, 20, 'to("é")', 3), edit(2, 1, 3, 5, "", 3), edit(4, 1, 4, 1, "d\ne\n", 3)]
    assert document.edited(edits) == saved('s = "é😀\\"; x.to("é")\nb\nd\ne\nc')


def test_random_notebook_edits_change_only_their_text():
    chance = random.Random(0)

    def text(most):
        return "".join(chance.choices('ab \n"\\/é😀\t', k=chance.randint(1, most)))

    def position(source, offset):
        return source.count("\n", 0, offset) + 1, offset - source.rfind("\n", 0, offset)

    for _ in range(300):
        source, new = text(20), text(5)
        cut = chance.randint(0, len(source))
        stored = chance.choice([source, [source[:cut], source[cut:]], source.splitlines(keepends=True)])
        data = notebook({"cell_type": "code", "source": stored}, "other", ensure_ascii=chance.random() < 0.5).encode()
        start, end = sorted(chance.randint(0, len(source)) for _ in range(2))
        fixed = Document("a.ipynb", data).edited([edit(*position(source, start), *position(source, end), new, 1)])
        assert "".join(json.loads(fixed)["cells"][0]["source"]) == source[:start] + new + source[end:]
        assert fixed.endswith(data[data.rindex(b'"cell_type"') :])
