"""Measures gpulint against its speed targets, and prints the table of docs/speed.md.

    python -m tests.benchmarks.speed

The exit status is 1 if a target is missed.
"""

import argparse
import compileall
import math
import os
import platform
import shutil
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import gpulint
from tests.benchmarks.timing import in_turns, timed, tool
from tests.corpus.packages import DOWNLOADS, copy_of

GPULINT = Path(sysconfig.get_path("scripts"), "gpulint")
RIVALS = {"torchfix==0.7.0": ["-j1", "."], "torch-preflight==0.5.0": ["check", "-j1", "."]}
RIVALS_STOPPED_AT = 16
"""Times our CPU time. By then the target is met, and they would run for many minutes more."""
RUFF, FLAKE8 = "ruff==0.17.8", "flake8==7.5.0"
EDITED = "transformers/models/bert/modeling_bert.py"
QUICK_ROUNDS = 9
SETTLING_SECONDS = 3.5  # until then gpulint trusts no file's timestamp, and reads it again
PARSE_LOOP = """
import pathlib, libcst
for path in pathlib.Path().rglob("*.py"):
    libcst.parse_module(path.read_bytes())
"""
IMPORTS = "import torch\nfrom torch import nn\n"
PROGRAM = """

class Net{n}(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, 2)

    def forward(self, x):
        noise = torch.randn(x.shape).cuda()
        return self.second(torch.relu(self.first(x + noise)))


def train{n}(loader):
    net = nn.DataParallel(Net{n}(8).cuda())
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for batch, labels in loader:
        loss = nn.functional.cross_entropy(net.module(batch.cuda()), labels.cuda())
        loss.backward()
        optimizer.step()
"""
PROGRAMS = 250
"""Of 20 lines each: enough that start-up does not hide how the time grows."""
LONG_FORWARD = (
    IMPORTS + "class Net(nn.Module):\n    def forward(self, x):\n",
    "        if self.option{n}:\n            x = x + torch.ones(4).cuda()\n",
    "        return x\n",
)
LONG_LOOP = (
    IMPORTS + "import torch.distributed as dist\ndist.init_process_group('nccl')\nrank = dist.get_rank()\n"
    "torch.cuda.set_device(rank % 8)\nfor epoch in range(3):\n",
    "    total{n} = torch.ones(1).cuda()\n    dist.all_reduce(total{n})\n    if rank == 0:\n        print(total{n})\n"
    "    state{n} = torch.load('last{n}.pt')\n",
    "",
)
REPEATS = 500


class Row(NamedTuple):
    measure: str
    value: float
    target: float
    detail: str
    at_least: bool = False
    is_lower_bound: bool = False

    @property
    def holds(self):
        return self.value >= self.target if self.at_least else self.value <= self.target

    def __str__(self):
        value = f"{'over ' if self.is_lower_bound else ''}{self.value:.3g}"
        return f"| {self.measure} | {value} | {self.detail} |"


def print_table(rows):
    """Returns the exit status."""
    print("| Measure | Result | Detail |\n|---|---|---|")
    missed = []
    for row in rows:
        print(row, flush=True)
        missed += [] if row.holds else [row]
    for row in missed:
        print(f"Missed the target of {row.target:g}: {row.measure}")
    return int(bool(missed))


def ratio(measure, over, under, target, at_least=False):
    return Row(measure, over / under, target, f"{over:.3g} s / {under:.3g} s", at_least)


def check(root, path="."):
    return timed([GPULINT, "check", path], root)


def cold_check(root):
    shutil.rmtree(root / ".gpulint_cache", ignore_errors=True)
    return check(root)


