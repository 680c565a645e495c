"""Tries `gpulint migrate` on other people's single-GPU programs, and runs the results on tiny synthetic data.

    python -m tests.corpus.migrations --clones FOLDER [--set named|unseen] [--only NAME ...] [--keep FOLDER]

`--clones` holds git clones named owner+name (or owner+name/repo). The programs need the packages in
migrated/requirements.txt. A conversion is right if `check` is clean on the files that it changed, a second one changes
nothing, and the result passes `verify` and saves, in as many steps under torchrun as with plain python.

The exit status is 1 if a conversion is wrong, if a named program is declined, or if an original fails with --originals.
"""

import argparse
import importlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.corpus.diff import CHECKOUT, RUN_BUILD, fail
from tests.corpus.first_sight import export, rows_of
from tests.corpus.verify_examples import TWO

DATA = Path(__file__).parent / "migrated"
GPULINT = [sys.executable, "-c", RUN_BUILD, str(CHECKOUT)]
RUN_SH = """\
#!/bin/sh
# Runs the program with the launcher that is given, in the copy that TREE names:
#   ./run.sh gpulint verify -- torchrun --standalone --nproc-per-node 2
#   TREE=original ./run.sh python
here=$(cd "$(dirname "$0")" && pwd)
tree="$here/${{TREE:-converted}}"
export PATH="$here/stand_ins/bin:$PATH"
export PYTHONPATH="$here/stand_ins"{imports}"${{PYTHONPATH:+:$PYTHONPATH}}"
export OMP_NUM_THREADS=1 MPLBACKEND=Agg PYTHONDONTWRITEBYTECODE=1
[ $# -gt 0 ] || set -- python
cd "$tree"/{folder} && exec "$@" {entry} {arguments}
"""


class Trial:
    """One program, in a folder that comes to hold its copies, the diff, the logs and run.sh."""

    def __init__(self, row, folder):
        self.row, self.folder, self.entry = row, folder, Path(row["entry"])
        self.recipe, self.remarks = None, []

    def prepare(self, clones, make_recipe):
        root = self.folder / "original"
        root.mkdir(parents=True)
        export(clones / self.row["repo"].replace("/", "+"), self.row["commit"], root)
        if make_recipe is None:
            return
        self.recipe = recipe = make_recipe(root / self.entry.parent)
        for name, old, new in recipe.substitutions:
            text = (root / name).read_bytes()
            if old.encode() not in text:
                fail(f"{self.row['repo']}: {name} does not hold {old!r}")
            (root / name).write_bytes(text.replace(old.encode(), new.encode()))
        shutil.copytree(DATA / "stand_ins", self.folder / "stand_ins")
        # This process's PYTHONPATH is written in, so that the script works in another shell.
        inherited = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
        imports = [f'"$tree"/{recipe.imports}'] * bool(recipe.imports) + [shlex.quote(each) for each in inherited]
        script = RUN_SH.format(
            imports="".join(f":{each}" for each in imports),
            folder=self.entry.parent,
            entry=self.entry.name,
            arguments=recipe.arguments,
        )
        (self.folder / "run.sh").write_text(script)
        (self.folder / "run.sh").chmod(0o755)

    def copy(self, tree, name):
        return shutil.copytree(self.folder / tree, self.folder / name)

    def logged(self, name, command, **options):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
        (self.folder / f"{name}.log").write_text(done.stderr + done.stdout)
        return done

    def migrate(self, tree, log):
        return self.logged(log, [*GPULINT, "migrate", self.entry.name], cwd=self.folder / tree / self.entry.parent)

    def changes(self, old, new):
        """The Python files that differ between two copies."""
        before, after = (
            {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*.py")}
            for root in (self.folder / old, self.folder / new)
        )
        return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))

    def check(self, files):
        command = [*GPULINT, "check", "--no-cache", "--output-format", "json", *files]
        done = self.logged("check", command, cwd=self.folder / "converted")
        if done.returncode not in (0, 1) or not done.stdout:
            return [f"check: {last_line(done.stderr)}"]
        return [
            f"check: {describe(each)}" for each in json.loads(done.stdout)["findings"] if each["severity"] != "note"
        ]

    def verify(self, tree, name, launcher, *flags):
        """The number of steps, and the faults. Each run has a fresh copy, so that it finds no other's files."""
        root = self.copy(tree, f"run-{name}")
        command = [self.folder / "run.sh", *GPULINT, "verify", "--output-format", "json", *flags, "--", *launcher]
        done = self.logged(f"run-{name}", command, env={**os.environ, "TREE": root.name})
        report = json.loads(done.stdout or "{}")
        faults = []
        undecided = [each["status"] for each in report.get("checks", ())] == ["passed", "not-run"]
        if undecided:
            self.remarks.append(f"the comparison has no verdict: {describe(report['checks'][1])}")
        if done.returncode and not undecided:
            problems = [*report.get("findings", ()), *(each for each in report.get("checks", ()) if each["reason"])]
            faults = [describe(each) for each in problems] or [last_line(done.stderr)]
        elif self.recipe.saves and not any((root / self.entry.parent).glob(self.recipe.saves)):
            faults = [f"it did not save {self.recipe.saves}"]
        return report.get("steps"), [f"{name}: {fault}" for fault in faults]

    def run_original(self):
        if self.recipe is None:
            return "not run", []
        steps, faults = self.verify("original", "original", [sys.executable])
        return ("fails", faults) if faults else ("runs", [f"{steps} steps"])

    def run_converted(self, compare):
        alone, faults = self.verify("converted", "python", [sys.executable])
        steps, more = self.verify("converted", "torchrun", shlex.split(TWO), *["--compare"] * compare)
        if not faults and not more and steps != alone:
            return [f"it takes {steps} steps under torchrun, and {alone} with plain python"]
        return faults + more

    def convert(self, compare):
        self.copy("original", "converted")
        done = self.migrate("converted", "migrate")
        changed = self.changes("original", "converted")
        if done.returncode not in (0, 1) or "Traceback (most recent call last)" in done.stderr:
            return "wrong", [f"migrate ended with status {done.returncode}: {last_line(done.stderr)}"]
        if done.returncode and not changed:
            return "declined", [" ".join((done.stdout + done.stderr).split())]
        if done.returncode or not changed:
            return "wrong", ["it declined, yet changed files" if changed else "it succeeded, yet changed nothing"]
        with (self.folder / "migrate.diff").open("wb") as diff:
            for name in changed:
                subprocess.run(["diff", "-uN", f"original/{name}", f"converted/{name}"], cwd=self.folder, stdout=diff)
        faults = self.check(changed)
        again = self.copy("converted", "again")
        self.migrate(again.name, "migrate-again")
        faults += [f"a second conversion changes {name}" for name in self.changes("converted", again.name)]
        shutil.rmtree(again)
        if self.recipe:
            faults += self.run_converted(compare)
        if faults:
            return "wrong", faults
        return "converted" if self.recipe else "converted, not run", self.remarks


