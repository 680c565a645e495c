"""What is known of a project: each file's summary, each module's outcome, and the answers that those rest on."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property

import msgspec
from msgspec import Struct

from gpulint.engine.cache.store import Store
from gpulint.engine.reading.summaries import Summary
from gpulint.engine.world import UNSETTLED, Exchange, Question, Topic
from gpulint.rules.outcome import Outcome

_NAME = "ledger"


class Record(Struct, array_like=True, dict=True):
    encoded: bytes
    asked: list[int]
    """Indexes into the ledger's questions: most are asked by many modules."""
    is_stale: bool = False

    @cached_property
    def outcome(self) -> Outcome:
        return msgspec.msgpack.decode(self.encoded, type=Outcome)


class Ledger(Struct, array_like=True, dict=True):
    summaries: dict[str, Summary] = {}
    layout: str = ""
    """A digest of all that decides what an import means."""
    questions: list[Question] = []
    answers: list[str] = []
    """Those that hold for the files as they were summarised."""
    records: dict[str, Record] = {}

    @staticmethod
    def load(cache: Store | None) -> "Ledger":
        return (cache and cache.load(_NAME, Ledger)) or Ledger()

    def save(self, cache: Store) -> None:
        self._drop_unasked()
        cache.write(_NAME, msgspec.msgpack.encode(self))

    def revise(self, answer: Callable[[Question, str], str]) -> None:
        """Asks each question again, with its last answer. Records that rest on a changed one go stale."""
        answers = list(map(answer, self.questions, self.answers))
        changed = {number for number, new in enumerate(answers) if new != self.answers[number]}
        self.answers = answers
        for record in self.records.values() if changed else ():
            record.is_stale = record.is_stale or not changed.isdisjoint(record.asked)

    def keep(self, path: str, outcome: bytes, exchanges: Iterable[Exchange]) -> None:
        record = self.records[path] = Record(outcome, [])
        for question, answer in exchanges:
            if answer == UNSETTLED:
                record.is_stale = True
                continue
            record.asked.append(self._numbers.setdefault(question, len(self.questions)))
            if len(self._numbers) > len(self.questions):
                self.questions.append(question)
                self.answers.append(answer)
            record.is_stale |= self.answers[record.asked[-1]] != answer  # a file changed under the run

    def keep_only(self, paths: Collection[str]) -> None:
        for path in self.records.keys() - paths:
            del self.records[path]

    def readers_of(self, path: str) -> list[str]:
        """The modules whose traces looked into one."""
        number = self._numbers.get((Topic.MODULE, path, ""))
        return sorted(reader for reader, record in self.records.items() if number in record.asked)

    def answers_on(self, topic: Topic) -> dict[str, str]:
        said = zip(self.questions, self.answers, strict=True)
        return {question[1]: answer for question, answer in said if question[0] is topic}

    @cached_property
    def _numbers(self) -> dict[Question, int]:
        return {question: number for number, question in enumerate(self.questions)}

    def _drop_unasked(self) -> None:
        """Renumbering costs more than a few spare questions do."""
        used = sorted(set[int]().union(*(record.asked for record in self.records.values())))
        if len(used) < 0.9 * len(self.questions):
            numbers = {old: new for new, old in enumerate(used)}
            self.questions = [self.questions[number] for number in used]
            self.answers = [self.answers[number] for number in used]
            for record in self.records.values():
                record.asked = [numbers[number] for number in record.asked]
            vars(self).pop("_numbers", None)
