"""Names the cause of a syntax error where it is one of the usual ones."""

import re
import unicodedata

from gpulint.source.unreadable import Unreadable

_CONFLICT = re.compile(r"^<{7} .*\n(?=(?:.*\n)*?={7}$)", re.MULTILINE)
_BARE_IDS = re.compile(r"(\w+)\s*=\s*(\d+(?:\s*,\s*\d+)+)")
_PYTHON_2 = {
    r"""(?:^|[:;])\s*print\s+[\w"'\[{]""": "a `print` statement",
    r"""(?:^|[:;])\s*exec\s+[\w"']""": "an `exec` statement",
    r"^\s*raise\s+[\w.]+\s*,": "`raise` with a comma",
    r"^\s*except\s+[\w.]+\s*,\s*\w+\s*:": "`except` with a comma",
    r"""^[^"'#]*<>""": "the `<>` operator",
    r"""^[^"'#]*[=(,+]\s*`[^`]+`""": "backticks",
    r"""^[^"'#]*\b\d+L\b""": "a long integer",
    r"""^[^"'#]*(?<![\w.])0[0-7]*[1-7][0-7]*(?![\w.])""": "an octal number without `0o`",
    r"""\bur["']""": "a `ur` string",
    r"\blambda\s*\(\w+\s*,": "a tuple parameter",
}


def merge_conflict(text: str) -> Unreadable | None:
    match = _CONFLICT.search(text) if "<<<<<<< " in text else None
    if match is None:
        return None
    line = text.count("\n", 0, match.start()) + 1
    return Unreadable("The file holds the markers of an unresolved merge conflict", "Finish the merge.", line)


def explain(text: str, line: int, column: int, reason: str) -> Unreadable:
    """`line` and `column` are the parser's place in `text`, from 1."""
    if conflict := merge_conflict(text):
        return conflict
    lines = text.removesuffix("\n").split("\n")
    if line > len(lines):
        line, column = len(lines), len(lines[-1]) + 1
    source = lines[line - 1]
    stray = source[column - 1 : column]
    if not stray.isascii() and not f"_{stray}".isidentifier():
        # It is invisible, or looks like the ASCII character that was meant.
        message = f"Syntax error: invalid character U+{ord(stray):04X} ({unicodedata.name(stray, 'unnamed').lower()})"
        return Unreadable(message, "Retype it in ASCII. Web pages and input methods bring these in.", line, column)
    for ids in _BARE_IDS.finditer(source):
        if ids.start() < column <= ids.end():
            numbers = ", ".join(re.findall(r"\d+", ids[2]))
            message = f"Syntax error: in `{ids[0]}`, only the first number goes to `{ids[1]}`"
            return Unreadable(message, f"Pass a list: write `{ids[1]}=[{numbers}]`.", line, ids.start() + 1)
    if keyword := re.search(r"\basync\s*=\s*(\w+)", source):
        message = "Syntax error: `async` is a keyword since Python 3.7"
        return Unreadable(message, f"Write `non_blocking={keyword[1]}`.", line, keyword.start() + 1)
    for pattern, construct in _PYTHON_2.items():
        if re.search(pattern, source[:500]):
            message = f"Syntax error: this is Python 2 code ({construct})"
            return Unreadable(message, "Port the file to Python 3, or exclude it.", line, column)
    indents = {other[0] for other in lines[max(0, line - 2) : line] if other.startswith((" ", "\t"))}
    if len(indents) > 1 and "dent" in reason.lower():
        message = "Syntax error: the indentation mixes tabs and spaces"
        return Unreadable(message, "Indent with only one of them.", line, column)
    return Unreadable(
        f"Syntax error: {_tidied(reason)}", "Nothing in the file is checked until it parses.", line, column
    )


def _tidied(reason: str) -> str:
    reason = re.sub(r"^parser error: | at byte range \d+\.\.\d+$", "", reason)
    reason = " ".join(reason.split())[:160]
    return reason[:1].lower() + reason[1:]
