"""`--verify`: runs the original and the converted program, which is not yet on disk."""

import dataclasses
import os
import shlex
from collections.abc import Callable, Sequence

from gpulint.migrate.conversion import Conversion
from gpulint.verify.command import verify_command
from gpulint.verify.fixes import for_trials
from gpulint.verify.launching.supervisor import Launch
from gpulint.verify.results import Check, Result
from gpulint.verify.verdicts import changed_values

_ORIGINAL, _ALONE = "the original", "the result with plain python"


def prove(conversion: Conversion, arguments: Sequence[str], launch: Launch, on_start: Callable[[str], None]) -> Result:
    """Passes only if every run does."""
    launch = launch.but(undo_under=os.path.realpath(os.getcwd()))  # or a run would resume from the last one's files
    plain = ["python", *conversion.program, *arguments]
    overlay = {os.path.realpath(each.path): each.after for each in conversion.changes}
    converted = dataclasses.replace(launch, overlay=overlay)

    def run(name: str, command: Sequence[str], how: Launch, compares: bool = False) -> Result:
        on_start(f"{name}: {shlex.join(command)}")
        result = verify_command(command, how, lambda result: None, compares)
        result.checks[0].name = name
        return result

    original = run(_ORIGINAL, plain, for_trials(launch))
    # It may leave a GPU idle, for instance. Only a run that breaks off gives nothing to compare with.
    if original.status != "passed" and not (original.checks[0].finished and original.steps):
        return _without_verdict(original)
    alone = run(_ALONE, plain, for_trials(converted))
    same = _compared(original, alone, lambda: run(_ORIGINAL, plain, for_trials(launch)))
    if same.status != "passed":
        return Result([same], alone.backend)
    ranks = shlex.split(conversion.launch(launch.settings.gpus, arguments))
    result = run("the result under torchrun", ranks, converted, compares=True)
    result.checks.insert(0, same)
    result.cut_short |= any(each.status != "passed" for each in result.checks)
    return result


def _without_verdict(original: Result) -> Result:
    (check,) = original.checks
    reason = check.reason or f"it fails before it is converted: {check.failures[0].message}"
    return Result([Check(check.name, "not-run", reason=reason, site=check.site, output=check.output)], original.backend)


def _compared(original: Result, alone: Result, again: Callable[[], Result]) -> Check:
    before, after = original.checks[0], alone.checks[0]
    if not after.finished:
        return after
    after.name = before.name
    changed = changed_values(original, alone) or (original.steps != alone.steps and "the number of steps")
    fact = "with plain python, the result computes the outputs, losses and weights that the original does"
    if changed and changed_values(original, again()):
        # Some GPU kernels add in any order, and their round-off grows from step to step.
        before.values = {name: series[:1] for name, series in before.values.items() if name != "weights"}
        if changed_values(original, alone):
            return Check(
                _ALONE, "not-run", reason="the original's own values differ from run to run, even with one seed"
            )
        changed, fact = (
            "",
            "with plain python, the result has the original's first loss. Later ones vary from run to run",
        )
    if changed:
        return Check(_ALONE, "failed", reason=f"it changes {changed}")
    return Check(_ALONE, "passed", finished=True, established=[fact])
