"""Starts a command with the runtime injected into every Python process."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from gpulint.errors import UserError
from gpulint.verify.launching import slurm
from gpulint.verify.runtime.settings import CURRENT_TEST, RUN_FOLDER, Settings

_BOOT = Path(__file__).parents[1] / "boot"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def split_assignments(command: Sequence[str]) -> tuple[list[str], list[str]]:
    """The `NAME=value` words in front, and the rest."""
    count = next((at for at, word in enumerate(command) if not _ASSIGNMENT.match(word)), len(command) - 1)
    return list(command[:count]), list(command[count:])


def start(
    command: Sequence[str],
    folder: str,
    settings: Settings,
    inherited: Mapping[str, str],
    stdin: int | None,
    stdout: int | IO[bytes],
) -> "subprocess.Popen[bytes]":
    assignments, words = split_assignments(command)
    environment = dict(inherited) | {name: value for name, _, value in (each.partition("=") for each in assignments)}
    environment.pop(CURRENT_TEST, None)  # a test that runs verify is no test of the command's
    environment[RUN_FOLDER] = folder
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_BOOT), environment.get("PYTHONPATH"))))
    environment["PATH"] = os.pathsep.join((environment.get("PATH", os.defpath), os.path.dirname(sys.executable)))
    environment["PYTHONUNBUFFERED"] = "1"
    if settings.seed is not None:
        environment["PYTHONHASHSEED"] = str(settings.seed)
    if settings.nodes > 1:
        words = slurm.allocate(words, environment, folder, settings)
    try:
        return subprocess.Popen(
            words, env=environment, stdin=stdin, stdout=stdout, stderr=subprocess.STDOUT, start_new_session=True
        )
    except OSError as error:
        raise UserError(f"cannot run `{words[0]}`: {error.strerror}.{_advice_on_program(words[0])}") from None


def _advice_on_program(program: str) -> str:
    if " " in program and not os.path.exists(program):
        return " Give the command without quotes around it."
    return f" Did you mean `python {program}`?" if program.endswith(".py") else ""
