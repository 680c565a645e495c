"""Runs a command with the runtime injected, follows its events, and leaves nothing behind."""

import dataclasses
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from gpulint.errors import UserError
from gpulint.verify import events
from gpulint.verify.launching import processes, starting
from gpulint.verify.launching.processes import Process
from gpulint.verify.launching.template import Template, is_plain_script
from gpulint.verify.launching.watchdog import Watchdog
from gpulint.verify.record import Record
from gpulint.verify.runtime.process import undoing
from gpulint.verify.runtime.settings import EVENTS_FILE, MASK, Settings

_POLL_SECONDS = 0.02
_OUTPUT_KEPT = 4000


@dataclasses.dataclass(frozen=True)
class Launch:
    settings: Settings
    timeout: float
    show_output: bool = False
    """Whether the command shares our standard input and error."""
    overlay: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    """Contents to run in place of some source files."""
    template: Template | None = None
    environment: Mapping[str, str] = dataclasses.field(default_factory=lambda: os.environ)

    def but(self, **settings: object) -> "Launch":
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **settings))  # type: ignore[arg-type]


def supervise(command: Sequence[str], launch: Launch) -> Record:
    record = Record()
    with (
        _interruptible(),
        _run_folder(launch) as (folder, watchdog),
        open(Path(folder, EVENTS_FILE), "a+b") as log,
        open(Path(folder, "output"), "w+b") as output,
    ):
        process = _start(command, folder, launch, output)
        started = time.monotonic()
        try:
            watchdog.guard(process.pid)
            _follow(process, log, record, started + launch.timeout)
            record.seconds = time.monotonic() - started
        finally:
            processes.end_all(process, folder, record.pids)
            undoing.undo(folder)
        output.seek(max(0, os.fstat(output.fileno()).st_size - _OUTPUT_KEPT))
        record.output = output.read().decode(errors="replace")
    return record


@contextmanager
def with_template(command: Sequence[str], launch: Launch) -> Iterator[Launch]:
    """For many runs of one script: torch is imported once, and each run is a fork of that process."""
    if not is_plain_script(command) or launch.settings.nodes > 1:
        yield launch
        return
    with _interruptible(), open_template(command, launch) as quick:
        yield quick


@contextmanager
def open_template(command: Sequence[str], launch: Launch) -> Iterator[Launch]:
    """Leaves the signal handlers alone, for a process that runs other people's code in between."""
    with _run_folder(launch) as (folder, watchdog):
        template = Template(command, folder, launch.settings, launch.environment)
        with template.process:
            try:
                watchdog.guard(template.process.pid)
                yield dataclasses.replace(launch, template=template)
            finally:
                processes.end_all(template.process, folder, ())


@contextmanager
def _run_folder(launch: Launch) -> Iterator[tuple[str, Watchdog]]:
    if os.name != "posix":
        raise UserError("verify needs Linux or macOS. On Windows, run it under WSL.")
    with (
        tempfile.TemporaryDirectory(prefix="gpulint-verify-") as folder,
        closing(Watchdog(folder)) as watchdog,
    ):
        _prepare(Path(folder), launch)
        yield folder, watchdog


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
    mask = launch.environment.get(MASK)
    launch.but(overlay=overlay, hardware_mask=mask, started_at=time.time()).settings.save(str(folder))


def _start(command: Sequence[str], folder: str, launch: Launch, output: IO[bytes]) -> Process:
    if launch.template and launch.template.serves(launch.settings):
        return launch.template.fork(folder, output.name)
    return starting.start(
        command,
        folder,
        launch.settings,
        launch.environment,
        stdin=None if launch.show_output else subprocess.DEVNULL,
        stdout=2 if launch.show_output else output,  # standard output is for the report
    )


def _follow(process: Process, log: IO[bytes], record: Record, deadline: float) -> None:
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
