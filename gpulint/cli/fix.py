"""`gpulint fix`."""

import argparse
import sys
from collections.abc import Sequence

from gpulint.cli import console, options, printing, verify
from gpulint.cli.diffs import print_diff
from gpulint.cli.obstacles import Obstacles
from gpulint.diagnostics import Safety
from gpulint.edits.writing import write_changes
from gpulint.errors import UserError
from gpulint.fixing import FileChange, Plan, Planner
from gpulint.linting import Report
from gpulint.report import summary
from gpulint.report.style import Style
from gpulint.report.text import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [PATH ...] [--verify [-- COMMAND ...]]"
    options.add_input(parser)
    parser.add_argument("--diff", action="store_true", help="print the changes as a patch, and write nothing")
    parser.add_argument("--unsafe-fixes", action="store_true", help="include fixes that may change behaviour")
    verify.add_fix_arguments(parser)
    options.add_output(parser)
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    _refuse_conflicts(args)
    verify.refuse_stray_flags(args)
    linter = options.linter_for(args, use_baseline=not args.no_baseline)
    paths, overlay = options.read_input(args)
    obstacle = None if args.diff or overlay else Obstacles(paths, linter.configuration)
    planner = Planner(linter, paths, unsafe=args.unsafe_fixes, overlay=overlay, obstacle=obstacle)
    if args.verify:
        from gpulint.cli import verified_fix

        return verified_fix.run(args, planner)
    plan = planner.plan()
    # Files first: whatever then happens to the output, the work is done.
    failures = {} if args.diff or overlay else write_changes(plan.change_sets)
    remaining = linter.check(paths) if failures else plan.remaining
    printing.print_warnings(remaining, paths)
    if args.diff:
        _preview(plan)
    else:
        for path, data in overlay.items():
            console.out(plan.overlay.get(path, data))
        _report([change for change in plan.changes if change.path not in failures], remaining, paths, args)
    printing.print_left_out(plan.warnings, [*plan.problems, *failures.values()])
    if plan.problems or failures:
        return 2
    return int(bool(plan.changes if args.diff else remaining.failed) and not args.exit_zero)


def _refuse_conflicts(args: argparse.Namespace) -> None:
    if args.verify and options.uses_stdin(args):
        raise UserError("--verify runs files, so it cannot read standard input")
    if args.verify and args.output_format not in (*printing.FOR_PEOPLE, "json"):
        raise UserError(f"--verify has no {args.output_format} format. Use full, concise or json.")
    if args.diff and not args.verify and args.output_format not in printing.FOR_PEOPLE:
        raise UserError(
            f"--diff prints a patch. For the edits, run `gpulint check --output-format {args.output_format}`."
        )


def _preview(plan: Plan) -> None:
    print_diff(plan.changes)
    console.err(summary.of_fixes(_codes(plan.changes), Style.of(sys.stderr), "Would fix"))
    unsafe = sum(bool(finding.fix and finding.fix.safety is Safety.UNSAFE) for finding in plan.remaining.findings)
    if unsafe:
        console.err(f"--unsafe-fixes would add {count(unsafe, 'fix')}.\n")


def _report(written: Sequence[FileChange], remaining: Report, paths: Sequence[str], args: argparse.Namespace) -> None:
    # With standard input, standard output carries the fixed source.
    stream, show = (sys.stderr, console.err) if options.uses_stdin(args) else (sys.stdout, console.out)
    style = Style.of(stream)
    show(printing.render(remaining, args.output_format, style))
    if args.output_format in printing.FOR_PEOPLE:
        show(summary.of_fixes(_codes(written), style) if written else "")
        show(summary.of_check(remaining, paths, style, flags=options.scoping_flags(args), after_fix=True))
    elif written:
        console.err(summary.of_fixes(_codes(written), Style.of(sys.stderr)))


def _codes(changes: Sequence[FileChange]) -> dict[str, list[str]]:
    return {change.path: [fix.origin.code for fix in change.fixes] for change in changes}
