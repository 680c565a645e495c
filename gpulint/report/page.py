"""A rule's Markdown page, set for a terminal."""

import re

from gpulint.report.style import Style

_BLOCK = re.compile(
    r"^```[^\n]*\n(?P<code>.*?)^```$|^#+ (?P<heading>[^\n]*)|^(?P<row>\|[^\n]*)"
    r"|^(?P<bullet> *(?:[-*]|\d+\.) )?(?P<prose>[^\n]+(?:\n(?! *(?:[-*] |\d+\. |```|\|))[^\n]+)*)",
    re.MULTILINE | re.DOTALL,
)


def render(page: str, style: Style) -> str:
    """Into a pipe or file, the Markdown as it is."""
    if style.width is None and not style.colour:
        return page
    return _BLOCK.sub(lambda block: _block(block, style), page)


def _block(block: re.Match[str], style: Style) -> str:
    if block["code"] is not None:
        return "\n".join(f"    {_code(line, style)}".rstrip() for line in block["code"].splitlines())
    if block["heading"]:
        return style.bold(style.yellow(block["heading"]))
    if block["row"]:
        return style.code_spans(block["row"])
    bullet = block["bullet"] or ""
    return bullet + style.code_spans(style.wrap(block["prose"], len(bullet), len(bullet)))


def _code(line: str, style: Style) -> str:
    return re.sub(r"(?:^|(?<=\s))# .*", lambda comment: style.dim(comment[0]), line)
