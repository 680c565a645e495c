"""What becomes of DDP's broadcast of buffers when only some ranks evaluate.

Of several passes without gradients only the first broadcasts, and the same ranks then skip the broadcast of their next
pass. So it pairs with the other ranks' next forward pass, and fails only if that is not what they do next.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.ranks import Collective, Split, Waited
from gpulint.analysis.queries.trace import Trace
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Fate(IntEnum):
    """From the least to the most harm."""

    PAIRED = auto()
    LAST_BY_CHANCE = auto()
    """It has no partner if the last batch happens to be one after which the program evaluates."""
    LAST = auto()
    CLASHES = auto()


class _Step(NamedTuple):
    event: Waited
    collective: Collective


def is_evaluation(collective: Collective) -> bool:
    is_forward = collective.wrap is not None and collective.site != collective.wrap.site
    return is_forward and collective.operation == "broadcast" and (collective.no_grad or collective.context.no_grad)


def fate_of(trace: Trace, split: Split, lone: Collective) -> Fate:
    """The worst among all the times that the program gets there."""
    steps = [each for each in trace.once(_steps) if each.event.process is split.process]
    if not any(each.collective.operation == "backward" for each in steps):
        return Fate.PAIRED  # the training is out of sight
    own = [each for each in steps if each.collective.site == lone.site and _is_behind(split, each)]
    fates = []
    for step in own:
        rest = [each for each in steps if each is step or (each not in own and _is_for_others(split, step, each))]
        fates.append(_fate_at(rest, rest.index(step)))
    return max(fates, default=Fate.PAIRED)


def _steps(trace: Trace) -> list[_Step]:
    """Each collective once. A call that was followed has listed its own already."""
    steps: list[_Step] = []
    for event in trace.events(Waited):
        running = steps[-1].event.frame.stack() if steps else ()
        if not any(each.caller is event.frame and each.call_site == event.site for each in running):
            steps += [_Step(event, each) for each in event.collectives]
    return steps


def _is_behind(split: Split, step: _Step) -> bool:
    """The test is on the way there, or inside a call that is replayed from its summary."""
    if not is_evaluation(step.collective):
        return False
    context = step.event.context
    if context.guard is not None and context.guard.site == split.test.site and split.frame in step.event.frame.stack():
        return True
    if any(each.site == split.site for each in context.conditions()):
        return True
    is_running = any(each.runs_same_code(split.frame) for each in step.event.frame.stack())
    return bool(step.collective.through) and split.frame.function is not None and not is_running


def _is_for_others(split: Split, lone: _Step, step: _Step) -> bool:
    """Whether the ranks that do not evaluate get there in the same run."""
    mine, theirs = lone.event.context, step.event.context
    if step.event is lone.event and step.collective.optional:
        return False
    if mine.guard is not None and theirs.guard is not None and mine.guard.main is theirs.guard.main:
        return False
    side = {(each.site, each.holds) for each in mine.conditions() if each.site == split.site}
    if any((each.site, each.holds) in side for each in theirs.conditions()):
        return False
    return not contradict((each for each in mine.conditions() if each.site != split.site), theirs.conditions())


def _fate_at(steps: Sequence[_Step], position: int) -> Fate:
    lone, earlier, later = steps[position], steps[:position], steps[position + 1 :]
    if earlier and is_evaluation(earlier[-1].collective):
        return Fate.PAIRED  # all ranks have evaluated, so there is nothing left to broadcast
    if_last = Fate.CLASHES
    for loop in _loops_around(lone):
        if later and _is_in(loop, later[0]):
            break
        first = next((each for each in earlier if _is_in(loop, each)), None)
        if first is not None and _clashes(first):
            return if_last
        if first is not None:
            if_last = min(if_last, Fate.LAST_BY_CHANCE if _is_over_batches(loop, earlier) else Fate.LAST)
    if later:
        return if_last if _clashes(later[0]) else Fate.PAIRED
    return min(if_last, Fate.LAST)


def _loops_around(step: _Step) -> Iterator[Site]:
    """Innermost first."""
    for place in step.event.way_there:
        yield from (place.at(each) for each in reversed(place.around) if isinstance(each, nodes.Loop))


def _is_in(loop: Site, step: _Step) -> bool:
    return any(map(loop.holds, step.event.way_there))


def _clashes(step: _Step) -> bool:
    return step.collective.reportable and not step.collective.is_by_wrapper and not step.collective.only_under


def _is_over_batches(loop: Site, steps: Sequence[_Step]) -> bool:
    """Its length is that of the data, and no number that the user picks to end on an evaluation."""
    assert isinstance(loop.node, nodes.Loop)
    if loop.node.target is None or nodes.last_name(loop.node.subject) in ("range", "trange"):
        return False
    return any(each.collective.operation == "backward" and next(_loops_around(each), None) == loop for each in steps)
