"""The ranks of a job reach the same collectives in the same order."""

import linecache
import re
from collections import Counter, defaultdict, deque

from gpulint.verify.events import Collective, Crash, Failure, Site, located

_SAME_ORDER = "Every rank must reach the same collectives in the same order."
_WAITS = re.compile("barrier|wait_for|synchroni[sz]e")
"""A line that is there to wait, as opposed to one that hides a barrier, such as a save."""
_Rank = tuple[str, int]
_Channel = tuple[str, str, tuple[int, ...]]


class Collectives:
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
        self._visited: set[tuple[_Rank, Site | None]] = set()
        """The lines at which each rank has completed a collective."""

    def add(self, call: Collective) -> None:
        self.rank_of[call.pid] = (call.job, call.rank)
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
        if not stuck or self.is_doomed:
            return
        if all(call.operation == "send" for call, _ in stuck):
            help = "A send waits for its receive. Have some ranks receive first, or use `dist.batch_isend_irecv`."
            self._diverge([call for call, _ in stuck], "every rank sends before it receives", "GPU408", help)
        else:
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
            if len({(call.operation, call.site) for call in calls}) > 1 or not all(call.is_by_hand for call in calls):
                self._diverge(calls, "the ranks reach different collectives")
            else:
                help = (
                    "Every rank must pass the same sizes, dtype and root. Pad the tensors, or gather them as objects."
                )
                self._diverge(calls, "the ranks give one collective different arguments", "GPU408", help)
            return
        self._visited.update(((call.job, call.rank), call.site) for call in calls)
        card, users = next(iter(Counter(call.card for call in calls if call.card).most_common(1)), (None, 0))
        if users > 1:
            first, second = [call for call in calls if call.card == card][:2]
            message = f"ranks {first.rank} and {second.rank} both use GPU {card}, which NCCL refuses"
            help = "Call `torch.cuda.set_device(local_rank)` in each process before it uses a GPU."
            related = [(second.placed_at, f"rank {second.rank}'s tensor was put on GPU {card} here")]
            self._doom(Failure("GPU304", message, help, second.site, located(*related), second.test))

    def _look_for_the_abandoned(self) -> None:
        if not self._departed or self.is_doomed:
            return
        for call, needs in self.waiting():
            gone = [rank for rank in needs if (call.job, rank) in self._departed.keys() - self._excused]
            if gone and (call.job, call.rank) not in self._excused and not self._excused_by_crash([call]):
                message = f"rank {call.rank} waits in {_describe(call)}, but rank {gone[0]} finished without joining it"
                related = [(self._departed[call.job, gone[0]], f"rank {gone[0]} finishes here")]
                self._doom(Failure("GPU401", message, _SAME_ORDER, call.site, located(*related), call.test))
                return

    def _diverge(self, calls: list[Collective], headline: str, code: str = "GPU401", help: str = _SAME_ORDER) -> None:
        if self._excused_by_crash(calls):
            return
        calls = sorted(calls, key=lambda call: call.rank)
        distinct = list({(call.site, _describe(call)): call for call in reversed(calls)}.values())[::-1]
        whereabouts = ", ".join(f"rank {call.rank} is in {_describe(call)}" for call in distinct)
        culprit = max(distinct, key=lambda call: self._guilt(call, calls))
        related = [(call.site, f"rank {call.rank}: {_describe(call)}") for call in distinct]
        self._doom(Failure(code, f"{headline}: {whereabouts}", help, culprit.site, located(*related), culprit.test))

    def _guilt(self, call: Collective, calls: list[Collective]) -> tuple[bool, bool, int]:
        """The innocent wait in a barrier, or where all ranks have met before, and there are more of them."""
        is_new = not any(((other.job, other.rank), call.site) in self._visited for other in calls if other is not call)
        is_waiting = call.operation == "barrier" and (not call.site or _WAITS.search(linecache.getline(*call.site)))
        return not is_waiting, is_new, -sum(other.site == call.site for other in calls)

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
