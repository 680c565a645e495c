"""Plans the conversion of one program."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gpulint.engine.reading.parsing import refusal_of
from gpulint.engine.workers.deep import on_deep_stack
from gpulint.findings import LocatedEdit, Location
from gpulint.migrate import helper
from gpulint.migrate.planning import data, devices, files, losses, networks, obstacles, seeds, sizes, startup, tallies
from gpulint.migrate.planning.agreement import Agreement
from gpulint.migrate.planning.draft import Draft, Remark
from gpulint.migrate.planning.training import Training
from gpulint.migrate.script import Script
from gpulint.migrate.sources import Sources
from gpulint.migrate.tracing.domain.flow import Known
from gpulint.migrate.tracing.machine import follow
from gpulint.migrate.tracing.statements import TooLarge
from gpulint.paths import as_argument, display_path
from gpulint.source.document import Document

_GROUP_STARTER = "torch.distributed.init_process_group"


class Change(NamedTuple):
    path: str
    before: bytes | None
    """None for a new file."""
    after: bytes


class Message(NamedTuple):
    location: Location
    line: str
    message: str
    help: str


@dataclass
class Conversion:
    program: list[str]
    """What follows `python` or `torchrun`."""
    changes: list[Change] = field(default_factory=list)
    obstacles: list[Message] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)

    def launch(self, ranks: int, arguments: Sequence[str] = ()) -> str:
        return shlex.join(["torchrun", "--standalone", "--nproc-per-node", str(ranks), *self.program, *arguments])


def convert(entry: str) -> Conversion:
    """Writes nothing. Raises `UserError`."""
    return on_deep_stack(partial(_convert, entry))


def _convert(entry: str) -> Conversion:
    sources = Sources(entry)
    conversion = Conversion([as_argument(display_path(os.path.abspath(entry)))])
    try:
        _plan(sources, conversion)
    except (TooLarge, RecursionError):
        help = "If a string chooses among many models or data sets, import only the one that you train."
        conversion.obstacles = _placed(sources, [Remark(None, "The program is too large to follow", help)])
    return conversion


def _plan(sources: Sources, conversion: Conversion) -> None:
    trace = follow(sources, Known())
    home = helper.home_for(sources, [frame.module for frame in trace.modules.values()])
    conversion.program = ["-m", home.launched_as] if home.launched_as else conversion.program
    if any(helper.is_helper(each.site.module) for each in trace.calls(_GROUP_STARTER)):
        return
    draft, training = Draft(trace, Script(home.name)), Training(trace)
    obstacles.of_frameworks(draft)
    if not draft.obstacles:
        obstacles.of_missing_training(draft, training)
    if not draft.obstacles:
        draft = _edit(sources, training.known, home)
    if draft.obstacles:
        conversion.obstacles = _placed(sources, draft.obstacles)
    else:
        conversion.changes, conversion.notes = _changes(sources, draft, home), _placed(sources, draft.notes)


def _edit(sources: Sources, known: Known, home: helper.Home) -> Draft:
    trace = follow(sources, known)
    draft, training = Draft(trace, Script(home.name)), Training(trace)
    obstacles.of_training(draft, training)
    devices.plan(draft)
    data.plan(draft, training)
    sizes.plan(draft, training, set(known.batch_sizes))
    losses.plan(draft, training)
    networks.plan(draft, training, partial(follow, sources, Known()))
    start = seeds.plan(draft, training)
    files.plan_reads(draft, start)
    Agreement(draft, training, start, files.racing_tests(trace), tallies.plan(draft, training)).plan()
    files.plan_writes(draft)
    startup.plan(draft, sources.entry, home.import_line)
    return draft


def _changes(sources: Sources, draft: Draft, home: helper.Home) -> list[Change]:
    changes = []
    for module in draft.script.modules:
        document = sources.documents[module.path]
        edits = draft.script.edits(module, home.import_line)
        after = document.edited(
            LocatedEdit(sources.location(each.path, each.start, each.end), each.text) for each in edits
        )
        assert not refusal_of(Document(document.path, after)), f"the conversion of {module.path} does not parse"
        changes.append(Change(document.path, document.data, after))
    text = helper.text_with(draft.script.used)
    line_end = "\r\n" if b"\r\n" in sources.documents[sources.entry.path].data else "\n"
    return [*changes, Change(sources.absolute(home.path), None, text.replace("\n", line_end).encode())]


def _placed(sources: Sources, remarks: Sequence[Remark]) -> list[Message]:
    messages = set()
    for site, message, help in remarks:
        span = site.span if site else None
        location = (
            sources.location(span.path, span.start, span.end) if span else sources.location(sources.entry.path, 0, 0)
        )
        line = sources.documents[span.path].lines()[location.line - 1].strip() if span else ""
        messages.add(Message(location, line, message, help))
    return sorted(
        messages, key=lambda each: (each.location.path, each.location.line, each.location.column, each.message)
    )
