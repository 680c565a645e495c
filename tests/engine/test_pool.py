import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gpulint.engine.workers import pool
from gpulint.engine.workers.pool import Pool
from gpulint.engine.workers.processes import WorkerDied

ECHO = "tests.engine.echo:Echo"


def replies(workers, context, tasks, count):
    return [reply for _, reply in sorted(workers.map(context, tasks, count))]


def run_script(code):
    """In an interpreter of its own, which has no threads and therefore forks."""
    prelude = f"import os\nfrom gpulint.engine.workers.pool import Pool, can_fork\npool = Pool({ECHO!r})\n"
    command = [sys.executable, "-c", prelude + code]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=60)
    assert done.stderr == ""
    return done.stdout


@pytest.fixture
def spawning(monkeypatch, tmp_path):
    monkeypatch.setattr(pool, "can_fork", lambda: False)
    monkeypatch.chdir(tmp_path)
    with closing(Pool(ECHO)) as workers:
        yield workers


def test_spawned_workers_serve_each_context_and_import_nothing_of_the_user_s(spawning, tmp_path, monkeypatch):
    (tmp_path / "msgspec.py").write_text("raise SystemExit")
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    first, second = (replies(spawning, context, [b"x"], 1)[0].split() for context in (b"a", b"b"))
    assert (first[:2], second[:2]) == ([b"a", b"x"], [b"b", b"x"])
    assert int(first[2]) == int(second[2]) != os.getpid()


def test_the_caller_can_give_up_while_a_task_takes_long(spawning):
    def give_up():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        list(spawning.map(b"c", [b"hang"], 1, give_up))


def test_a_death_costs_one_task(spawning):
    results = replies(spawning, b"c", [b"1", b"kill", b"kill", b"4"], 2)
    assert [isinstance(result, WorkerDied) for result in results] == [False, True, True, False]


@pytest.mark.parametrize("executable", ["/no/such/python", "false"])
def test_tasks_run_here_if_no_worker_starts(spawning, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert replies(spawning, b"c", [b"1", b"2"], 2) == [b"c %d %d" % (task, os.getpid()) for task in (1, 2)]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_an_interrupt_leaves_no_process():
    code = """
import signal
assert can_fork()
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    for _ in pool.map(b"", [b"hang", b"x", b"hang"], 2):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
except KeyboardInterrupt:
    pool.close()
try:
    os.wait()
except ChildProcessError:
    print("none left")
"""
    assert run_script(code) == "none left\n"


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_works_inside_a_daemonic_process():
    code = """
import multiprocessing
def work():
    done = dict(pool.map(b"", [b"kill", b"x"], 1))
    pool.close()
    return str(done[0]), int(done[1].split()[-1]) != os.getpid()
with multiprocessing.get_context("fork").Pool(1) as outer:
    print(*outer.apply(work))
"""
    assert run_script(code) == "Killed True\n"
