"""One worker process, and both ends of the pipe to it.

`multiprocessing` does not serve: flake8's workers may not use it, and its pools cannot tell which task killed
a process.
"""

import gc
import os
import pkgutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Protocol

import gpulint
from gpulint.engine.workers.deep import on_deep_stack

_PREPARE, _RUN = b"p", b"r"
_LENGTH_BYTES = 8
# The working directory is the user's project, whose modules must never be imported.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; from gpulint.engine.workers.processes import main; main(sys.argv[1])"
)


class Handler(Protocol):
    """What runs in a worker. Its class is named as `module:Class` and takes no arguments."""

    def prepare(self, context: bytes) -> None: ...

    def run(self, task: bytes) -> bytes: ...


class WorkerDied(Exception):
    """The text says how."""


def can_fork() -> bool:
    """A fork inherits the imports, which saves most of a second, but is safe only on Linux without threads."""
    try:
        return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


class Worker:
    def __init__(self, requests: IO[bytes], replies: IO[bytes], process: "subprocess.Popen[bytes] | int") -> None:
        self._requests = requests
        self._replies = replies
        self._process = process
        self._status: int | None = None

    @classmethod
    def spawn(cls, handler: str) -> "Worker":
        installed_in = os.path.dirname(gpulint.__path__[0])
        path = [entry for entry in sys.path if entry not in ("", os.getcwd())]
        command = [sys.executable, "-c", _BOOTSTRAP, handler, *path, installed_in]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert process.stdin and process.stdout
        return cls(process.stdin, process.stdout, process)

    @classmethod
    def fork(cls, handler: str, siblings: Iterable["Worker"]) -> "Worker":
        factory = pkgutil.resolve_name(handler)
        (child_reads, parent_writes), (parent_reads, child_writes) = os.pipe(), os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                # With no other holder of its pipe, a worker ends when the parent does.
                ends = [end.fileno() for sibling in siblings for end in (sibling._requests, sibling._replies)]
                for end in (parent_writes, parent_reads, *ends):
                    os.close(end)
                _serve(factory(), child_reads, child_writes)
            finally:
                os._exit(1)
        os.close(child_reads)
        os.close(child_writes)
        return cls(os.fdopen(parent_writes, "wb"), os.fdopen(parent_reads, "rb"), pid)

    def prepare(self, context: bytes) -> None:
        self._ask(_PREPARE + context)

    def run(self, task: bytes) -> bytes:
        return self._ask(_RUN + task)

    def kill(self) -> None:
        """Safe while another thread waits for a reply."""
        if not isinstance(self._process, int):
            self._process.kill()
        elif self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self._process, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._wait()
        for end in (self._requests, self._replies):
            with suppress(OSError):
                end.close()

    def _ask(self, message: bytes) -> bytes:
        with suppress(OSError, EOFError):
            _send(self._requests, message)
            return _receive(self._replies)
        status = self._wait()
        raise WorkerDied(f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}")

    def _wait(self) -> int:
        if not isinstance(self._process, int):
            return self._process.wait()
        if self._status is None:
            try:
                self._status = os.waitstatus_to_exitcode(os.waitpid(self._process, 0)[1])
            except ChildProcessError:  # the host program ignores SIGCHLD
                self._status = 1
        return self._status


def main(handler: str) -> None:
    requests, replies = os.dup(0), os.dup(1)
    _serve(pkgutil.resolve_name(handler)(), requests, replies)


def _serve(handler: Handler, requests_descriptor: int, replies_descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, by killing us
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in {0, 1, 2} - {requests_descriptor, replies_descriptor}:
        os.dup2(silence, stream)
    gc.freeze()

    def loop() -> None:
        with os.fdopen(requests_descriptor, "rb") as requests, os.fdopen(replies_descriptor, "wb") as replies:
            while True:
                message = _receive(requests)
                if message.startswith(_PREPARE):
                    handler.prepare(message[1:])
                    _send(replies, b"")
                else:
                    _send(replies, handler.run(message[1:]))
                gc.collect(0)  # visits only what this task left behind

    with suppress(EOFError, BrokenPipeError):
        on_deep_stack(loop)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH_BYTES, "big") + message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    header = pipe.read(_LENGTH_BYTES)
    length = int.from_bytes(header, "big")
    message = pipe.read(length)
    if len(header) < _LENGTH_BYTES or len(message) < length:
        raise EOFError
    return message
