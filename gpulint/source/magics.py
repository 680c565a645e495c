"""Turns a notebook cell into plain Python of the same length, so that every offset holds for both."""

import re
from typing import NamedTuple

from gpulint.source.lexing import STRING_OR_COMMENT, assignment_end, logical_line_end

_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*%%(\S+)([^\n]*)\n?")
_RUNS_PYTHON = frozenset({"time", "timeit", "capture", "prun", "debug", "px", "wandb", "memit"})
_RUNS_SHELL = frozenset({"bash", "sh", "shell", "system", "sx", "!"})
_WRITES_FILE = frozenset({"writefile", "file"})
_REST = r"(?:[^\n\\]|\\[\s\S]?)*"
_AUTOMAGICS = "pip|conda|mamba|cd|ls|ll|cat|cp|mv|rm|rmdir|mkdir|env|set_env|run|matplotlib|load_ext|autoreload|time"
_MAGIC_LINE = re.compile(
    rf"[ \t]*(?P<command>[%!?/,;]{_REST}"
    rf"|(?:{_AUTOMAGICS})[ \t]+(?!(?:if|in|is|and|or|not)\b)(?:[\w~$\"']|[-/.]+[\w/.]|\.\.){_REST})"
)
_MAGIC_VALUE = re.compile(rf"(?:[ \t]|\\\n)*(?P<command>(?:!(?!=)|%[ \t]*[^\W\d]){_REST})")
_WHOLE_LINE = re.compile(r"[ \t]*(?P<command>.*)", re.DOTALL)
_TIMED_STATEMENT = re.compile(r"%?time[ \t]+(?![-%!]|(?:for|while|with|if)\b)(?=\S)")


class Command(NamedTuple):
    """A magic or shell command, without its `%` or `!`."""

    start: int
    text: str
    is_shell: bool


class WrittenFile(NamedTuple):
    name: str
    appends: bool
    start: int


class Cell(NamedTuple):
    python: str
    commands: list[Command]
    written: WrittenFile | None = None


def translate(source: str) -> Cell:
    if source.lstrip().startswith(">>> "):  # a pasted session, which IPython runs without its prompts
        return Cell(_blank(source), [])
    magic = _CELL_MAGIC.match(source)
    if not magic:
        return _translate_lines(source)
    name, arguments, body = magic[1], magic[2].split(), magic.end()
    if name in _RUNS_PYTHON:
        return translate(_blank(source[:body]) + source[body:])
    if name in _RUNS_SHELL or (name == "script" and arguments[-1:] in (["bash"], ["sh"])):
        return Cell(_blank(source), [Command(body, source[body:], is_shell=True)])
    if name in _WRITES_FILE:
        target = " ".join(word for word in arguments if not word.startswith("-")).strip("\"'")
        return Cell(_blank(source), [], WrittenFile(target, "-a" in arguments or "--append" in arguments, body))
    return Cell(_blank(source), [])


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _translate_lines(source: str) -> Cell:
    pieces: list[str] = []
    commands = []
    position = 0
    while position < len(source):
        magic = _magic_in_line(source, position)
        if magic is None:
            end = logical_line_end(source, position) + 1
            pieces.append(source[position:end])
        else:
            start, is_value = magic.start("command"), magic.re is _MAGIC_VALUE
            pieces.append(source[position:start])
            if not is_value and (timed := _TIMED_STATEMENT.match(source, start)):
                end = timed.end()
                pieces.append("0;".ljust(end - start))
            else:
                end = magic.end()
                # A statement must remain, for the magic may be all that a block holds.
                pieces.append(("_" if is_value else "0") + _blank(source[start + 1 : end]))
                text = source[start:end].lstrip("%!")
                commands.append(Command(end - len(text), text, is_shell=source[start] == "!"))
        position = end
    return Cell("".join(pieces), commands)


def _magic_in_line(source: str, start: int) -> re.Match[str] | None:
    """As IPython finds it: at the start, after the first `=` whatever the target is, or as a `?` at the end."""
    if magic := _MAGIC_LINE.match(source, start):
        return magic
    value = assignment_end(source, start)
    if value is not None and (magic := _MAGIC_VALUE.match(source, value)):
        return magic
    end = logical_line_end(source, start)
    asks_for_help = STRING_OR_COMMENT.sub("_", source[start:end]).rstrip().endswith("?")
    return _WHOLE_LINE.match(source, start, end) if asks_for_help else None
