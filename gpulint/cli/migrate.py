"""`gpulint migrate`."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from gpulint.cli import console, verify
from gpulint.cli.diffs import print_diff
from gpulint.cli.obstacles import Obstacles
from gpulint.config.settings import Configuration
from gpulint.edits.writing import write_changes
from gpulint.errors import UserError
from gpulint.migrate import report
from gpulint.migrate.conversion import Conversion, convert
from gpulint.report import diff
from gpulint.report.style import Style
from gpulint.report.text import dump_json, printable

if TYPE_CHECKING:
    from gpulint.verify.results import Result

_PROOF_STEPS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] SCRIPT [--verify [-- ARGUMENTS ...]]"
    parser.add_argument("script", metavar="SCRIPT", help="the script that starts training")
    parser.add_argument("--diff", action="store_true", help="print the changes as a patch, and write nothing")
    parser.add_argument("--verify", action="store_true", help="run it before and after, and write only if that holds")
    parser.add_argument("--output-format", choices=("full", "concise", "json"), default="full", help="(default: full)")
    verify.add_launch_options(parser, f"stop each run after N optimizer steps (default: {_PROOF_STEPS})")


def run(args: argparse.Namespace) -> int:
    verify.refuse_stray_flags(args, ("backend", "steps", "timeout"))
    if args.gpus == 1:
        raise UserError("--gpus must be 2 or more")
    conversion, arguments = convert(args.script), getattr(args, "command", [])
    status = "declined" if conversion.obstacles else "converted" if conversion.changes else "unchanged"
    if not args.diff:
        _require_writable(conversion, args.script)
    result = _prove(conversion, args) if args.verify and status == "converted" else None
    status = "rejected" if result and result.status != "passed" else status
    is_written = status == "converted" and not args.diff
    if is_written and (failures := write_changes([conversion.changes])):
        raise UserError(next(iter(failures.values())))
    launch = conversion.launch(args.gpus or verify.DEFAULT_GPUS, arguments)
    if args.output_format == "json":
        _print_json(conversion, status, is_written, launch, result)
    else:
        _print_text(conversion, status, is_written, launch, result, args)
    return 2 if result and result.status == "not-run" else int(status in ("declined", "rejected"))


def _require_writable(conversion: Conversion, script: str) -> None:
    obstacle = Obstacles([script], Configuration(isolated=True))
    for change in conversion.changes:
        if change.before is None and os.path.lexists(change.path):
            raise UserError(f"{change.path} is in the way of the helper module")
        if change.before is not None and (reason := obstacle(change.path)):
            raise UserError(reason)


def _prove(conversion: Conversion, args: argparse.Namespace) -> "Result":
    from gpulint.migrate.proof import prove

    args.steps, args.nodes = args.steps or _PROOF_STEPS, None
    launch = verify.launch_for(args, show_output=False)
    return prove(conversion, args.command, launch, lambda name: console.err(f"Running {printable(name)}\n"))


def _print_json(conversion: Conversion, status: str, is_written: bool, launch: str, result: "Result | None") -> None:
    from gpulint.verify.reports import json_format

    diffs = [diff.render(each.path, each.before, each.after, Style())[0] for each in conversion.changes]
    proof = result and json_format.of_run(result, [])
    console.out(dump_json({**report.as_json(conversion, status, is_written, launch, diffs), "verify": proof}))


def _print_text(
    conversion: Conversion,
    status: str,
    is_written: bool,
    launch: str,
    result: "Result | None",
    args: argparse.Namespace,
) -> None:
    stream, show = (sys.stderr, console.err) if args.diff else (sys.stdout, console.out)
    style, concise = Style.of(stream), args.output_format == "concise"
    if args.diff:
        print_diff(conversion.changes)
    show(report.remarks(conversion, style, concise))
    if result is not None:
        from gpulint.verify.reports.text import TextReport

        overlay = {os.path.realpath(each.path): each.after for each in conversion.changes}
        show(TextReport(style, concise=concise, overlay=overlay).of_run(result, []) + "\n")
    show(report.closing(conversion, status, is_written, launch, style))
