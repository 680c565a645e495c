"""`gpulint baseline`."""

import argparse

from gpulint.baseline import store
from gpulint.cli import console, options, printing
from gpulint.edits.writing import write
from gpulint.paths import display_path
from gpulint.recording import record
from gpulint.report.text import count, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [PATH ...]"
    parser.add_argument("paths", nargs="*", metavar="PATH", help="the files and folders to record (default: .)")
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    linter = options.linter_for(args, use_baseline=False)
    paths = args.paths or ["."]
    report = linter.check(paths)
    printing.print_warnings(report, paths)
    recording = record(paths, report, linter.configuration)
    for file in recording.unchecked:
        console.warn(f"{display_path(file)} cannot be checked, so its entries are kept. `gpulint check` says why.")
    for file in recording.suspects if recording.hidden else ():
        console.warn(
            f"{display_path(file)} cannot be checked and may hide {count(recording.hidden, 'recorded finding')} in "
            "other files, whose entries are kept. Mend or exclude it, and record again."
        )
    for path, entries in recording.baselines.items():
        write(path, store.encode(entries))
        recorded = f"Recorded {count(len(entries), 'finding')} in {printable(display_path(path))}."
        checks = "checks with the same --baseline" if args.baseline else "checks now"
        console.out(f"{recorded} Commit it: {checks} report only new findings.\n")
    return 0
