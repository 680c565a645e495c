"""Verifies a command: `gpulint verify -- python train.py`."""

import dataclasses
import shlex
import signal
from collections.abc import Sequence

from gpulint.errors import UserError
from gpulint.verify.events import Crash
from gpulint.verify.record import Record
from gpulint.verify.results import Check, Result, distinct
from gpulint.verify.supervisor import Launch, supervise


def verify_command(command: Sequence[str], launch: Launch) -> Result:
    record = supervise(command, launch)
    require_torch(record)
    check = judge(shlex.join(command), record, launch)
    result = Result([check])
    result.absorb(record, launch.settings.gpus)
    crash = _first_crash(record)
    if check.status == "not-run" and crash and crash.suspect and _needs_replicas(command, launch, record, crash):
        check.status, check.failures, check.reason = "failed", [crash.suspect], ""
        result.notes.append("The command ran a second time with DataParallel kept to one GPU, and got past this line.")
    if check.status == "passed":
        result.notes += [f"A process of the command raised {crash.summary}" for crash in record.crashes[:1]]
        if not any(gpu.operations for gpu in result.gpus.values()):
            result.notes.append("Nothing ran on a GPU.")
    return result


def require_torch(record: Record) -> None:
    if record.unavailable:
        raise UserError(record.unavailable)
    if not record.torch and (crash := next((crash for crash in record.crashes if crash.cause == "no-torch"), None)):
        raise UserError(
            f"verify needs PyTorch in the Python that runs your code, and {crash.summary}. "
            "Activate your project's environment, or run `pip install torch`."
        )


def judge(name: str, record: Record, launch: Launch) -> Check:
    explained = [crash.finding for crash in _crashes(record) if crash.finding]
    # Of two accounts of one fault, the earlier knows more: DDP raises one step after it failed to average.
    codes = {failure.code for failure in record.ranks.failures}
    explained = [failure for failure in explained if failure.code not in codes]
    failures = distinct([*explained, *record.ranks.failures, *record.failures])
    check = Check(name, "failed" if failures else "not-run", failures, values=record.values, lines=record.lines)
    check.finished = bool(record.torch and (record.stopped or (record.status == 0 and not record.rank_crashed)))
    if failures:
        return check
    crash = _first_crash(record)
    if check.finished:
        check.status = "passed"
        check.reason = f"stopped after step {launch.settings.steps}" if record.stopped else ""
        return check
    check.output = record.output
    if crash and crash.cause == "echo":
        check.reason = "a process of the command ended abruptly, with no sign that devices are the cause"
    elif crash:
        check.site, check.reason = crash.site, _explain_crash(crash)
    elif record.timed_out:
        check.reason = _explain_timeout(record, launch)
    elif record.status:
        ending = f"exited with status {record.status}"
        if -record.status in signal.valid_signals():
            ending = f"was ended by {signal.Signals(-record.status).name}"
        check.reason = f"the command {ending}, with no sign that devices are the cause"
    elif record.pids:
        check.reason = "the command never imported torch"
    else:
        check.reason = "the command started no Python that gpulint could watch (`-I`, `-E` and `-S` shut it out)"
    return check


def _crashes(record: Record) -> list[Crash]:
    return [*record.crashes, *record.ranks.crashes, *(record.handled_crashes if record.status != 0 else ())]


def _first_crash(record: Record) -> Crash | None:
    return min(_crashes(record), key=lambda crash: crash.cause == "echo", default=None)


def _explain_crash(crash: Crash) -> str:
    if crash.cause == "limit":
        return f"the code needs something that logical GPUs lack: {crash.summary}"
    return f"the code failed for a reason other than devices: {crash.summary}"


def _explain_timeout(record: Record, launch: Launch) -> str:
    waits = "".join(
        f", and rank {call.rank} was waiting for rank {needs[0]} in `{call.operation}`"
        + (f" at line {call.site[1]}" if call.site else "")
        for call, needs in record.ranks.waiting()[:1]
    )
    return f"it was still running after {launch.timeout:g} s{waits}. Pass `--steps N` or a longer `--timeout`"


def _needs_replicas(command: Sequence[str], launch: Launch, record: Record, crash: Crash) -> bool:
    """Any line can be the victim of a replica's lost state or odd shape. Only a run without replicas can tell."""
    quiet = dataclasses.replace(launch, show_output=False)
    control = supervise(command, quiet.but(replicate=False, steps=record.steps + 1, watched_lines={}))
    return (
        not control.timed_out
        and not any(other.site == crash.site for other in _crashes(control))
        and (bool(control.stopped) or control.status == 0)
    )
