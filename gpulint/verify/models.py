"""Verifies the models of some files, one process for each file: `gpulint verify models.py:Net`."""

import dataclasses
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from gpulint.paths import display_path
from gpulint.verify.harness.request import Request
from gpulint.verify.judging import judge, require_torch
from gpulint.verify.launching.supervisor import Launch, supervise
from gpulint.verify.results import Check, Result

_DEFINES_MODEL = re.compile(rb"^\s*(def\s+forward\b|class\s+\w+\s*\([^)]*\b(\w*Module|Sequential)\b)", re.MULTILINE)


def defines_models(path: str) -> bool:
    """Importing a file runs it, so files without a model are left alone."""
    if not path.endswith(".py") or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return bool(_DEFINES_MODEL.search(file.read()))


def interpreter() -> str:
    """Under pipx or uvx, torch is in the project's environment and not in gpulint's."""
    return sys.executable if find_spec("torch") else shutil.which("python") or sys.executable


def verify_models(requests: Sequence[Request], launch: Launch, on_file: Callable[[str], None]) -> Result:
    result = Result()
    for request in requests:
        path = display_path(request.path)
        on_file(path)
        command = [interpreter(), "-m", "gpulint.verify.harness", json.dumps(dataclasses.asdict(request))]
        record = supervise(command, launch.but(user_files=[os.path.realpath(request.path)]))
        require_torch(record)
        checks = [
            Check(
                f"{path}:{check.model} {check.setting}".rstrip() if check.model else f"importing {path}",
                check.status,
                check.findings,
                check.reason,
                check.site,
                {"outputs": [check.values]} if check.model else record.values,
                set(check.lines),
                finished=check.status == "passed" or bool(check.values),
            )
            for check in record.checks
        ]
        running, *unreached = [f"{path}:{name}" for name in record.models_left] or [path]
        if (whole := judge(running, record, launch)).status != "passed":
            if record.timed_out:
                whole.reason = f"it was still running after {launch.timeout:g} s. Pass a longer `--timeout`"
            reason = f"the run ended in {running}. Name this model to run it alone"
            checks += [whole, *(Check(name, "not-run", reason=reason) for name in unreached)]
            result.cut_short |= whole.status == "not-run"
        result.checks += checks
        result.absorb(record, launch.settings.gpus)
    return result


def verify_captured(requests: Sequence[Request], command: Sequence[str], launch: Launch) -> Result:
    """The command runs up to its first optimizer step, and its models are checked in that process."""
    capturing = launch.but(
        on_capture="gpulint.verify.harness.captured:check_capture",
        capture_request=json.dumps(list(map(dataclasses.asdict, requests))),
        captures_layers=True,
        user_files=[os.path.realpath(each.path) for each in requests],
    )
    record, result = supervise(command, capturing), Result()
    require_torch(record)
    for check in record.checks:
        path, _, name = check.model.rpartition(":")
        title = f"{display_path(path)}:{name} {check.setting}".rstrip()
        result.checks.append(
            Check(title, check.status, check.findings, check.reason, check.site, lines=set(check.lines))
        )
    if not record.checks or record.models_left:
        whole = judge(shlex.join(command), record, launch)
        if whole.status == "passed":
            whole.status, whole.reason = "not-run", "it took no optimizer step that calls one of these models"
        result.checks.append(whole)
        result.cut_short = True
    result.absorb(record, launch.settings.gpus)
    return result
