"""For GPU408: each rank picks the port at which all are to meet."""

import sys

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.ranks import GroupStarted, Picked, PortSet
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Likely, Rank, Value, is_none, text_of
from gpulint.analysis.guesses.variation import may_seed
from gpulint.analysis.queries.ranks.picks import is_own, picks_in
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.python import PROCESS_STARTERS
from gpulint.rules.support.reporting import WARNING, Report, Results
from gpulint.semantic.scopes import name_at, qualified_name, scope_of, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_KNOWN_PACKAGES = sys.stdlib_module_names | {"torch", "numpy"}


def own_port(trace: Trace, started: GroupStarted) -> Results:
    if started.context.fallback or not _has_several_ranks(trace, started):
        return
    address = _address(trace, started)
    for pick in picks_in(trace, address, started) if address is not None else ():
        made = pick.made
        if pick.mark.trait is Trait.PICKED and is_own(trace, pick, started) and _is_on_each_rank(trace, made, started):
            yield Report(
                WARNING,
                made.way_there[_shared_depth(made, started)],
                "each rank picks its own port here, so they never meet and `init_process_group` hangs",
                "Pick the port once, before the ranks start, and hand it to all of them",
                [(started.site, "all ranks must come to one port")],
                reached_by=[started.context],
            )


def _has_several_ranks(trace: Trace, started: GroupStarted) -> bool:
    is_given_rank = isinstance(started.call.get(4, "rank"), Rank)
    return is_given_rank or Milestone.SPAWNED in started.process or trace.launched.on_several_ranks


def _address(trace: Trace, started: GroupStarted) -> Value | None:
    call = started.call
    method = call.get(1, "init_method")
    if call.open or "store" in call.keywords:
        return None
    if not is_none(method) and text_of(method) != "env://":
        return method
    ports = [each for each in between(trace.events(PortSet), -1, started.serial) if each.process is started.process]
    return ports[-1].port if ports else None


def _is_on_each_rank(trace: Trace, made: Picked, started: GroupStarted) -> bool:
    """Not in a parent that goes on to be a rank, nor as a fallback for a run without a launcher."""
    shared = set(started.context.conditions())
    tests = (each for each in made.context.conditions() if each not in shared and not each.by_raising)
    if not all(isinstance(each.value, Likely) for each in tests):
        return False
    is_spawned = Milestone.SPAWNED in started.process
    around = [uses_of(each.at(each.function or each.statement)) for each in made.way_there]
    if not is_spawned and any(not each.called.isdisjoint(PROCESS_STARTERS) for each in around):
        return False
    # A caller that is out of sight may have seeded all ranks alike, but not the program's own worker.
    is_workers = not made.context.is_assumed or (trace.is_program and made.frame is started.frame)
    return name_at(made.site) == "getsockname" or (is_workers and not any(map(_may_follow_seeding, made.way_there)))


def _may_follow_seeding(site: Site) -> bool:
    """A helper or another library that is called only for its effect may seed all ranks alike."""
    scope = scope_of(site.module)
    defined = {each.name for each in scope.definitions}
    for body in (site.module.body, site.function.body if site.function else []):
        for each in nodes.statements_in_scope(body):
            if isinstance(each, nodes.Evaluate) and isinstance(each.value, nodes.Call) and each.end <= site.node.start:
                call = site.at(each.value)
                head = (nodes.dotted(each.value.function) or "").partition(".")[0]
                if qualified_name(call).partition(".")[0] in _KNOWN_PACKAGES:
                    continue
                if head in scope.aliases or head in defined or may_seed(name_at(call)):
                    return True
    return False


def _shared_depth(made: Picked, started: GroupStarted) -> int:
    """How many of the calls that lead to the pick have returned before the group starts."""
    running = list(started.frame.stack())
    return sum(each not in running for each in made.frame.stack())
