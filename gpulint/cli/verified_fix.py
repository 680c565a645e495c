"""`gpulint fix --verify`."""

import argparse
import itertools
import os
import sys
from typing import TextIO

from gpulint.cli import console, options, printing, verify
from gpulint.cli.diffs import print_diff
from gpulint.edits.writing import write_changes
from gpulint.fixing import Plan, Planner
from gpulint.report import summary
from gpulint.report.style import Style
from gpulint.report.text import dump_json, printable
from gpulint.verify.fixes import for_trials, judge_fixes
from gpulint.verify.launching.supervisor import with_template
from gpulint.verify.reports import json_format
from gpulint.verify.reports.text import TextReport
from gpulint.verify.results import Result


def run(args: argparse.Namespace, planner: Planner) -> int:
    launch, complete = verify.launch_for(args, show_output=False), planner.plan()
    if not complete.fixes:
        nothing = dump_json(json_format.of_fixes(Result(), [], set()))
        text = f"There is nothing to fix, so nothing was run.\n{_left(args, planner, complete, sys.stdout)}"
        console.out(nothing if args.output_format == "json" else text)
        return _status(args, complete, [], complete.remaining.failed)
    subject, runs = verify.subject_for(args, list(planner.paths), planner.linter), itertools.count(1)

    def announce(name: str) -> None:
        console.err(f"Run {next(runs)}: {printable(name)}\n")

    with with_template(subject.command, for_trials(launch)) as quick:
        judged = judge_fixes(planner, complete, lambda trial: subject.verify(trial, announce), quick)
    plan, result = judged.plan, judged.result
    change_sets = [] if args.diff or result.status == "not-run" else plan.change_sets
    failures = write_changes(change_sets)
    written = {change.path for changes in change_sets for change in changes} - failures.keys()
    if args.output_format == "json":
        console.out(dump_json(json_format.of_fixes(result, judged.verdicts, written)))
    else:
        overlay = {os.path.realpath(path): content for path, content in plan.overlay.items()}
        stream, show = (sys.stderr, console.err) if args.diff else (sys.stdout, console.out)
        report = TextReport(Style.of(stream), concise=args.output_format == "concise", overlay=overlay)
        number = sum(len(change.fixes) for change in plan.changes if change.path in written)
        print_diff(plan.changes if args.diff else [])
        show(report.of_fixes(result, judged.verdicts, f"Wrote {number}." if number else "Nothing was written."))
        show("" if result.status == "not-run" else _left(args, planner, plan, stream))
    rejected = any(verdict.judgement == "rejected" for _, verdict in judged.verdicts)
    failed = rejected or result.status == "failed" or plan.remaining.failed
    status = _status(args, plan, list(failures.values()), failed)
    return 2 if result.status == "not-run" else status


def _left(args: argparse.Namespace, planner: Planner, plan: Plan, stream: TextIO) -> str:
    """The findings that remain also decide the exit status, so they must not go unmentioned."""
    if not plan.remaining.findings:
        return ""
    return summary.of_check(
        plan.remaining, planner.paths, Style.of(stream), flags=options.scoping_flags(args), after_fix=True
    )


def _status(args: argparse.Namespace, plan: Plan, failures: list[str], failed: bool) -> int:
    problems = [*plan.problems, *failures]
    printing.print_left_out(plan.warnings, problems)
    return 2 if problems else int(failed and not args.exit_zero)
