"""`gpulint inspect`."""

import argparse
import os
import re
import sys

from gpulint.cli import console, options
from gpulint.errors import UserError
from gpulint.report import beliefs
from gpulint.report.style import Style

# A column may follow, so that a place can be pasted from a finding.
_PLACE = re.compile(r"(?P<path>.+?):(?:cell ?(?P<cell>\d{1,9}):)?(?P<line>\d{1,9})(?::\d+)?:?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("place", metavar="FILE:LINE", help="such as train.py:40, or 'train.ipynb:cell 3:2'")
    parser.add_argument("--output-format", choices=["full", "json"], default="full", help="(default: full)")
    options.add_settings(parser, with_rules=False)


def run(args: argparse.Namespace) -> int:
    place = _PLACE.fullmatch(args.place)
    if place is None:
        raise UserError(f"`{args.place}` names no line. Write FILE:LINE, such as `train.py:40`.")
    linter = options.linter_for(args, use_baseline=False)
    settings = linter.configuration.of_file(os.path.abspath(place["path"]))
    cell = int(place["cell"]) if place["cell"] else None
    found = linter.workspace.inspect(place["path"], cell, int(place["line"]), linter.options_for(settings))
    console.out(
        beliefs.render_json(found) if args.output_format == "json" else beliefs.render(found, Style.of(sys.stdout))
    )
    return 0
