"""Runs a command with the runtime injected, follows its events, and leaves nothing behind."""

import dataclasses
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gpulint.errors import UserError
from gpulint.verify import events, processes
from gpulint.verify.record import Record
from gpulint.verify.runtime.settings import EVENTS_FILE, MASK, RUN_FOLDER, Settings

_BOOT = Path(__file__).parent / "boot"
_POLL_SECONDS = 0.02
_OUTPUT_KEPT = 4000
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


@dataclasses.dataclass(frozen=True)
class Launch:
    settings: Settings
    timeout: float
    show_output: bool = False
    """Whether the command shares our standard input and error."""
    overlay: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    """Contents to run in place of some source files."""

    def but(self, **settings: object) -> "Launch":
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **settings))  # type: ignore[arg-type]


def supervise(command: Sequence[str], launch: Launch) -> Record:
    if os.name != "posix":
        raise UserError("verify needs Linux or macOS. On Windows, run it under WSL.")
    record = Record()
    with _interruptible(), tempfile.TemporaryDirectory(prefix="gpulint-verify-") as folder:
        _prepare(Path(folder), launch)
        with open(Path(folder, EVENTS_FILE), "a+b") as log, open(Path(folder, "output"), "w+b") as output:
            process = _start(command, folder, launch, output)
            try:
                _follow(process, log, record, time.monotonic() + launch.timeout)
            finally:
                processes.end_all(process, folder, record.pids)
            output.seek(max(0, os.fstat(output.fileno()).st_size - _OUTPUT_KEPT))
            record.output = output.read().decode(errors="replace")
    return record


@contextmanager
def _interruptible() -> Iterator[None]:
    """The command has a session of its own, so it would outlive us unless every signal unwinds as Ctrl-C does."""
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    for number in handlers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _prepare(folder: Path, launch: Launch) -> None:
    overlay = {}
    for number, (path, content) in enumerate(launch.overlay.items()):
        stand_in = folder / f"overlay-{number}.py"
        stand_in.write_bytes(content)
        overlay[os.path.realpath(path)] = str(stand_in)
    launch.but(overlay=overlay, hardware_mask=os.environ.get(MASK)).settings.save(str(folder))


def _start(command: Sequence[str], folder: str, launch: Launch, output: IO[bytes]) -> "subprocess.Popen[bytes]":
    environment = dict(os.environ)
    words = list(command)
    while len(words) > 1 and _ASSIGNMENT.match(words[0]):
        name, _, value = words.pop(0).partition("=")
        environment[name] = value
    environment[RUN_FOLDER] = folder
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_BOOT), environment.get("PYTHONPATH"))))
    environment["PATH"] = os.pathsep.join((environment.get("PATH", os.defpath), os.path.dirname(sys.executable)))
    environment["PYTHONUNBUFFERED"] = "1"
    if launch.settings.seed is not None:
        environment["PYTHONHASHSEED"] = str(launch.settings.seed)
    try:
        return subprocess.Popen(
            words,
            env=environment,
            stdin=None if launch.show_output else subprocess.DEVNULL,
            stdout=2 if launch.show_output else output,  # standard output is for the report
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise UserError(f"cannot run `{words[0]}`: {error.strerror}.{_advice_on_program(words[0])}") from None


def _advice_on_program(program: str) -> str:
    if " " in program and not os.path.exists(program):
        return " Give the command without quotes around it."
    return f" Did you mean `python {program}`?" if program.endswith(".py") else ""


def _follow(process: "subprocess.Popen[bytes]", log: IO[bytes], record: Record, deadline: float) -> None:
    partial = b""
    while True:
        status = process.poll()
        *lines, partial = (partial + log.read()).split(b"\n")
        for line in lines:
            record.add(events.decode(line))
        record.status = status
        record.timed_out = status is None and time.monotonic() > deadline
        if status is not None or record.timed_out or record.is_settled():
            return
        time.sleep(_POLL_SECONDS)
