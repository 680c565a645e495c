"""Compares what the ranks of a job do. No rank has to wait for the comparison, so it cannot cause a hang itself."""

import math
import os
from collections import Counter, defaultdict, deque

from gpulint.verify.events import Collective, Crash, Failure, Gradients, Saved, Site

_SAME_ORDER = "Every rank must reach the same collectives in the same order."
_Rank = tuple[str, int]
_Channel = tuple[str, str, tuple[int, ...]]


class Ranks:
    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.is_doomed = False
        """Whether real GPUs would hang or abort here, so that nothing later is worth waiting for."""
        self.crashes: list[Crash] = []
        """Exceptions that took a rank to a collective that the others do not reach."""
        self.rank_of: dict[int, _Rank] = {}
        self._unmatched: dict[_Channel, dict[int, deque[Collective]]] = {}
        self._messages: defaultdict[tuple[str, int, int | None], deque[Collective]] = defaultdict(deque)
        self._departed: dict[_Rank, Site | None] = {}
        self._excused: set[_Rank] = set()
        self._gradients: dict[str, Gradients] = {}
        self._gradients_differ = False
        self._calls: Counter[_Rank] = Counter()
        self._savers: dict[tuple[str, str, int], int] = {}
        """By job, path and the number of collectives before the save, the first rank to make it."""

    def add(self, call: Collective) -> None:
        self.rank_of[call.pid] = (call.job, call.rank)
        self._calls[call.job, call.rank] += 1
        if self.is_doomed or (call.job, call.rank) in self._excused:
            return
        if call.operation in ("send", "recv"):
            self._add_message(call)
        else:
            channel = (call.job, call.group, tuple(call.members))
            queues = self._unmatched.setdefault(channel, {rank: deque() for rank in call.members})
            queues[call.rank].append(call)
            if all(queues.values()):
                self._compare([queue.popleft() for queue in queues.values()])
        self._look_for_the_abandoned()

    def depart(self, pid: int, site: Site | None = None) -> None:
        if pid in self.rank_of:
            self._departed.setdefault(self.rank_of[pid], site)
            self._look_for_the_abandoned()

    def excuse(self, pid: int) -> None:
        """A rank that crashed or was stopped leaves the others waiting, and that is no finding."""
        if pid in self.rank_of and self.rank_of[pid] not in self._departed:
            self._excused.add(self.rank_of[pid])

    def add_gradients(self, own: Gradients) -> None:
        other = self._gradients.setdefault(own.key, own)
        if self._gradients_differ or own.size == other.size:
            return
        if math.isclose(float(own.size), float(other.size), rel_tol=1e-5):
            return
        self._gradients_differ = True
        first, second = sorted((own.rank, other.rank))
        message = f"ranks {first} and {second} have different gradients at step {own.step}, so their models drift apart"
        if unused := own.unused or other.unused:
            help = f"`{unused}` gets no gradient. Remove or freeze it, or pass `find_unused_parameters=True`."
            self.failures.append(
                Failure("GPU404", message, help, own.site, _located([(own.wrapped_at, "wrapped here")]))
            )
            return
        bypassed_at = own.bypassed_at or other.bypassed_at
        related = [(own.wrapped_at, "wrapped here"), (own.site if bypassed_at else None, "the step")]
        help = "DDP averages gradients only for a forward pass through the wrapper. Call the wrapper itself."
        self.failures.append(Failure("GPU201", message, help, bypassed_at or own.site, _located(related)))

    def add_save(self, save: Saved) -> None:
        """Ranks with a collective between their saves take turns, so they do not race."""
        if save.pid not in self.rank_of:
            return
        job, rank = self.rank_of[save.pid]
        other = self._savers.setdefault((job, save.path, self._calls[job, rank]), rank)
        if other != rank:
            first, second = sorted((rank, other))
            message = f"ranks {first} and {second} both write {os.path.basename(save.path)}, which can corrupt it"
            self.failures.append(Failure("GPU403", message, "Save on rank 0 only.", save.site))

    def waiting(self) -> list[tuple[Collective, list[int]]]:
        """Each rank's oldest call on each channel that cannot complete yet, with the ranks that it needs."""
        calls = [
            (queue[0], [rank for rank, other in queues.items() if not other])
            for queues in self._unmatched.values()
            for queue in queues.values()
            if queue
        ]
        messages = [queue[0] for queue in self._messages.values() if queue]
        return calls + [(message, [message.peer]) for message in messages if message.peer is not None]

    def declare_deadlock(self) -> None:
        """To be called once no rank has done anything for a while."""
        stuck = self.waiting()
        while True:
            ranks = {(call.job, call.rank) for call, _ in stuck}
            still = [(call, needs) for call, needs in stuck if any((call.job, rank) in ranks for rank in needs)]
            if len(still) == len(stuck):
                break
            stuck = still
        if stuck and not self.is_doomed:
            self._diverge([call for call, _ in stuck], "the ranks wait for each other")

    def _add_message(self, call: Collective) -> None:
        if call.operation == "send":
            keys = [(call.job, call.rank, call.peer), (call.job, -1, call.peer)]
        elif call.peer is not None:
            keys = [(call.job, call.peer, call.rank)]
        else:
            keys = [(call.job, source, call.rank) for source in (-1, *call.members)]
        for key in keys:
            if self._messages[key] and self._messages[key][0].operation != call.operation:
                self._messages[key].popleft()
                return
        self._messages[keys[0]].append(call)

    def _compare(self, calls: list[Collective]) -> None:
        if len({(call.operation, call.payload, call.peer) for call in calls}) > 1:
            self._diverge(calls, "the ranks reach different collectives")
            return
        card, users = next(iter(Counter(call.card for call in calls if call.card).most_common(1)), (None, 0))
        if users > 1:
            first, second = [call for call in calls if call.card == card][:2]
            message = f"ranks {first.rank} and {second.rank} both use GPU {card}, which NCCL refuses"
            help = "Call `torch.cuda.set_device(local_rank)` in each process before it uses a GPU."
            related = [(second.placed_at, f"rank {second.rank}'s tensor was put on GPU {card} here")]
            self._doom(Failure("GPU304", message, help, second.site, _located(related)))

    def _look_for_the_abandoned(self) -> None:
        if not self._departed or self.is_doomed:
            return
        for call, needs in self.waiting():
            gone = [rank for rank in needs if (call.job, rank) in self._departed.keys() - self._excused]
            if gone and (call.job, call.rank) not in self._excused and not self._excused_by_crash([call]):
                message = f"rank {call.rank} waits in {_describe(call)}, but rank {gone[0]} finished without joining it"
                related = [(self._departed[call.job, gone[0]], f"rank {gone[0]} finishes here")]
                self._doom(Failure("GPU401", message, _SAME_ORDER, call.site, _located(related)))
                return

    def _diverge(self, calls: list[Collective], headline: str) -> None:
        if self._excused_by_crash(calls):
            return
        calls = sorted(calls, key=lambda call: call.rank)
        distinct = list({(call.site, _describe(call)): call for call in reversed(calls)}.values())[::-1]
        whereabouts = ", ".join(f"rank {call.rank} is in {_describe(call)}" for call in distinct)
        # A barrier is usually where the innocent wait.
        culprit = next((call for call in distinct if call.operation != "barrier"), distinct[0])
        related = [(call.site, f"rank {call.rank}: {_describe(call)}") for call in distinct]
        self._doom(Failure("GPU401", f"{headline}: {whereabouts}", _SAME_ORDER, culprit.site, _located(related)))

    def _excused_by_crash(self, calls: list[Collective]) -> bool:
        self.crashes += [call.unwinding for call in calls if call.unwinding]
        self.is_doomed |= bool(self.crashes)
        return bool(self.crashes)

    def _doom(self, failure: Failure) -> None:
        self.failures.append(failure)
        self.is_doomed = True


def _describe(call: Collective) -> str:
    details = [call.payload and f"{call.payload} values", call.peer is not None and f"with rank {call.peer}"]
    shown = ", ".join(detail for detail in details if detail)
    return f"`{call.operation}`" + (f" ({shown})" if shown else "")


def _located(related: list[tuple[Site | None, str]]) -> list[tuple[Site, str]]:
    return [(site, text) for site, text in related if site]
