"""Hands a run's events to the invariants, and gathers what they conclude."""

from collections import Counter
from collections.abc import Mapping

from gpulint.verify import events
from gpulint.verify.events import Failure
from gpulint.verify.invariants.claims import Claims
from gpulint.verify.invariants.collectives import Collectives
from gpulint.verify.invariants.files import Files
from gpulint.verify.invariants.progress import Progress
from gpulint.verify.invariants.steps import Steps


class Health:
    def __init__(self) -> None:
        self.collectives = Collectives()
        self._steps, self._files, self._claims, self._progress = Steps(), Files(), Claims(), Progress()
        self._blind_spot: str | None = None
        self.routes_activations = False
        """Whether the ranks hand activations to each other, as the stages of a pipeline and experts do."""
        self.job_sizes: dict[str, int] = {}
        self._expected_on_gpus: set[int] = set()
        """The ranks that use NCCL or train. Others may be meant for the CPU, as the actors of a learner are."""
        self._meetings: Counter[tuple[str, int]] = Counter()
        """By job and rank, the number of collectives of the whole job."""
        self._has_met_some: set[tuple[str, int]] = set()
        """The ranks that have since exchanged something with fewer than all."""

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.Step | events.Stalled | events.TrainsAlone | events.Update):
            self._progress.add(event)
        match event:
            case events.Collective():
                self._add_collective(event)
            case events.Update():
                self._expected_on_gpus.add(event.pid)
                self.routes_activations |= event.routes_activations
                self._steps.add(event, self._meetings[event.job, event.rank])
            case events.FinalWeights():
                self._steps.add_final(event)
            case events.Claim():
                self._claims.add(event)
            case events.FileUsed() if rank := self.collectives.rank_of.get(event.pid):
                if event.action == "wait" or rank not in self._has_met_some:
                    self._files.add(event, *rank, self._meetings[rank])
            case events.Blind():
                self._blind_spot = self._blind_spot or event.reason

    def failures(self, usage: Mapping[int, events.Usage], is_complete: bool) -> list[Failure]:
        """`is_complete` is false for a run that crashed or hung, of which less can be expected."""
        visible = {card for each in usage.values() for card in each.cards}
        busy = {pid: {card for card, (work, _) in each.cards.items() if work} for pid, each in usage.items()}
        ranks = self.collectives.rank_of
        idle = {pid for pid in self._expected_on_gpus if not busy.get(pid)}
        return [
            *self.collectives.failures,
            *self._claims.failures,
            *self._steps.failures(is_complete, bool(visible.difference(*busy.values())), self._claims.failed_jobs),
            *self._files.failures(),
            *(self._progress.failures(ranks, idle) if is_complete else ()),
        ]

    @property
    def has_trained_on_gpu(self) -> bool:
        return self._progress.has_used_gpu

    def why_unproved(self) -> str | None:
        """Why a run without a failure still shows too little."""
        progress = self._progress
        if self._blind_spot:
            return f"a part of its training could not be watched: {self._blind_spot}"
        if progress.has_stepped and not progress.has_used_gpu:
            return "it trained on the CPU"
        if progress.has_overflowed:
            return "a step made weights infinite or NaN"
        if progress.should_have_changed and not progress.has_changed:
            return "no step changed a weight. If the learning rate starts at 0, run more steps"
        return None

    def established(self) -> list[str]:
        most = max(self.job_sizes.values(), default=0)
        facts = [f"{most} ranks reached the same collectives in the same order"] * (most > 1)
        facts += ["the optimizer's steps changed the weights"] * self._progress.has_changed
        return [*facts, *self._steps.established(), *self._claims.proved]

    def notes(self) -> list[str]:
        return self._steps.notes() + self._progress.notes()

    def _add_collective(self, call: events.Collective) -> None:
        self.collectives.add(call)
        if call.claims_a_gpu:
            self._expected_on_gpus.add(call.pid)
        rank = (call.job, call.rank)
        size = self.job_sizes.setdefault(call.job, len(call.members))  # the first call forms the job
        if len(call.members) == size and call.operation not in ("send", "recv"):
            self._meetings[rank] += 1
            self._has_met_some.discard(rank)
        elif len(call.members) > 1:
            self._has_met_some.add(rank)