def describe(problem):
    place = problem["path"] and f"{problem['path']}:{problem['line']}"
    parts = place, problem.get("code"), problem.get("message") or problem["reason"]
    return " ".join(" ".join(filter(None, parts)).split())


def last_line(text):
    return text.strip().rpartition("\n")[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clones", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--set", choices=("named", "unseen"), default="named", help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="names from the set's table")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the copies, diffs, logs and run.sh here")
    parser.add_argument("--originals", action="store_true", help="convert nothing, and only run the originals")
    parser.add_argument("--compare", action="store_true", help="compare the gradients under torchrun with one GPU's")
    arguments = parser.parse_args()
    rows = {row["name"]: row for row in rows_of(DATA / f"{arguments.set}.tsv")}
    if unknown := set(arguments.only or ()) - rows.keys():
        parser.error(f"no program is named {min(unknown)}: choose from {', '.join(rows)}")
    recipes = importlib.import_module(f"tests.corpus.migrated.{arguments.set}")
    counts = Counter()
    for name in dict.fromkeys(arguments.only or rows):
        with tempfile.TemporaryDirectory() as scratch:
            trial, start = Trial(rows[name], Path(arguments.keep or scratch, name).resolve()), time.monotonic()
            if (trial.folder / "original").is_dir():
                shutil.rmtree(trial.folder)
            trial.prepare(arguments.clones, getattr(recipes, name, None))
            verdict, details = trial.run_original() if arguments.originals else trial.convert(arguments.compare)
        counts[verdict] += 1
        why = f": {'; '.join(details)}" if details else ""
        print(f"{name} ({time.monotonic() - start:.0f} s): {verdict}{why}", flush=True)
    print(f"of {counts.total()}:", "; ".join(f"{number} {verdict}" for verdict, number in counts.items()))
    return int(bool(counts["wrong"] or counts["fails"] or (arguments.set == "named" and counts["declined"])))


if __name__ == "__main__":
    sys.exit(main())
