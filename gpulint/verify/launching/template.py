"""A process that has imported torch, and forks for each run of a script. `runtime.forking` is its code."""

import dataclasses
import json
import os
import re
import select
import subprocess
from collections.abc import Mapping, Sequence

from gpulint.errors import UserError
from gpulint.verify.launching import starting
from gpulint.verify.runtime.settings import Settings

_SERVE = "from gpulint.verify.runtime.forking import serve; serve()"


def is_plain_script(command: Sequence[str]) -> bool:
    """Whether it is `python script.py ...`."""
    python, script, *_ = [*starting.split_assignments(command)[1], "", ""]
    return os.path.basename(python).startswith("python") and script.endswith(".py") and os.path.isfile(script)


def _fixed_part(settings: Settings) -> Settings:
    """What takes effect when torch is imported."""
    return dataclasses.replace(settings, watched_lines={}, lenient=False, steps=None)


class Template:
    def __init__(self, command: Sequence[str], folder: str, settings: Settings, inherited: Mapping[str, str]) -> None:
        assignments, (python, *arguments) = starting.split_assignments(command)
        self._settings = _fixed_part(settings)
        words = [*assignments, python, "-c", _SERVE, *arguments]
        self.process = starting.start(words, folder, settings, inherited, subprocess.PIPE, subprocess.PIPE)
        self._is_ready: bool | None = None

    def serves(self, settings: Settings) -> bool:
        """A template that could not start serves nothing, and a plain run then shows why."""
        if self._is_ready is None:
            self._is_ready = self.reply(wait=True) == 0
        return self._is_ready and _fixed_part(settings) == self._settings

    def fork(self, folder: str, output: str) -> "_Fork":
        assert self.process.stdin
        self.process.stdin.write(json.dumps([folder, output]).encode() + b"\n")
        self.process.stdin.flush()
        return _Fork(self)

    def reply(self, wait: bool) -> int | None:
        """The next number that the template reports. Imports may print other things, and its end reads as -1."""
        assert self.process.stdout
        descriptor, line = self.process.stdout.fileno(), b""
        while wait or line or select.select([descriptor], [], [], 0)[0]:
            if not (byte := os.read(descriptor, 1)):
                return -1
            line += byte
            if byte == b"\n":
                if found := re.search(rb"gpulint:(-?\d+)\n", line):
                    return int(found[1])
                line = b""
        return None


class _Fork:
    def __init__(self, template: Template) -> None:
        self._template = template
        self._status: int | None = None
        self.pid = template.reply(wait=True) or -1
        if self.pid < 0:
            raise UserError("the process that holds torch for the runs has ended")

    def poll(self) -> int | None:
        if self._status is None:
            self._status = self._template.reply(wait=False)
        return self._status
