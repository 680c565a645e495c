"""Gives the verdict on one run."""

import signal

from gpulint.errors import UserError
from gpulint.verify.events import Crash
from gpulint.verify.launching.supervisor import Launch
from gpulint.verify.record import Record
from gpulint.verify.results import Check, distinct


def require_torch(record: Record) -> None:
    if record.unavailable:
        raise UserError(record.unavailable)
    if not record.torch and (crash := next((crash for crash in record.crashes if crash.cause == "no-torch"), None)):
        raise UserError(
            f"verify needs PyTorch in the Python that runs your code, and {crash.summary}. "
            "Activate your project's environment, or run `pip install torch`."
        )


def judge(name: str, record: Record, launch: Launch) -> Check:
    observed = record.health.failures(record.usage, record.finished)
    # Of two accounts of one fault, the earlier knows more: DDP raises one step after it failed to average.
    codes = {failure.code for failure in observed}
    if codes & {"GPU201", "GPU209"}:
        codes.add("GPU404")
    explained = [crash.finding for crash in record.all_crashes if crash.finding and crash.finding.code not in codes]
    failures = distinct([*explained, *record.failures, *observed])
    check = Check(name, "failed", failures, values=record.values, lines=record.lines, finished=record.finished)
    if failures:
        return check
    if check.finished:
        check.status = "passed"
        check.reason = f"stopped after step {launch.settings.steps}" if record.stopped else ""
        return check
    check.status, check.output, crash = "not-run", record.output, record.first_crash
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
    elif crash := record.rank_crash:
        check.site, check.reason = crash.site, f"the command exited with status 0, but a rank raised {crash.summary}"
    elif record.pids:
        check.reason = "the command never imported torch"
    else:
        check.reason = "the command started no Python that gpulint could watch (`-I`, `-E` and `-S` shut it out)"
    return check


def without_flags(reason: str) -> str:
    """For a reader who has no command line of `verify` to follow the advice on."""
    return reason.partition(". Pass ")[0]


def _explain_crash(crash: Crash) -> str:
    if crash.cause == "limit":
        return f"the code needs something that logical GPUs lack: {crash.summary}"
    return f"the code failed for a reason other than devices: {crash.summary}"


def _explain_timeout(record: Record, launch: Launch) -> str:
    waits = "".join(
        f", and rank {call.rank} was waiting for rank {needs[0]} in `{call.operation}`"
        + (f" at line {call.site[1]}" if call.site else "")
        for call, needs in record.collectives.waiting()[:1]
    )
    return f"it was still running after {launch.timeout:g} s{waits}. Pass `--steps N` or a longer `--timeout`"
