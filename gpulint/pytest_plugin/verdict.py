"""What verify makes of one test's run."""

from dataclasses import dataclass

from gpulint.config.settings import Configuration
from gpulint.paths import display_path
from gpulint.verify import selection
from gpulint.verify.command import take_stock
from gpulint.verify.events import Crash, Failure
from gpulint.verify.judging import judge, without_flags
from gpulint.verify.launching.supervisor import Launch
from gpulint.verify.record import Record
from gpulint.verify.results import Result


@dataclass
class Verdict:
    result: Result
    failures: list[Failure]
    seconds: float
    obstacle: str = ""
    """Why the run did not reach its end, if not for one of the failures."""
    timed_out: bool = False
    lacks_cuda: bool = False
    doubt: str = ""
    """Why it is not verified although it did."""
    is_doubt_fatal: bool = False


def of_run(record: Record, launch: Launch, configuration: Configuration, is_marked: bool, checks: bool) -> Verdict:
    check, seconds = judge("", record, launch), record.seconds
    result = Result([check])
    result.absorb(record, launch.settings.gpus)
    has_ended = record.status == 0 and not record.collectives.is_doomed
    if not checks and has_ended:
        check.failures = []
        return Verdict(result, [], seconds)
    selection.hide(configuration, result)
    for failure in check.failures:
        failure.test = None  # pytest's heading names it
    verdict = Verdict(result, check.failures, seconds, timed_out=record.timed_out, is_doubt_fatal=is_marked)
    verdict.lacks_cuda = any(crash.cause == "limit" for crash in record.crashes)
    if check.status == "not-run":
        why = _describe(record.first_crash or record.rank_crash) or without_flags(check.reason)
        # A test that spawns ranks may expect one of them to raise.
        verdict.doubt, verdict.obstacle = (why, "") if has_ended else ("", why)
    elif check.status == "passed" and record.steps and (is_marked or record.health.has_trained_on_gpu):
        # Most tests never train, and an unmarked one may well train on the CPU.
        take_stock(check, result, record, launch)
        verdict.doubt = check.reason.partition(". ")[0]
    return verdict


def _describe(crash: Crash | None) -> str:
    """For an exception that never reached pytest, as when `finally: dist.barrier()` ended the run."""
    if crash is None or crash.cause == "echo":
        return ""
    who = "a process" if crash.rank is None else f"rank {crash.rank}"
    where = f", at {display_path(crash.site[0])}:{crash.site[1]}" if crash.site else ""
    return f"{who} raised {crash.summary}{where}"
