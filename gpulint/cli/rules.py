"""`gpulint rules`."""

import argparse
import sys

from gpulint.cli import console
from gpulint.report import rule_list
from gpulint.report.style import Style


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-format", choices=["text", "json"], default="text", help="(default: text)")


def run(args: argparse.Namespace) -> int:
    console.out(rule_list.render_json() if args.output_format == "json" else rule_list.render(Style.of(sys.stdout)))
    return 0
