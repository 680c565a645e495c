import sys

import pytest

from tests.benchmarks.timing import timed


def python(code):
    return [sys.executable, "-c", code]


def test_only_a_command_that_reaches_the_limit_counts_as_stopped(tmp_path):
    assert timed(python("while True: pass"), tmp_path, most_cpu_seconds=1).was_stopped
    assert not timed(python("raise SystemExit(1)"), tmp_path, most_cpu_seconds=60).was_stopped


@pytest.mark.parametrize("code", ["1 / 0", "raise SystemExit(2)"])
def test_a_crash_is_not_taken_for_speed(tmp_path, code):
    with pytest.raises(SystemExit, match="exited with"):
        timed(python(code), tmp_path)
