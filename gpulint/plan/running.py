"""Starts the user's Python, and takes the plan from it."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from gpulint.errors import UserError
from gpulint.plan.request import Request
from gpulint.verify.judging import judge, require_torch
from gpulint.verify.launching.supervisor import Launch, supervise
from gpulint.verify.models import interpreter
from gpulint.verify.runtime.settings import CPU, Settings

_INSIDE = "gpulint.plan.inside"


def make_plan(request: Request, command: Sequence[str], timeout: float) -> dict[str, Any]:
    """For the model that the request names, or else the one that the command trains. Raises `UserError`."""
    text = json.dumps(dataclasses.asdict(request))
    # The program must see one GPU, so that its first batch is the whole one.
    settings = Settings(CPU, gpus=1, is_alone=True, user_files=[request.path])
    if command:
        settings = dataclasses.replace(settings, on_capture=f"{_INSIDE}:plan_capture", capture_request=text)
    launch = Launch(settings, timeout)
    record = supervise(command or [interpreter(), "-m", _INSIDE, text], launch)
    if record.plan is not None:
        return record.plan
    require_torch(record)
    check = judge("", record, launch)
    if check.finished:
        raise UserError(
            "the command ended before it trained a model. Name the model instead: `gpulint plan FILE:NAME`."
        )
    cause = check.failures[0].message if check.failures else check.reason.replace("`--steps N` or ", "")
    site = check.failures[0].site if check.failures else check.site
    output = "" if site else "".join(f" Its last line: {each}" for each in record.output.strip().splitlines()[-1:])
    raise UserError(f"could not plan: {cause}{f' ({site[0]}:{site[1]})' if site else ''}.{output}")
