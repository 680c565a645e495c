"""A loss that DataParallel gathered into a vector is used as one number."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.training import Backward, NumberTaken
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Value
from gpulint.analysis.queries.ranks.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.rules.support.reporting import ERROR, Report, Results, fix, unproved
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes


def check(trace: Trace) -> Results:
    uses: list[tuple[Event, Value]] = [(each, each.value) for each in trace.events(NumberTaken)]
    uses += [(each, each.loss) for each in trace.events(Backward) if not each.has_gradient]
    for use, value in uses:
        marks = [m for m in value.marked(Trait.GATHERED) if isinstance(m.about, Wrap) and _gives_vector(m.about)]
        if not marks or use.context.fallback:
            continue
        module, node = use.site
        loss = use.site.receiver
        is_method = isinstance(node, nodes.Call) and not node.arguments and loss is not None
        yield Report(
            ERROR,
            use.site,
            f"{use.site.quote} needs one number, but DataParallel returns one loss for each GPU, so it crashes",
            "Reduce the loss with `.mean()` first",
            [(marks[0].site, "gathered into a vector here")],
            fix(
                "average the losses",
                expressions.append_call(module, loss, "mean"),
                needs=unproved("the loss is a mean, not a sum, and the GPUs get equal shares"),
            )
            if is_method and loss
            else None,
            reached_by=[use.context],
        )


def _gives_vector(wrap: Wrap) -> bool:
    """Not a subclass that gathers in its own way, or reduces in its `forward`."""
    cls = wrap.cls
    if cls is not None:
        methods = filter(None, map(cls.method, ("forward", "__call__", *cls.called_from("forward"))))
        if cls.defines("gather") or any(not uses_of(each).called.isdisjoint(("mean", "sum")) for each in methods):
            return False
    return replicates(wrap)
