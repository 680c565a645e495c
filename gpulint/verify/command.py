"""Verifies a command: `gpulint verify -- python train.py`."""

import shlex
from collections.abc import Callable, Sequence

from gpulint.verify import blame, comparison, imbalance
from gpulint.verify.judging import judge, require_torch
from gpulint.verify.launching.supervisor import Launch, supervise
from gpulint.verify.record import Record
from gpulint.verify.results import Check, Result


def verify_command(
    command: Sequence[str], launch: Launch, hide: Callable[[Result], None], compares: bool = False
) -> Result:
    record = supervise(command, launch)
    require_torch(record)
    check = judge(shlex.join(command), record, launch)
    result = Result([check])
    result.absorb(record, launch.settings.gpus)
    if check.status == "not-run" and (found := blame.find(command, launch, record)):
        check.status, check.failures, check.reason, check.site = "failed", [found.failure], "", None
        result.notes.append(found.note)
    hide(result)
    result.notes += filter(None, [imbalance.explain(result.gpus)])
    if check.status == "passed":
        take_stock(check, result, record, launch)
    if compares and check.status == "passed":
        result.checks.append(comparison.compare(command, launch, record))
        hide(result)
        result.cut_short = result.checks[-1].status == "not-run"
    return result


def take_stock(check: Check, result: Result, record: Record, launch: Launch) -> None:
    """A run that nothing went wrong in has passed only if it showed something."""
    cards = sorted(record.busy_cards)
    reason = record.health.why_unproved() if cards else "nothing ran on a GPU"
    if not reason and launch.settings.nodes > 1 and len({card.rpartition(":")[0] for card in cards}) < 2:
        reason = "it worked on one machine only. `--nodes` deals out the ranks that torchrun or srun starts"
    result.notes += [f"A process of the command raised {crash.summary}" for crash in record.crashes[:1]]
    result.notes += dict.fromkeys(record.health.notes())
    if reason:
        check.status, check.reason = "not-run", reason
    elif len(cards) == 1:
        result.notes.append(f"Only GPU {cards[0]} did any work, so nothing was checked between GPUs.")
    elif not record.steps:
        result.notes.append("No optimizer step was seen, so weights and batches were not checked.")
    if not reason and not result.hidden:
        work = [f"{len(cards)} GPUs did work, and no operation mixed devices"] * (len(cards) > 1)
        check.established = work + record.health.established()
