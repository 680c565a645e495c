"""Shows how the findings over the pinned packages differ between two builds.

    python -m tests.corpus.diff main

A build is a git revision or a checkout's folder; the second defaults to this working tree. Both run with this
interpreter's dependencies. The exit status is 1 if they differ.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from io import BytesIO
from pathlib import Path

from tests.corpus.packages import DOWNLOADS, PINNED, copy_of

CHECKOUT = Path(__file__).parents[2]
RUN_BUILD = "import sys; sys.path[0] = sys.argv.pop(1); from gpulint.cli import main; sys.exit(main())"


def checkout_of(build, folder):
    if Path(build, "gpulint", "__init__.py").is_file():
        return Path(build).resolve()
    archive = subprocess.run(["git", "archive", "--format=zip", build], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        fail(f"{build} is neither a checkout nor a git revision")
    zipfile.ZipFile(BytesIO(archive.stdout)).extractall(folder)
    return folder


def run_build(checkout, root, *arguments):
    """What the build's `gpulint` prints in a folder."""
    command = [sys.executable, "-c", RUN_BUILD, checkout, *arguments, "--no-cache", "."]
    done = subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8")
    if done.returncode not in (0, 1) or not done.stdout:
        fail(f"{checkout} failed on {root.name}:\n{done.stderr}")
    return done.stdout


def findings_of(checkout, root):
    return json.loads(run_build(checkout, root, "check", "--select", "ALL", "--output-format", "json"))["findings"]


def differences(old, new):
    """Pairs of a sign and a finding: `-` gone, `+` new, `~` at the same place but otherwise changed."""
    before, after = _by_place(old), _by_place(new)
    for place in sorted(before.keys() | after.keys()):
        if before.get(place) != after.get(place):
            sign = "-" if place not in after else "+" if place not in before else "~"
            yield from ((sign, finding) for finding in after.get(place) or before[place])


def _by_place(findings):
    places = {}
    for finding in findings:
        place = finding["path"], finding["cell"] or 0, finding["line"], finding["column"], finding["code"]
        places.setdefault(place, []).append(finding)
    return places


def fail(message):
    print(message, file=sys.stderr)
    sys.exit(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old")
    parser.add_argument("new", nargs="?", default=str(CHECKOUT))
    parser.add_argument("--only", nargs="+", choices=PINNED, default=list(PINNED), metavar="PACKAGE")
    parser.add_argument("--downloads", type=Path, default=DOWNLOADS, help="default: %(default)s")
    arguments = parser.parse_args()
    counts = Counter()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        old, new = checkout_of(arguments.old, scratch / "old"), checkout_of(arguments.new, scratch / "new")
        for name in arguments.only:
            root = copy_of(name, arguments.downloads, scratch)
            for sign, finding in differences(findings_of(old, root), findings_of(new, root)):
                counts[finding["code"], sign] += 1
                print(sign, "{path}:{line}:{column}: {code} {message}".format(**finding), flush=True)
    for code in sorted({code for code, _ in counts}):
        print(f"{code}: {counts[code, '+']} new, {counts[code, '-']} gone, {counts[code, '~']} changed")
    if not counts:
        print("The findings are the same.")
    return 1 if counts else 0


if __name__ == "__main__":
    sys.exit(main())
