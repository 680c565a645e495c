"""What `gpulint migrate` says, to people and to programs. JSON fields may be added, never changed."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpulint.migrate.conversion import Conversion, Message
from gpulint.paths import display_path
from gpulint.report.style import Style
from gpulint.report.text import count, place, printable

_VERSION = 1


def _messages(label: str, messages: Sequence[Message], style: Style, concise: bool) -> Iterator[str]:
    paint = style.red if label == "obstacle" else style.cyan
    for each in messages:
        if concise:
            yield f"{place(each.location)}: {label}: {printable(each.message)}. {printable(each.help)}"
            continue
        yield f"{style.bold(paint(label))}: {style.bold(style.wrap(printable(each.message), len(label) + 2, 4))}"
        yield f"    {style.blue('-->')} {place(each.location)}"
        if each.line:
            yield f"{style.blue(f'{each.location.line:>4} |')} {printable(each.line)}"
        yield f"{style.bold('help')}: {style.code_spans(style.wrap(printable(each.help), 6, 6))}\n"


def remarks(conversion: Conversion, style: Style, concise: bool) -> str:
    lines = [
        *_messages("obstacle", conversion.obstacles, style, concise),
        *_messages("note", conversion.notes, style, concise),
    ]
    return "".join(f"{line}\n" for line in lines)


def closing(conversion: Conversion, status: str, is_written: bool, launch: str, style: Style) -> str:
    if status == "declined":
        return style.bold(f"Not converted: {count(len(conversion.obstacles), 'obstacle')}. Nothing was changed.") + "\n"
    if status == "rejected":
        return style.bold("The runs do not prove the conversion, so nothing was changed.") + "\n"
    files = [printable(display_path(each.path)) + " (new)" * (each.before is None) for each in conversion.changes]
    did = f"{'Converted' if is_written else 'Would convert'} to DDP: {', '.join(files)}."
    headline = "This program is converted already. Nothing was changed." if status == "unchanged" else did
    command = style.cyan(printable(launch))
    return f"{style.bold(style.green(headline))}\nStart it with one process for each GPU:\n  {command}\n"


def as_json(conversion: Conversion, status: str, is_written: bool, launch: str, diffs: Sequence[str]) -> dict[str, Any]:
    files = [
        {"path": display_path(each.path), "created": each.before is None, "diff": diff}
        for each, diff in zip(conversion.changes, diffs, strict=True)
    ]
    return {
        "version": _VERSION,
        "status": status,
        "written": is_written,
        "files": files,
        "obstacles": list(map(_message, conversion.obstacles)),
        "notes": list(map(_message, conversion.notes)),
        "launch": launch if status in ("converted", "unchanged") else None,
    }


def _message(each: Message) -> dict[str, Any]:
    at = each.location
    return {
        "path": display_path(at.path),
        "line": at.line,
        "column": at.column,
        "message": each.message,
        "help": each.help,
    }
