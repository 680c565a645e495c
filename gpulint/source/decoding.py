"""From bytes to text, by Python's rules for source files."""

import codecs
import re
from typing import NamedTuple

from gpulint.source.positions import LineIndex
from gpulint.source.unreadable import Unreadable

_DECLARATION = re.compile(rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)")
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_SAVE_AS_UTF8 = "Save the file as UTF-8."


class Decoded(NamedTuple):
    text: str
    """Without the BOM, with the file's own line ends."""
    encoding: str
    bom: bytes


def decode(data: bytes, *, may_declare: bool = True) -> Decoded:
    """Raises `Unreadable`. Notebooks are JSON, and may not declare an encoding."""
    if wide := _wide_encoding(data):
        raise Unreadable(f"The file is saved as {wide}, which Python cannot read", _SAVE_AS_UTF8)
    if b"\0" in data:
        raise Unreadable("The file is binary: it holds NUL bytes", "Restore the file, or exclude it.")
    if data.startswith(b"version https://git-lfs."):
        raise Unreadable("The file is a Git LFS pointer, not the content", "Run `git lfs pull`, or exclude the file.")
    bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    body = data[len(bom) :]
    declared = _declared_encoding(body) if may_declare else None
    if bom and declared not in (None, "utf-8"):
        raise Unreadable(f"The file starts with a UTF-8 BOM but declares {declared}", "Remove the declaration.")
    encoding = declared or "utf-8"
    try:
        return Decoded(body.decode(encoding), encoding, bom)
    except UnicodeDecodeError as error:
        raise _undecodable(body, error.start, declared, may_declare) from None


def decode_leniently(data: bytes) -> str:
    """Some text for any bytes: for display, and for files in which only ASCII matters."""
    try:
        return decode(data).text
    except Unreadable:
        return data.decode(_wide_encoding(data) or "utf-8-sig", "replace").removeprefix("\ufeff")


def _wide_encoding(data: bytes) -> str | None:
    for mark, name in _WIDE_MARKS.items():
        if data.startswith(mark):
            return name
    start = data[:40]
    for zeros, letters, name in ((start[1::2], start[::2], "UTF-16-LE"), (start[::2], start[1::2], "UTF-16-BE")):
        if len(zeros) > 1 and not any(zeros) and all(letters):
            return name
    return None


def _declared_encoding(body: bytes) -> str | None:
    match = _DECLARATION.match(body)
    if not match:
        return None
    name = match[1].decode()
    # Python accepts an editor's suffix on these, as in `utf-8-unix`.
    common = re.match(r"(utf-8|latin-1|iso-8859-1|iso-latin-1)(?:-|$)", name.lower().replace("_", "-"))
    if common:
        return "utf-8" if common[1] == "utf-8" else "latin-1"
    try:
        if rb"# coding: \u".decode(name) == r"# coding: \u":
            return codecs.lookup(name).name
    except (LookupError, UnicodeError):
        pass
    raise Unreadable(
        f"The file declares the encoding `{name}`, which is unknown or unfit for Python source",
        "Correct the `coding` comment, or remove it and save the file as UTF-8.",
        line=LineIndex(match[0].decode("latin-1")).position(match.end())[0],
    )


def _undecodable(body: bytes, offset: int, declared: str | None, may_declare: bool) -> Unreadable:
    before = body[:offset].decode(declared or "utf-8", "replace")
    line, column = LineIndex(before).position(len(before))
    byte = f"byte 0x{body[offset]:02x}"
    if declared:
        message = f"The file declares the encoding {declared}, but {byte} is not valid in it"
        return Unreadable(message, "Correct the `coding` comment, or save the file in that encoding.", line, column)
    if not may_declare:
        return Unreadable(f"The file is not valid UTF-8 ({byte})", _SAVE_AS_UTF8, line, column)
    guess = "gbk" if _looks_like_gbk(body) else "latin-1"
    return Unreadable(
        f"The file is not valid UTF-8 ({byte}) and declares no other encoding",
        f"Save it as UTF-8, or name its encoding on the first line, such as `# coding: {guess}`.",
        line,
        column,
    )


def _looks_like_gbk(body: bytes) -> bool:
    try:
        body.decode("gbk")
    except UnicodeDecodeError:
        return False
    return re.search(rb"[\xa1-\xfe]{2}", body) is not None
