"""Measures the language server through a real client, and prints the editor's table of docs/speed.md.

    python -m tests.benchmarks.editing

It needs Linux, for the server's memory. The exit status is 1 if a target is missed.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.benchmarks.speed import Row, check, print_table
from tests.corpus.packages import DOWNLOADS, copy_of
from tests.server.editor import Editor

TARGETS = {"timm": 0.3, "transformers": 1.0}
FILES = {
    "timm": ["timm/layers/drop.py", "timm/models/resnet.py", "timm/models/vision_transformer.py"],
    "transformers": [
        "transformers/models/llama/modeling_llama.py",
        "transformers/models/bert/modeling_bert.py",
        "transformers/modeling_utils.py",
    ],
}
TIMED_EDITS = 15
MEMORY_EDITS, WARM_UP = 1000, 200
MOST_GROWTH = 1.1


def edits(editor, name, count):
    """The seconds from each edit to its diagnostics. Each text is new, and moves all that follows."""
    editor.open(name)
    editor.diagnostics(name)
    editor.type(name, "\nimport torch\n", "\nimport torch\nedited = 0\n")
    editor.diagnostics(name)
    for number in range(count):
        start = time.perf_counter()
        editor.type(name, f"edited = {number}\n", f"edited = {number + 1}\n" + "\n" * (number < 5))
        editor.diagnostics(name)
        yield time.perf_counter() - start
    editor.close(name)


def megabytes(editor):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{editor.process.pid}/status").read_text())[1]) / 1000


def latency(package, root):
    for name in FILES[package]:
        editor = Editor(root)
        times = list(edits(editor, name, TIMED_EDITS))
        editor.quit()
        measure = f"`{name}`, {(root / name).read_bytes().count(10):,} lines: seconds to diagnostics"
        yield Row(measure, median(times), TARGETS[package], f"slowest {max(times):.2g} s")


def memory(root):
    editor = Editor(root)
    sizes = [megabytes(editor) for _ in edits(editor, FILES["timm"][1], MEMORY_EDITS)]
    editor.quit()
    early, late = max(sizes[:WARM_UP]), max(sizes[-WARM_UP:])
    measure = f"timm: peak memory in the last {WARM_UP} of {MEMORY_EDITS:,} edits over the first {WARM_UP}"
    yield Row(measure, late / early, MOST_GROWTH, f"{late:.0f} MB / {early:.0f} MB")


def measured(part, downloads):
    with tempfile.TemporaryDirectory() as scratch:
        root = copy_of("timm" if part == "memory" else part, downloads, Path(scratch))
        check(root)
        yield from memory(root) if part == "memory" else latency(part, root)


def main():
    parts = [*TARGETS, "memory"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--downloads", type=Path, default=DOWNLOADS, help="default: %(default)s")
    arguments = parser.parse_args()
    return print_table(row for part in arguments.only for row in measured(part, arguments.downloads.resolve()))


if __name__ == "__main__":
    sys.exit(main())
