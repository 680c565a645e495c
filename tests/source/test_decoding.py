import ast

import pytest

from gpulint.source.decoding import decode, decode_leniently
from gpulint.source.unreadable import Unreadable


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x = 'é'", "utf-8"),
        ("x = 'é'", "utf-8-sig"),
        ("# coding: utf-8\nx = 'é'", "utf-8-sig"),
        ("# -*- coding: utf-8-unix -*-\nx = 'é'", "utf-8"),
        ("#!/usr/bin/python é\r# vim: fileencoding=latin-1\rx = 'é'", "latin-1"),
        ("# coding: gbk 作者\r\nx = '模型'", "gbk"),
        ("# 作者\n# coding: gbk\nx = '模型'", "gbk"),
        ("# coding: latin-1-dos\nx = 'é'", "latin-1"),
        ("\n# coding=GBK\nx = '模型'", "gbk"),
        ("import os\n# coding: latin-1\nx = 'é'", "utf-8"),
        ("\n\n# coding: latin-1\nx = 'é'", "utf-8"),
    ],
)
def test_follows_python_s_rules(text, encoding):
    data = text.encode(encoding)
    decoded = decode(data)
    assert decoded.text == text
    assert decoded.bom + text.encode(decoded.encoding) == data
    assert ast.dump(ast.parse(data)) == ast.dump(ast.parse(text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_empty_file(encoding):
    assert decode("".encode(encoding)).text == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_requirements_may_be_in_any_unicode_encoding(encoding):
    assert decode_leniently("torch==2.1\r\n".encode(encoding)) == "torch==2.1\r\n"


@pytest.mark.parametrize(
    ("data", "cause", "place"),
    [
        ("x = 1".encode("utf-16"), "UTF-16", (1, 1)),
        ("x = 1".encode("utf-16-be"), "UTF-16", (1, 1)),
        ("x = 1".encode("utf-32"), "UTF-32", (1, 1)),
        (b"\x7fELF\0\0\1", "binary", (1, 1)),
        ("x = 1\r\ny = '模型'".encode("gbk"), "# coding: gbk", (2, 7)),
        ("y = 'café'".encode("latin-1"), "# coding: latin-1", (1, 9)),
        ("# coding: ascii\n'é'".encode(), "declares the encoding ascii", (2, 2)),
        (b"#!python\n# coding: klingon", "unknown encoding: klingon", (2, 1)),
        (b"# coding: hex", "`hex`", (1, 1)),
        (b"# coding: undefined", "`undefined`", (1, 1)),
        (b"# coding: utf-16\n\n", "`utf-16`", (1, 1)),
        (b"# coding: utf-16\n", "`utf-16`", (1, 1)),
        ("# coding: gbk".encode("utf-8-sig"), "contradicts its UTF-8 BOM", (1, 1)),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS", (1, 1)),
    ],
)
def test_a_refusal_names_its_cause(data, cause, place):
    with pytest.raises(Unreadable) as caught:
        decode(data)
    assert cause in caught.value.message + caught.value.help
    assert (caught.value.line, caught.value.column) == place
