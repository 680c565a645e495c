"""A file's change as a unified diff that `git apply` and `patch -p1` take."""

import difflib
import re

from gpulint.paths import display_path
from gpulint.report.style import Style
from gpulint.report.text import printable

# Harmless in a pipe, and needed there for the patch to apply: form feeds, CRLF and bytes that are not UTF-8.
_KEPT_IN_PATCH = re.compile(r"(\f|\r\Z|[\udc80-\udcff]+)")
_NO_NEWLINE = "\\ No newline at end of file"


def render(path: str, before: bytes | None, after: bytes, style: Style) -> tuple[str, bool]:
    """The diff, with bytes that are not UTF-8 as surrogates, and whether it is free of escapes and so applies."""
    name = display_path(path)
    end = "\t" if " " in name else ""  # how patch knows where such a name ends
    source, before = "/dev/null" if before is None else f"a/{printable(name)}{end}", before or b""
    only_cr = b"\r" in before and b"\n" not in before
    old, new = (_lines(data.replace(b"\r", b"\n") if only_cr else data) for data in (before, after))
    lines = [style.bold(f"--- {source}"), style.bold(f"+++ b/{printable(name)}{end}")]
    exact = printable(name) == name and not only_cr
    paints = {"+": style.green, "-": style.red, "@": style.cyan}
    for line in list(difflib.unified_diff(old, new))[2:]:
        text = line.removesuffix("\n")
        shown = _for_patch(text) if style.width is None else printable(text.removesuffix("\r"))
        exact &= style.width is not None or shown == text
        lines.append(paints[line[0]](shown) if line[0] in paints else shown)
        if text == line:
            lines.append(_NO_NEWLINE)
    return "".join(f"{line}\n" for line in lines), exact


def _lines(data: bytes) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", data.decode(errors="surrogateescape"))


def _for_patch(line: str) -> str:
    if re.match(r"\s*::\S.*::", line):  # a workflow command, which a kept character could hide from `printable`
        return printable(line)
    return "".join(part if index % 2 else printable(part) for index, part in enumerate(_KEPT_IN_PATCH.split(line)))
