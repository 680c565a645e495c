"""Writes the comment that hides one finding."""

from lsprotocol import types

from gpulint.server.texts import Text
from gpulint.source.lexing import STRING_OR_COMMENT
from gpulint.source.positions import LineIndex, with_lf
from gpulint.source.suppression import Suppressions


def suppression(text: Text, line: int, code: str) -> types.TextEdit:
    """A comment counts on any line of the statement, so it goes on the first that can hold one."""
    source = with_lf(text.code)
    index = LineIndex(source)
    end = _end_of_code(source, index.offset(line, 1))
    named = [each for each in Suppressions(source).on_lines(end, end) if each.selector]
    at = text.position(*index.position(named[-1].end if named else end))
    return types.TextEdit(types.Range(at, at), f", {code}" if named else f"  # gpulint: ignore[{code}]")


def _end_of_code(source: str, start: int) -> int:
    """The first line end that is in no string and follows no backslash."""
    plain = STRING_OR_COMMENT.sub(lambda match: "_" * len(match[0]), source).replace("\\\n", "__") + "\n"
    return plain.index("\n", start)
