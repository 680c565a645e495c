"""Forks a process for each rank of a test, and ends them all soon after one has failed."""

import atexit
import faulthandler
import os
import signal
import socket
import sys
import time
from typing import NoReturn

from gpulint.pytest_plugin.exchange import Ended, Order, RankFiles, files_of
from gpulint.pytest_plugin.inside import session
from gpulint.verify.harness import ranks

_GRACE_SECONDS = 5.0
"""For the fixtures to be torn down."""
_POLL_SECONDS = 0.005


def run(order: Order) -> NoReturn:
    with socket.socket() as reservation:
        # While it is bound, the port is given to nobody else. Since it does not listen, rank 0 still can.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        running = {}
        for files in files_of(order):
            if not (pid := os.fork()):
                _exit(_be_rank(order, files, reservation.getsockname()[1]))
            running[pid] = files
        _exit(_wait(running))


def _exit(status: int) -> NoReturn:
    """Taking torch's modules apart, as Python does at its end, would cost more than most tests."""
    atexit._run_exitfuncs()
    os._exit(status)


def _be_rank(order: Order, files: RankFiles, port: int) -> int:
    # Files of our own, unlike pytest's capture, keep the output of a rank that is killed.
    for descriptor, file in ((1, files.stdout), (2, files.stderr)):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    stack = os.open(files.stack, os.O_WRONLY | os.O_CREAT)
    faulthandler.register(signal.SIGTERM, stack, all_threads=False, chain=True)
    os.chdir(order.start_folder)
    sys.path[:] = order.import_path
    ranks.draw_own_seeds()
    if order.ranks:
        ranks.become_rank(files.rank, order.ranks, port)
    return session.run(order, files)


def _wait(running: dict[int, RankFiles]) -> int:
    """The supervisor ends the ranks that are left."""
    deadline: float | None = None
    has_failed = False
    while running and (deadline is None or time.monotonic() < deadline):
        time.sleep(_POLL_SECONDS)
        for pid, files in list(running.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                running.pop(pid).add(Ended(os.waitstatus_to_exitcode(status)))
            has_failed |= bool(status)
            if deadline is None and (status or files.has_failed.exists()):
                deadline = time.monotonic() + _GRACE_SECONDS
    return int(has_failed or bool(running))