class Benchmark:
    def __init__(self, downloads, scratch, rounds, finish_rivals):
        self._finish_rivals = finish_rivals
        self._scratch = scratch
        self._rounds = rounds
        self._tool = partial(tool, downloads=downloads)
        self._package = cache(partial(copy_of, downloads=downloads, scratch=scratch))
        self._cold_and_parse = cache(self._measure_cold_and_parse)

    def timm(self):
        yield from self._cold_rows("timm")

    def rivals(self):
        ours, _ = self._cold_and_parse("timm")
        limit = None if self._finish_rivals else math.ceil(RIVALS_STOPPED_AT * ours.cpu)
        commands = [[self._tool(requirement), *arguments] for requirement, arguments in RIVALS.items()]
        with ThreadPoolExecutor() as pool:  # a core each
            costs = pool.map(partial(timed, folder=self._package("timm"), most_cpu_seconds=limit), commands)
        for requirement, theirs in zip(RIVALS, costs, strict=True):
            measure = f"timm, cold: CPU time of {requirement.replace('==', ' ')} over ours"
            yield ratio(measure, theirs.cpu, ours.cpu, 15, at_least=True)._replace(is_lower_bound=theirs.was_stopped)

    def transformers(self):
        yield from self._cold_rows("transformers")
        root, (cold, _) = self._package("transformers"), self._cold_and_parse("transformers")
        yield Row("transformers, cold: peak memory of any process, in MB", cold.peak_mb, 600, "")

        ruff = [self._tool(RUFF), "check", "--no-cache", "."]
        check(root)
        ours, theirs = in_turns(QUICK_ROUNDS, lambda: check(root), lambda: timed(ruff, root))
        yield ratio("transformers, unchanged: wall time over `ruff check --no-cache`", ours.wall, theirs.wall, 1)

        def edit_and_check():
            with open(root / EDITED, "a", encoding="utf-8") as file:
                file.write("\nEDITED = True\n")
            return check(root)

        (edited,) = in_turns(3, edit_and_check)
        yield ratio("transformers, one model file edited: wall time over the cold run", edited.wall, cold.wall, 0.1)

    def small(self):
        root = self._generated("small", files=1, programs=1)
        flake8 = [self._tool(FLAKE8), "part0.py"]
        time.sleep(SETTLING_SECONDS)
        check(root, "part0.py")
        ours, theirs = in_turns(QUICK_ROUNDS, lambda: check(root, "part0.py"), lambda: timed(flake8, root))
        yield ratio("One small file, cached: wall time over `flake8`", ours.wall, theirs.wall, 1)

    def scaling(self):
        shapes = {
            "one file": [(1, PROGRAMS), (1, 10 * PROGRAMS)],
            "many": [(PROGRAMS // 10, 10), (PROGRAMS, 10)],
        }
        for shape, sizes in shapes.items():
            roots = [self._generated(f"{files}x{programs}", files, programs) for files, programs in sizes]
            short, long = in_turns(self._rounds, *(partial(cold_check, root) for root in roots))
            yield ratio(f"Ten times the lines, in {shape}: CPU time", long.cpu, short.cpu, 12)

        for shape, (head, repeated, tail) in {"one `forward`": LONG_FORWARD, "one loop": LONG_LOOP}.items():
            roots = [self._generated(f"{len(head)}-{size}", files=0, programs=0) for size in (1, 10)]
            for root, size in zip(roots, (REPEATS, 10 * REPEATS), strict=True):
                (root / "long.py").write_text(head + "".join(repeated.format(n=n) for n in range(size)) + tail)
            short, long = in_turns(self._rounds, *(partial(cold_check, root) for root in roots))
            yield ratio(f"Ten times the lines, in {shape}: CPU time", long.cpu, short.cpu, 12)

    def _cold_rows(self, name):
        ours, parse = self._cold_and_parse(name)
        yield ratio(f"{name}, cold: CPU time over a `libcst.parse_module` loop", ours.cpu, parse.cpu, 1.25)
        yield ratio(f"{name}, cold on two cores: wall time over CPU time", ours.wall, ours.cpu, 0.65)

    def _measure_cold_and_parse(self, name):
        root = self._package(name)
        parse = [sys.executable, "-I", "-c", PARSE_LOOP]
        return in_turns(self._rounds, lambda: cold_check(root), lambda: timed(parse, root))

    def _generated(self, name, files, programs):
        root = self._scratch / name
        root.mkdir()
        (root / "gpulint.toml").touch()
        for file in range(files):
            body = "".join(PROGRAM.format(n=file * programs + number) for number in range(programs))
            (root / f"part{file}.py").write_text(IMPORTS + body)
        return root


def main():
    parts = ["timm", "transformers", "small", "scaling", "rivals"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=1, help="of each cold run; the median counts (default: 1)")
    parser.add_argument("--finish-rivals", action="store_true", help="do not stop them once the target is met")
    parser.add_argument("--downloads", type=Path, default=DOWNLOADS, help="default: %(default)s")
    arguments = parser.parse_args()
    # pip compiles what it installs, but an editable install may have no bytecode yet.
    compileall.compile_dir(Path(gpulint.__file__).parent, quiet=1)
    cores = os.cpu_count()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, {platform.machine()}, Python {platform.python_version()}, libcst {version('libcst')}\n")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(arguments.downloads.resolve(), Path(scratch), arguments.rounds, arguments.finish_rivals)
        return print_table(row for part in arguments.only for row in getattr(benchmark, part)())


if __name__ == "__main__":
    sys.exit(main())
