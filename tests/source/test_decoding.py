import pytest

from gpulint.source.decoding import decode
from gpulint.source.unreadable import Unreadable


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x = 'é'", "utf-8"),
        ("x = 'é'", "utf-8-sig"),
        ("# coding: utf-8\nx = 'é'", "utf-8-sig"),
        ("# -*- coding: utf-8-unix -*-\nx = 'é'", "utf-8"),
        ("#!/usr/bin/python é\r# vim: fileencoding=latin-1\rx = 'é'", "latin-1"),
        ("\n# coding=GBK\nx = '模型'", "gbk"),
        ("import os\n# coding: latin-1\nx = 'é'", "utf-8"),
        ("\n\n# coding: latin-1\nx = 'é'", "utf-8"),
    ],
)
def test_follows_python_s_rules(text, encoding):
    assert decode(text.encode(encoding)).text == text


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
        (b"#!python\n# coding: klingon", "`klingon`", (2, 1)),
        (b"# coding: hex", "`hex`", (1, 1)),
        (b"# coding: utf-16\n", "`utf-16`", (1, 1)),
        ("# coding: gbk".encode("utf-8-sig"), "BOM but declares gbk", (1, 1)),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS", (1, 1)),
    ],
)
def test_a_refusal_names_its_cause(data, cause, place):
    with pytest.raises(Unreadable) as caught:
        decode(data)
    assert cause in caught.value.message + caught.value.help
    assert (caught.value.line, caught.value.column) == place
