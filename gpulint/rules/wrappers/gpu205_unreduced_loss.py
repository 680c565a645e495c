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
from gpulint.semantic.local.bindings import with_sources
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_PASSES = ("forward", "__call__", "parallel_apply", "gather")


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
        gather = cls.method("gather")
        if (cls.defines("gather") and not (gather and _only_delegates(gather))) or any(map(_reduces, methods)):
            return False
    return replicates(wrap)


def _only_delegates(gather: Site) -> bool:
    """Each `return` is of `super().gather(...)`."""
    statements = nodes.statements_in_scope(getattr(gather.node, "body", []))
    results = [each.value for each in statements if isinstance(each, nodes.Return)]
    return bool(results) and all(
        isinstance(each, nodes.Call)
        and nodes.last_name(each) == "gather"
        and nodes.last_name(gather.at(each).receiver) == "super"
        for each in results
    )


def _reduces(method: Site) -> bool:
    """The builtin `sum` counts only over the replicas' outputs, and not over sizes."""
    found = occurrences_in(method.node)
    return "mean" in uses_of(method).called or any(
        not isinstance(call.function, nodes.Name)
        or any(not uses_of(each).called.isdisjoint(_PASSES) for each in with_sources(method.at(call)))
        for call in found.calls("sum")
    )
