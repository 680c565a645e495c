"""`gpulint check`."""

import argparse
import sys

from gpulint.cli import console, options, printing
from gpulint.errors import UserError
from gpulint.report import summary
from gpulint.report.style import Style


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [PATH ...]"
    options.add_input(parser)
    options.add_output(parser).add_argument("--statistics", action="store_true", help="show counts by rule instead")
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    if args.statistics and args.output_format not in (*printing.FOR_PEOPLE, "json"):
        raise UserError(f"--statistics has no {args.output_format} format. Use full, concise or json.")
    linter = options.linter_for(args, use_baseline=not args.no_baseline)
    paths, overlay = options.read_input(args)
    report = linter.check(paths, overlay)
    printing.print_warnings(report, paths)
    style = Style.of(sys.stdout)
    if args.statistics:
        from gpulint.report import statistics

        console.out(
            statistics.render_json(report) if args.output_format == "json" else statistics.render(report, style)
        )
    else:
        console.out(printing.render(report, args.output_format, style))
    if args.output_format in printing.FOR_PEOPLE:
        console.out(summary.of_check(report, paths, style, flags=options.scoping_flags(args)))
    return int(report.failed and not args.exit_zero)
