"""How a collective that only some ranks reach is described."""

from itertools import pairwise

from gpulint.analysis.domain.events.ranks import SHUFFLE, Collective, Split
from gpulint.diagnostics import Severity
from gpulint.rules.ranks.collectives.buffers import Fate
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HELP = "Move the collective out of the branch so that every rank calls it, and guard only what is done with the result"
_EVEN_OUT = "Give every rank as many items, or, if only DDP communicates here, put the loop under `with model.join():`"
_AGREE = "Let the ranks agree first, with `all_reduce` or `broadcast`, so that all take the same branch"
_UNPREPARED = "Let every rank go through the loader, or keep it out of `prepare` if only one rank is to use it"
_RETURN = "Let every rank return here, and guard only the work before the `return`"


def severity(split: Split, collective: Collective, fate: Fate) -> Severity:
    if fate is not Fate.CLASHES:
        return WARNING if fate is Fate.LAST else NOTE
    # With `option and rank == 0`, no rank leaves unless the option is on.
    may_all_stay = split.exit is not None and isinstance(split.site.node, nodes.Logical)
    is_unsure = split.test.cause is not None or split.is_possible or collective.only_under or may_all_stay
    return WARNING if is_unsure or collective.operation == SHUFFLE else ERROR


def break_before(split: Split, waiting: Site, fate: Fate) -> Site | None:
    """Where some ranks leave a loop, it is the `break` that is wrong, and not what the others go on to do."""
    if split.exit != "break" or fate is not Fate.CLASHES:
        return None
    is_on_way_out = split.site.at(split.site.statement).holds(waiting)
    return None if is_on_way_out else split.exit_site


def message(split: Split, who: str, site: Site, collective: Collective, fate: Fate) -> str:
    if break_before(split, site, fate):
        leaving = f"{split.site.quote} can make only some ranks leave the loop here{_further_test(split)}"
        return f"{leaving}, but {site.quote} needs every rank, so {_consequence(collective, fate)}"
    why = ", as a prepared loader shares its shuffle when a pass begins" if collective.operation == SHUFFLE else ""
    return f"{site.quote} needs every rank{why}, but {_reason(split, who)}, so {_consequence(collective, fate)}"


def _reason(split: Split, who: str) -> str:
    if split.is_loop:
        return f"{split.site.quote} can run out on some ranks before the others"
    return f"{split.site.quote} {'can let' if split.is_possible else 'lets'} only {who} reach it{_further_test(split)}"


def _further_test(split: Split) -> str:
    """The outermost one between the test that parts the ranks and their way out."""
    for outer, inner in pairwise(split.exit_site.around if split.exit_site else ()):
        if isinstance(outer, nodes.If) and outer.start > split.site.node.start:
            return f" {'if' if inner in outer.body else 'unless'} {split.site.at(outer.test).quote}"
    return ""


def _consequence(collective: Collective, fate: Fate) -> str:
    if fate is Fate.LAST_BY_CHANCE:
        return "the job hangs if this follows the last step"
    if fate is Fate.LAST:
        return "the job hangs or crashes after the last step"
    return f"the job hangs under {collective.only_under}" if collective.only_under else "the job hangs"


def remedy(split: Split, collective: Collective) -> str:
    wrap = collective.wrap
    if split.is_loop:
        return _EVEN_OUT
    if split.exit == "return" and split.test.main and split.test.cause is None and collective in split.failing:
        return _RETURN
    if split.test.cause is not None or split.exit in ("break", "continue") or split.is_possible:
        return _AGREE
    if collective.operation == SHUFFLE:
        return _UNPREPARED
    if wrap and wrap.broadcasts_buffers and collective.site != wrap.site and collective.operation == "broadcast":
        return "DDP broadcasts buffers in `forward`: evaluate on every rank, or call `model.module` here"
    return _HELP
