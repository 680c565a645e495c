"""Sequences whose length differs between ranks, and the loops over them."""

from gpulint.analysis.domain.events import Split
from gpulint.analysis.domain.objects import Context, Instance, Invocation
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Items, RankTest, Value
from gpulint.analysis.domain.variation import unevenness
from gpulint.analysis.guesses.variation import may_even_out
from gpulint.analysis.interpreter.lookup.instances import build
from gpulint.analysis.interpreter.lookup.members import method_of
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.data import LOADER
from gpulint.libraries.torch.distributed import RankScope
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def end_loop_over(flow: Flow, subject: Value, site: Site, first_collective: int, first_yield: int) -> None:
    """Ranks that run out of items leave the others alone with the loop's collectives."""
    inside, yields = flow.control.collectives[first_collective:], len(flow.frame.yields) > first_yield
    if not (inside or (yields and subject.marks)) or flow.context.fallback:
        return
    cause = unevenness(subject) or _uneven_stream(flow, subject)
    if cause is None or _may_end_first(site):
        return
    if yields and not any(isinstance(each, nodes.Loop) for each in _around(site)[:-1]):
        flow.frame.yields_unevenly = cause
    if inside:
        flow.emit(Split, site, RankTest(site, RankScope.GLOBAL, None, cause=cause), inside, []).is_loop = True


def _around(site: Site) -> list[nodes.Stmt]:
    return nodes.enclosing_statements(site.module, site.node.start)


def _may_end_first(subject: Site) -> bool:
    """A limit on the steps may stop all ranks before any has run out."""
    loop = _around(subject)[-1]
    inside = nodes.statements_in_scope(loop.body) if isinstance(loop, nodes.Loop) else ()
    return any(isinstance(each, nodes.Return) or getattr(each, "kind", "") == "break" for each in inside)


def _uneven_stream(flow: Flow, subject: Value) -> Mark | None:
    """A data set without indices is as long as its `__iter__` makes it."""
    if isinstance(subject, Items) and len(subject.items) == 1:  # it went through `enumerate` or `tqdm`
        loaders = [each.about for each in _batches(subject.items[0]) if isinstance(each.about, Instance)]
        subject = loaders[0] if len(loaders) == 1 and subject.site and _keeps_length(subject.site) else subject
    stream = subject.fields.get("dataset") if isinstance(subject, Instance) and subject.library == LOADER else subject
    if not isinstance(stream, Instance) or stream.cls is None or stream.site is None:
        return None
    method = method_of(flow, stream, "__iter__")
    if method is None or any(map(may_even_out, stream.cls.uses)):
        return None
    build(flow, stream)
    with flow.out_of_order(flow.frame, Context()):
        items = flow.call(method, Invocation(stream.site))
    return unevenness(items)


def _batches(element: Value) -> list[Mark]:
    parts = element.items if isinstance(element, Items) else [element]
    return [mark for part in parts for mark in part.marked(Trait.BATCH)]


def _keeps_length(made_by: Site) -> bool:
    return nodes.last_name(made_by.node) in ("enumerate", "tqdm", "iter")
