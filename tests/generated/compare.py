"""Runs generated programs before and after their safe fixes, and exits with 1 if any differs."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

from tests.generated import trials
from tests.generated.programs import generate


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.generated.compare", description=__doc__)
    parser.add_argument("--count", type=int, default=200, metavar="N", help="how many programs (default: 200)")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save those that differ or fail in FOLDER/SEED")
    parser.add_argument("--run-all", action="store_true", help="also run unchanged programs, to test the generator")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program, and run nothing")
    args = parser.parse_args(arguments)
    if args.count < 1:
        parser.error("--count must be at least 1")
    return args


def show(program):
    for line in program.describe():
        print(f"# {line}")
    for arguments in program.command_lines:
        print("# run: python main.py", *arguments)
    for name, text in program.files.items():
        print(f"\n# ---- {name}\n{text}", end="")


def report(trial):
    problem = f"fails before any fix: {trial.fault}" if trial.fault else f"differs: {trial.difference}"
    return "\n".join([f"seed {trial.program.seed} {problem}", *trial.program.describe(), *trial.diff(), ""])


def _by_code(some):
    counts = Counter(code for trial in some for code in trial.codes)
    return f" ({', '.join(f'{code}: {count}' for code, count in sorted(counts.items()))})" if counts else ""


def main(arguments=None):
    args = parse(arguments)
    if args.show is not None:
        show(generate(args.show))
        return 0
    started = time.monotonic()
    planned = [trials.fix(generate(seed)) for seed in range(args.first_seed, args.first_seed + args.count)]
    planned_at = time.monotonic()
    changed = [trial for trial in planned if trial.is_changed]
    ran = planned if args.run_all else changed
    trials.run(ran)
    for trial in ran:
        if trial.fault or trial.difference:
            print(report(trial))
            if args.keep:
                trial.save(args.keep / str(trial.program.seed))
    differing = [trial for trial in ran if trial.difference]
    print(f"Generated {len(planned)} programs, {sum(not trial.program.traps for trial in planned)} without traps.")
    print(f"A fix changed {len(changed)}{_by_code(changed)}.")
    print(f"Ran {len(ran)}, of which {sum(bool(trial.fault) for trial in ran)} failed before any fix.")
    print(f"Differences: {len(differing)}{_by_code(differing)}.")
    print(f"Fixing took {planned_at - started:.0f} s, and running {time.monotonic() - planned_at:.0f} s.")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
