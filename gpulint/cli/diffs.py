"""Prints the changes that fixes would make."""

import sys
from collections.abc import Sequence

from gpulint.cli import console
from gpulint.edits.writing import Change
from gpulint.paths import display_path
from gpulint.report import diff
from gpulint.report.style import Style


def print_diff(changes: Sequence[Change]) -> None:
    style = Style.of(sys.stdout)
    for change in changes:
        text, applies = diff.render(change.path, change.before, change.after, style)
        console.out(text.encode(errors="surrogateescape") if style.width is None else text)
        if not applies:
            console.warn(
                f"the diff of {display_path(change.path)} will not apply as a patch: "
                "it rewrites characters that would act on a terminal or a CI log"
            )
