"""How a collective that only some ranks reach is described."""

from itertools import pairwise

from gpulint.analysis.domain.events.ranks import Collective, Split
from gpulint.diagnostics import Severity
from gpulint.rules.ranks.collectives.buffers import Fate
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING
from gpulint.syntax import nodes

_HELP = "Move the collective out of the branch so that every rank calls it, and guard only what is done with the result"
_EVEN_OUT = "Give every rank as many items, or, if only DDP communicates here, put the loop under `with model.join():`"
_AGREE = "Let the ranks agree first, with `all_reduce` or `broadcast`, so that all take the same branch"
_RETURN = "Let every rank return here, and guard only the work before the `return`"


def severity(split: Split, collective: Collective, fate: Fate) -> Severity:
    if fate is not Fate.CLASHES:
        return WARNING if fate is Fate.LAST else NOTE
    # With `option and rank == 0`, no rank leaves unless the option is on.
    may_all_stay = split.exit is not None and isinstance(split.site.node, nodes.Logical)
    is_unsure = split.test.cause is not None or split.is_possible or collective.only_under or may_all_stay
    return WARNING if is_unsure else ERROR


def reason(split: Split, who: str) -> str:
    if split.is_loop:
        return f"{split.site.quote} can run out on some ranks before the others"
    return f"{split.site.quote} {'can let' if split.is_possible else 'lets'} only {who} reach it{_further_test(split)}"


def _further_test(split: Split) -> str:
    """The outermost one between the test that parts the ranks and their way out."""
    for outer, inner in pairwise(split.exit_site.around if split.exit_site else ()):
        if isinstance(outer, nodes.If) and outer.start > split.site.node.start:
            return f" {'if' if inner in outer.body else 'unless'} {split.site.at(outer.test).quote}"
    return ""


def consequence(collective: Collective, fate: Fate) -> str:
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
    if wrap and wrap.broadcasts_buffers and collective.site != wrap.site and collective.operation == "broadcast":
        return "DDP broadcasts buffers in `forward`: evaluate on every rank, or call `model.module` here"
    return _HELP
