"""The writes that every rank makes, put together where one guard would cover them."""

from collections.abc import Iterator
from typing import NamedTuple

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.files import Access, PathUsed, Saved
from gpulint.analysis.domain.events.ranks import Waited
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.guesses import files
from gpulint.analysis.queries.ranks import paths
from gpulint.analysis.queries.trace import Trace, between
from gpulint.diagnostics import Severity
from gpulint.rules.ranks.files import users
from gpulint.rules.support.reporting import NOTE
from gpulint.syntax.sites import Site

_MEETINGS: tuple[type[Event], ...] = (Waited, Backward)


class Clash(NamedTuple):
    saved: Saved
    crowd: users.Crowd
    severity: Severity
    read: PathUsed | None
    """A read of the file that one rank may make while another writes it."""
    twin: Site | None = None
    """The main process's write of the same path, on the other arm of a test of the rank."""


def by_cause(trace: Trace, clashes: list[Clash]) -> Iterator[tuple[Clash, list[Clash]]]:
    """The write that matters most and depends on the fewest tests, with the others of its block or helper."""
    groups: dict[int, list[list[Clash]]] = {}
    for clash in sorted(clashes, key=lambda each: (each.severity is NOTE, len([*each.saved.context.conditions()]))):
        in_frame = groups.setdefault(id(clash.saved.frame), [])
        if group := next((each for each in in_frame if _share_guard(trace, each[0].saved, clash.saved)), None):
            group.append(clash)
        else:
            in_frame.append([clash])
    for first, *others in (group for in_frame in groups.values() for group in in_frame):
        yield first, [each for each in others if each.saved.site != first.saved.site]


def _share_guard(trace: Trace, first: Saved, other: Saved) -> bool:
    if first.frame.function is not None and files.is_writer(first.frame.name):
        return True
    if first.context.loops != other.context.loops:
        return False
    start, end = sorted((first.serial, other.serial))
    if any(between(trace.events(kind), start, end) for kind in _MEETINGS):
        return False
    return are_among(first.context.conditions(), other.context.conditions())


def racing_read(trace: Trace, saved: Saved) -> PathUsed | None:
    """Opening a file to write empties it, so a reader may find nothing even if all ranks write the same bytes."""
    uses = trace.events(PathUsed)
    write = next((each for each in between(uses, saved.serial) if each.site == saved.site), None)
    if write is None or write.access is not Access.WRITE or users.ranks_take_turns(trace, write):
        return None
    for read in (each for each in uses if each.access is Access.READ and each.process is saved.process):
        first, later = (read, write) if read.serial < write.serial else (write, read)
        if read.site == write.site or read.context.guard is not None or not paths.is_same_path(first, later):
            continue
        if read.context.catches(ValueError) or users.are_alternatives(read.context, write.context):
            continue
        if not users.may_be_kept_from_some_ranks(trace, read) and users.before_ranks_meet(trace, first, [later]):
            return read
    return None
