"""From bytes to text, by Python's rules for source files."""

import codecs
import json
import re
import tokenize
from contextlib import suppress
from typing import NamedTuple

from gpulint.source.positions import LineIndex
from gpulint.source.unreadable import Unreadable

_CORRECT_THE_COMMENT = "Correct the `coding` comment, or remove it and save the file as UTF-8."


class Decoded(NamedTuple):
    text: str
    """Without the BOM, with the file's own line ends."""
    encoding: str
    bom: bytes


def decode(data: bytes, *, may_declare: bool = True) -> Decoded:
    """Raises `Unreadable`. Notebooks are JSON, and may not declare an encoding."""
    if b"\0" in data:
        raise Unreadable(
            "The file holds NUL bytes: it is binary, or saved as UTF-16 or UTF-32, which Python cannot read",
            "Save the file as UTF-8, or exclude it.",
        )
    if data.startswith(b"version https://git-lfs."):
        raise Unreadable("The file is a Git LFS pointer, not the content", "Run `git lfs pull`, or exclude the file.")
    body = data.removeprefix(codecs.BOM_UTF8)
    bom = data[: len(data) - len(body)]
    encoding = _source_encoding(bom, body) if may_declare else "utf-8"
    with suppress(LookupError, UnicodeError):
        # Python refuses an encoding, such as UTF-16, in which the comment that names it would not be one.
        if "#".encode(encoding) == b"#":
            try:
                return Decoded(body.decode(encoding), encoding, bom)
            except UnicodeDecodeError as error:
                raise _undecodable(body, error.start, encoding, may_declare) from None
    message = f"The file declares the encoding `{encoding}`, which is unfit for Python source"
    raise Unreadable(message, _CORRECT_THE_COMMENT)


def encode(text: str) -> bytes:
    """Text as its file would hold it, since a `coding` comment speaks of bytes. Raises `Unreadable`."""
    encoding = _source_encoding(b"", text.encode(errors="replace"))
    try:
        return text.encode(encoding)
    except (UnicodeEncodeError, LookupError) as error:
        line, column = LineIndex(text).position(getattr(error, "start", 0))
        message = f"The file's encoding, {encoding}, cannot hold this character"
        raise Unreadable(message, _CORRECT_THE_COMMENT, line, column) from None


def decode_leniently(data: bytes) -> str:
    """Some text for any bytes: for display, and for files in which only ASCII matters."""
    try:
        return decode(data).text
    except Unreadable:
        # PowerShell saves the output of `pip freeze` as UTF-16.
        return data.decode(json.detect_encoding(data), "replace")


def _source_encoding(bom: bytes, body: bytes) -> str:
    """That of the body alone, without its BOM."""
    # tokenize wants these lines in UTF-8, where the interpreter lets them be in the encoding that they declare.
    lines = re.sub(rb"[\x80-\xff]", b"?", b"".join(body.splitlines(keepends=True)[:2]))
    unread = (bom + lines).splitlines(keepends=True)
    count = len(unread)
    try:
        return tokenize.detect_encoding(lambda: unread.pop(0) if unread else b"")[0].removesuffix("-sig")
    except SyntaxError as error:
        cause = "contradicts its UTF-8 BOM" if bom else f"cannot be used ({error.msg})"
        raise Unreadable(f"The file's `coding` comment {cause}", _CORRECT_THE_COMMENT, count - len(unread)) from None


def _undecodable(body: bytes, offset: int, encoding: str, may_declare: bool) -> Unreadable:
    before = body[:offset].decode(encoding, "replace")
    line, column = LineIndex(before).position(len(before))
    byte = f"byte 0x{body[offset]:02x}"
    if encoding != "utf-8":
        message = f"The file declares the encoding {encoding}, but {byte} is not valid in it"
        return Unreadable(message, "Correct the `coding` comment, or save the file in that encoding.", line, column)
    if not may_declare:
        return Unreadable(f"The file is not valid UTF-8 ({byte})", "Save the file as UTF-8.", line, column)
    return Unreadable(
        f"The file is not valid UTF-8 ({byte}) and declares no other encoding",
        "Save it as UTF-8, or name its encoding on the first line, such as `# coding: latin-1` or `# coding: gbk`.",
        line,
        column,
    )
