"""`gpulint explain`."""

import argparse
import sys

from gpulint import catalog
from gpulint.cli import console
from gpulint.config.layer import unknown_rule
from gpulint.errors import UserError
from gpulint.report import page
from gpulint.report.style import Style


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", metavar="RULE", help="a code (GPU101), a name (hardcoded-cuda) or a prefix (GPU1)")


def run(args: argparse.Namespace) -> int:
    codes = catalog.codes_for(args.rule) or catalog.codes_for(args.rule.upper())
    if not codes:
        raise UserError(unknown_rule(args.rule))
    style = Style.of(sys.stdout)
    console.out("\n".join(page.render(catalog.rules()[code].page, style) for code in sorted(codes)))
    return 0
