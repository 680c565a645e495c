"""Measures the CPU time that the pytest plugin costs, unasked and for each test that it runs."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MARKED = """\
import pytest

@pytest.mark.gpulint(ranks={ranks})
@pytest.mark.parametrize("copy", range({count}))
def test_adds(copy):
    import torch
    assert (torch.ones(2).cuda() + 1).sum() == 4
"""
FURTHER_TESTS, REPEATS = 20, 9


def cpu_seconds(folder, tests, *arguments):
    Path(folder, "test_cost.py").write_text(tests)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in (("unasked", ()), ("switched off", ("-p", "no:gpulint"))):
            runs = [cpu_seconds(folder, "def test_nothing(): pass\n", *arguments) for _ in range(REPEATS)]
            print(f"{name}: {statistics.median(runs):.3f} s")
        for ranks in (None, 2):
            one, many = (cpu_seconds(folder, MARKED.format(ranks=ranks, count=n)) for n in (1, 1 + FURTHER_TESTS))
            print(f"ranks={ranks}: {one:.1f} s with one test, {(many - one) / FURTHER_TESTS:.2f} s for each further")


if __name__ == "__main__":
    main()
