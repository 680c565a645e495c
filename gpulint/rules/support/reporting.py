"""What a rule's `check` yields."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.values import Route, Value
from gpulint.analysis.queries.placements import call_path
from gpulint.diagnostics import Edit, Severity, Span
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.syntax.sites import Site

ERROR, WARNING, NOTE = Severity.ERROR, Severity.WARNING, Severity.NOTE
Pointer = tuple[Site | Span | None, str]


class Premise(Enum):
    """What a finding takes for granted. It is no error unless that is proved, and a note if nothing suggests it."""

    GPU = auto()
    SEVERAL_RANKS = auto()

    @staticmethod
    def of(wrap: Wrap) -> "Premise | None":
        return None if wrap.strategy.splits_batch else Premise.SEVERAL_RANKS


class Report(Struct):
    severity: Severity
    site: Site
    message: str
    help: str
    related: Sequence[Pointer] = ()
    fix: Proposal | Sequence[Proposal | None] | None = None
    """Several are alternatives, best first. A fix is safe only if every report on this place offers and proves it."""
    requires: tuple[str, ...] = ()
    """Facts that some module of the project must state for the report to stand."""
    unless: tuple[str, ...] = ()
    explains: Iterable[Site] = ()
    forbids_fix: bool = False
    stands_alone: bool = False
    """Its fixes' preconditions cover every caller, so one report that proves a fix is enough."""
    rests_on: Sequence[Value | None] = ()
    """If one of these is a guess, the report is at most a warning and its fix unsafe."""
    reached_by: Sequence[Route] = ()
    """An error needs these to lead there from a program's start in every run. Behind an unused switch it is a note."""
    always_fails: bool = False
    """The line is wrong whoever runs it and however, so an error needs no `reached_by`."""
    fails_on_one_gpu: bool = False
    """An application that works on one GPU is therefore unlikely to get there, unless it is seen to."""
    fails_on_one_rank: bool = False
    """A launcher's only process comes to the same harm."""
    rests_on_absence: bool = False
    """It holds because no code does something, which is proved only if the trace has seen all the code."""
    premise: Premise | None = None
    """In place of the rule's `PREMISE`."""
    replicated_by: Wrap | None = None
    """The report holds only if this wrapper's `forward` ever runs."""

    @property
    def is_guessed(self) -> bool:
        return any(each is not None and each.is_guessed for each in self.rests_on)


class Fact(Struct):
    """Something that reports from any module can depend on."""

    name: str
    site: Site | None = None
    """Shown, with `label`, by the reports that require the fact."""
    label: str = ""


Results = Iterator[Report | Fact]


def as_note(report: Report, doubt: str) -> Report:
    """`doubt` says why no run may fail there, and reads after "since"."""
    return replace(report, severity=NOTE, help=f"{report.help.removesuffix('.')}. This is only a note, since {doubt}")


def fix(title: str, *edits: Edit | None, needs: Iterable[Precondition], rank: int = 0) -> Proposal | None:
    """None if any of the edits could not be made."""
    made = [edit for edit in edits if edit is not None]
    if not made or len(made) < len(edits):
        return None
    return Proposal(title, tuple(sorted(made)), tuple(needs), int(rank))


def unproved(condition: str) -> list[Precondition]:
    """For a fix that changes behaviour on purpose, or whose condition only the user can judge."""
    return [Precondition(condition, holds=False)]


def calls_to(frame: Frame, site: Site, cause: Site | None) -> list[Pointer]:
    """The calls between a cause in one file and its symptom in another."""
    if cause is None or cause.module is site.module:
        return []
    return [(each, "reached through this call") for each in call_path(frame)]
