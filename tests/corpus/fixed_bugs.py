"""Checks each repository of a list in `mined/` at the commit before a fix, and counts the bugs that are found.

    python -m tests.corpus.fixed_bugs --clones FOLDER

`FOLDER` holds git clones named `owner+name`.
"""

import argparse
import tempfile
from pathlib import Path

from tests.corpus.diff import CHECKOUT, checkout_of, findings_of
from tests.corpus.first_sight import export, rows_of

LISTS = Path(__file__).parent / "mined"


def is_found(row, findings):
    lines = range(int(row["first_line"]) - 1, int(row["last_line"]) + 2)
    matching = (each for each in findings if each["code"] in row["codes"].split(","))
    places = (place for each in matching for place in (each, *each["related"]))
    return any(place["path"] == row["path"] and place["line"] in lines for place in places)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clones", type=Path, required=True)
    latest = max((each.stem for each in LISTS.iterdir()), key=int)
    parser.add_argument("--list", default=latest, help="default: the latest")
    parser.add_argument("--build", default=str(CHECKOUT), help="a git revision or a checkout (default: this one)")
    arguments = parser.parse_args()
    rows, found = rows_of(LISTS / f"{arguments.list}.tsv"), 0
    with tempfile.TemporaryDirectory() as scratch:
        build = checkout_of(arguments.build, Path(scratch, "build"))
        for row in rows:
            with tempfile.TemporaryDirectory() as root:
                export(arguments.clones / row["repo"].replace("/", "+"), row["parent_commit"], Path(root))
                is_hit = is_found(row, findings_of(build, Path(root)))
            found += is_hit
            print("found" if is_hit else "missed", row["repo"], row["path"], row["kind"], sep="\t", flush=True)
    print(f"{found} of {len(rows)} bugs are found")


if __name__ == "__main__":
    main()
