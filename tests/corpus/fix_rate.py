"""Applies the safe fixes to a sample of old repositories, and counts the hard-coded devices that they remove.

    python -m tests.corpus.fix_rate --clones FOLDER

`FOLDER` holds git clones named `owner+name`.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from tests.corpus.diff import CHECKOUT, checkout_of, findings_of, run_build
from tests.corpus.first_sight import export, rows_of

SAMPLES = Path(__file__).parent / "old"


def hard_coded_devices(build, root):
    return [each for each in findings_of(build, root) if each["code"] in ("GPU101", "GPU102")]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clones", type=Path, required=True)
    parser.add_argument("--sample", default=max(each.name for each in SAMPLES.iterdir()), help="default: the latest")
    parser.add_argument("--build", default=str(CHECKOUT), help="a git revision or a checkout (default: this one)")
    parser.add_argument("--diff", action="store_true", help="also print what the fixes changed")
    arguments = parser.parse_args()
    total = removed = 0
    with tempfile.TemporaryDirectory() as scratch:
        build = checkout_of(arguments.build, Path(scratch, "build"))
        for row in rows_of(SAMPLES / arguments.sample / "repos.tsv"):
            before, after = (Path(scratch, side, row["repo"].replace("/", "+")) for side in ("before", "after"))
            for root in (before, after):
                export(arguments.clones / root.name, row["commit"], root)
            run_build(build, after, "fix")
            found, left = len(hard_coded_devices(build, before)), len(hard_coded_devices(build, after))
            total, removed = total + found, removed + found - left
            print(f"{row['repo']}: {found - left} of {found}", flush=True)
            if arguments.diff:
                subprocess.run(["git", "--no-pager", "diff", "--no-index", before, after])
    print(f"Safe fixes removed {removed} of {total} hard-coded devices")


if __name__ == "__main__":
    main()
