"""Sequences whose length differs between ranks, and the loops over them."""

from gpulint.analysis.domain.events.ranks import Split
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.objects import Context, Instance, Invocation
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Items, RankTest, Value, contents_of, integer_of, is_unknown
from gpulint.analysis.domain.variation import unevenness
from gpulint.analysis.guesses.variation import may_even_out
from gpulint.analysis.interpreter.lookup.instances import build
from gpulint.analysis.interpreter.lookup.members import method_of
from gpulint.analysis.interpreter.pytorch import shuffles
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.data import LOADER
from gpulint.libraries.torch.distributed import RankScope
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_OF_PARTS = "parts"
"""Marks the unevenness of a stream whose parts differ in length."""


def end_loop_over(flow: Flow, subject: Value, site: Site, first_collective: int, first_yield: int) -> None:
    """Ranks that run out of items leave the others alone with the loop's collectives."""
    inside, yields = flow.control.collectives[first_collective:], len(flow.frame.yields) > first_yield
    if yields:  # a generator's loop runs when its items are asked for
        flow.frame.draws_from |= shuffles.drawing_from(subject)
    else:
        shuffles.draw(flow, subject, site)
    if not (inside or (yields and subject.marks)) or flow.context.fallback:
        return
    cause = unevenness(subject) or _uneven_stream(flow, subject)
    if cause is None or _may_end_first(site):
        return
    if yields and _opens_unequal_parts(subject, site):
        flow.frame.yields_unevenly = cause._replace(about=_OF_PARTS)
    if cause.about is not _OF_PARTS and isinstance(cause.site.node, nodes.Subscript):
        # Shares of one list differ by one item at most, and lists to train on tend to be made to divide.
        inside = [each for each in inside if not each.is_by_wrapper] if _comes_from_outside(subject) else []
    if inside:
        flow.emit(Split, site, RankTest(site, RankScope.GLOBAL, None, cause=cause), inside, []).is_loop = True


def _opens_unequal_parts(parts: Value, subject: Site) -> bool:
    """The only pass over files, or over sizes that are spelled out and differ, that yields the items of each."""
    *outer, loop = _around(subject)
    if not isinstance(loop, nodes.Loop) or any(isinstance(each, nodes.Loop) for each in outer):
        return False
    has_inner_loop = any(isinstance(each, nodes.Loop) for each in nodes.statements_in_scope(loop.body))
    sizes = {integer_of(each) for each in contents_of(parts)} - {None}
    return has_inner_loop and (len(sizes) > 1 or "open" in uses_of(subject.at(loop)).called)


def _comes_from_outside(items: Value) -> bool:
    """Such as a list of files or prompts, and unlike what the program builds to a length of its own."""
    if not isinstance(items, Items):
        return not is_tensor(items)
    is_built = items.site is not None and isinstance(items.site.node, (nodes.Display, nodes.Comprehension))
    parts = [part for each in items.items for part in (contents_of(each)[-1:] or [each])]
    return not is_built and all(is_unknown(each) and not is_tensor(each) for each in parts)


def _around(site: Site) -> list[nodes.Stmt]:
    return site.around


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
    cause = unevenness(items)
    return cause if cause is not None and cause.about is _OF_PARTS else None


def _batches(element: Value) -> list[Mark]:
    parts = element.items if isinstance(element, Items) else [element]
    return [mark for part in parts for mark in part.marked(Trait.BATCH)]


def _keeps_length(made_by: Site) -> bool:
    return nodes.last_name(made_by.node) in ("enumerate", "tqdm", "iter")
