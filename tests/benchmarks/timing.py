"""Times whole commands, with every process that they wait for."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import venv
from statistics import median
from typing import NamedTuple


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float
    """Of the largest single process."""
    was_stopped: bool = False


def timed(command, folder, most_cpu_seconds=None):
    """A linter exits with 1 when it finds something. Anything else, or a traceback, voids the measurement."""
    if most_cpu_seconds:
        command = ["sh", "-c", f'ulimit -c 0 && ulimit -S -t {most_cpu_seconds} && exec "$@"', "sh", *command]
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        complaint = errors.read().decode(errors="replace")
    was_stopped = bool(most_cpu_seconds) and process.returncode == -signal.SIGXCPU
    if (process.returncode not in (0, 1) and not was_stopped) or "Traceback (most recent call last)" in complaint:
        sys.exit(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{complaint[-2000:]}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(wall, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6, was_stopped)


def in_turns(rounds, *measurements):
    """The median cost of each. Taking turns spreads a drifting machine's noise over both sides."""
    samples = [[measure() for measure in measurements] for _ in range(rounds)]
    return [Cost(*map(median, zip(*costs, strict=True))) for costs in zip(*samples, strict=True)]


def tool(requirement, downloads):
    """The command of a pinned package, in an environment of its own, where no gpulint plugin slows flake8."""
    environment = downloads / "tools" / requirement.replace("==", "-")
    command = environment / "bin" / requirement.partition("==")[0]
    if not command.exists():
        venv.create(environment, with_pip=True, clear=True)
        subprocess.run([environment / "bin" / "pip", "install", "--quiet", requirement], check=True)
    return command
