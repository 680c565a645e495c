"""Checks the repositories of a first-sight sample, and counts how many of their findings are labelled true.

    python -m tests.corpus.first_sight --clones FOLDER

`FOLDER` holds git clones named `owner+name`. The exit status is 1 if a finding has no label yet.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from collections import Counter
from io import BytesIO
from pathlib import Path

from tests.corpus.diff import CHECKOUT, checkout_of, findings_of

SAMPLES = Path(__file__).parent / "samples"
COUNTED_APART = {"GPU001", "GPU101"}
PROJECT_FILES = (".py", ".ipynb", ".toml", ".cfg", ".txt", ".sh", ".yaml", ".yml", ".json", ".slurm", ".sbatch", ".md")
PROJECT_FILES += (".rst", "LICENSE", "Dockerfile", "Makefile")


def rows_of(table):
    with table.open(encoding="utf-8") as lines:
        return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def export(clone, commit, root):
    """Blob by blob, because a partial clone lacks its largest files."""
    git = ["git", "-C", clone / "repo" if (clone / "repo").is_dir() else clone]
    entries = os.fsdecode(subprocess.check_output([*git, "ls-tree", "-rz", commit])).split("\0")
    files = [each.split(None, 3)[2:] for each in entries if each.startswith("100") and each.endswith(PROJECT_FILES)]
    wanted = "".join(f"{blob}\n" for blob, _ in files).encode()
    blobs = BytesIO(subprocess.check_output([*git, "cat-file", "--batch=%(objectsize)"], input=wanted))
    for _, name in files:
        size = blobs.readline().strip()
        if size.isdigit():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(blobs.read(int(size) + 1)[:-1])
    (root / ".git").mkdir()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clones", type=Path, required=True)
    parser.add_argument("--sample", default=max(os.listdir(SAMPLES), key=int), help="default: the latest")
    parser.add_argument("--build", default=str(CHECKOUT), help="a git revision or a checkout (default: this one)")
    arguments = parser.parse_args()
    sample = SAMPLES / arguments.sample
    labels = {
        (row["repo"], row["path"], int(row["line"]), row["code"]): row["label"]
        for row in rows_of(sample / "labels.tsv")
    }
    counts = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        build = checkout_of(arguments.build, Path(scratch, "build"))
        for row in rows_of(sample / "repos.tsv"):
            root = Path(scratch, row["repo"].replace("/", "+"))
            export(arguments.clones / root.name, row["commit"], root)
            for finding in findings_of(build, root):
                if finding["severity"] != "note" and finding["code"] not in COUNTED_APART:
                    key = row["repo"], finding["path"], finding["line"], finding["code"]
                    label = labels.get(key, "unlabelled")
                    counts[finding["severity"], label] += 1
                    if label != "true":
                        print(label, finding["severity"], *key, finding["message"], sep="\t", flush=True)
    for severity in ("error", "warning"):
        total = sum(number for (level, _), number in counts.items() if level == severity)
        print(f"{counts[severity, 'true']} of {total} {severity}s are true")
    return int(any(label == "unlabelled" for _, label in counts))


if __name__ == "__main__":
    sys.exit(main())
