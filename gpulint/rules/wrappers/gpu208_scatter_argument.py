"""DataParallel copies what it should split, splits what it should copy, or breaks on a short last batch."""

from gpulint.analysis.domain.events.wrappers import Gathered, WrapperCall
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Instance, Tensor, Wrap, bare
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Const, Route, Value, contents_of, integer_of, is_none
from gpulint.analysis.queries.ranks.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Report, Results, fix, unproved
from gpulint.rules.wrappers import batches
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_around
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SIZES_THAT_LEAVE_ONE = (2, 3)
"""However many GPUs share such a batch, one of them gets a single sample."""


def check(trace: Trace) -> Results:
    calls = [each for each in trace.events(WrapperCall) if _splits_samples(each.wrap) and not each.context.fallback]
    for call in calls:
        yield from _arguments(call)
        yield from _keywords(call)
    for gathered in trace.events(Gathered) if calls else ():
        parts = [gathered.result, *contents_of(gathered.result)]
        for mark in (mark for part in parts for mark in part.marked(Trait.SQUEEZED)):
            yield from _squeeze(mark, [each for each in calls if each.wrap is gathered.wrap])


def _splits_samples(wrap: Wrap) -> bool:
    return wrap.strategy.splits_batch and replicates(wrap) and batches.splits_first_dimension(wrap)


def _loader_of(value: Value) -> Instance | None:
    loaders = [mark.about for mark in value.marked(Trait.BATCH)]
    return loaders[0] if len(loaders) == 1 and isinstance(loaders[0], Instance) else None


def _keeps_short_batch(loader: Instance | None) -> bool:
    built = loader.built_with if loader is not None else None
    if built is None or built.open or not is_none(built.get(4, "batch_sampler")):
        return False
    size, drops = built.get(1, "batch_size"), built.get(8, "drop_last")
    return not is_none(size) and integer_of(size) != 1 and (drops is None or getattr(drops, "value", None) is False)


def _arguments(call: WrapperCall) -> Results:
    model, given = bare(call.wrap.inner), call.call
    forward = model.cls.method("forward") if isinstance(model, Instance) and model.cls else None
    if forward is None or given.open or not any(map(_loader_of, given.values)):
        return
    assert isinstance(forward.node, nodes.FunctionDef)
    names = [each.name for each in forward.node.parameters[1:] if each.kind == "positional"]
    for position, name in enumerate(names):
        value, site = given.get(position, name), given.site_of(position, name)
        if value is None or not isinstance(site.node, nodes.Name):
            continue
        loader = _loader_of(value)
        collate = loader.built_with.get(6, "collate_fn") if loader and loader.built_with else None
        is_unpacked = bool(value.marked(Trait.UNPACKED))
        listed = batches.list_of_samples(collate, site, is_unpacked) if isinstance(collate, Function) else None
        is_constant = loader is None and isinstance(value, Tensor) and batches.is_same_for_all(site)
        if listed is not None and batches.is_used_whole(forward.node, name):
            yield Report(
                ERROR if position == 0 else WARNING,
                call.site,
                f"{site.quote} is a list of samples, which DataParallel does not share out, so each GPU gets an "
                "entry for every sample of the batch",
                "Turn it into one tensor before the call, with the batch as dimension 0",
                [(listed, "the list is made here"), (call.wrap.site, "wrapped here")],
                reached_by=[call.context],
            )
        elif is_constant and (use := batches.use_as_table(forward.node, name)) and not batches.may_be_tiled(site):
            yield Report(
                WARNING,
                call.site,
                f"DataParallel cuts {site.quote} like a batch, so each GPU gets only some of its rows",
                "Register it as a buffer of the model, which each GPU gets whole",
                [(forward.at(use), "needed whole here"), (call.wrap.site, "wrapped here")],
                reached_by=[call.context],
            )


def _keywords(call: WrapperCall) -> Results:
    """Keywords without a tensor go to every GPU, also to one for which no sample is left."""
    given = call.call
    if given.open or not given.keywords or not all(isinstance(each, Const) for each in given.keywords.values()):
        return
    if (loader := _loader_of(given.first)) is not None and _keeps_short_batch(loader):
        yield Report(
            NOTE,
            call.site,
            f"{call.site.quote} crashes if the last batch leaves a GPU without a sample: DataParallel then calls "
            "`forward` there with the keywords alone",
            "Pass them by position, or give the loader `drop_last=True`",
            [(loader.site, "keeps a short last batch"), (call.wrap.site, "wrapped here")],
            reached_by=[call.context],
        )


def _squeeze(mark: Mark, calls: list[WrapperCall]) -> Results:
    site = mark.site
    for call in calls if not _may_be_broadcast(site) else ():
        for batch in call.call.first.marked(Trait.BATCH):
            size = batch.about
            is_certain = isinstance(size, Const) and size.sure and integer_of(size) in _SIZES_THAT_LEAVE_ONE
            if is_certain or (isinstance(size, Instance) and _keeps_short_batch(size)):
                yield Report(
                    ERROR if is_certain else WARNING,
                    site,
                    f"{site.quote} also drops the batch dimension on a GPU that gets a single sample, so "
                    "DataParallel cannot join the outputs",
                    "Name the dimension, as in `squeeze(-1)`, or use `flatten(1)`",
                    [(batch.site, "may leave a GPU one sample"), (call.wrap.site, "wrapped here")],
                    _name_dimension(site, call.wrap),
                    reached_by=[mark.about] if isinstance(mark.about, Route) else [],
                )


def _may_be_broadcast(squeeze: Site) -> bool:
    """Arithmetic with another tensor can bring the dimension back."""
    return any(
        isinstance(each, (nodes.Binary, nodes.Update))
        and each.end >= squeeze.node.end
        and not any(isinstance(side, nodes.Constant) for side in nodes.children(each))
        for each in occurrences_in(scope_around(squeeze)).parents
    )


def _name_dimension(squeeze: Site, wrap: Wrap) -> Proposal | None:
    """Only after a linear layer with one output is it plain which dimension is meant."""
    module, node = squeeze
    assert isinstance(node, nodes.Call)
    model, subject = bare(wrap.inner), node.argument(0, "input") or squeeze.receiver
    if not isinstance(model, Instance) or not isinstance(subject, nodes.Call) or model.cls is None:
        return None
    is_own = any(each.site.holds(squeeze) for each in model.cls.ancestry)
    layer = model.fields.get((nodes.dotted(subject.function) or "").removeprefix("self.")) if is_own else None
    built = layer.built_with if isinstance(layer, Instance) and layer.layer == "Linear" else None
    if built is None or integer_of(built.get(1, "out_features")) != 1:
        return None
    edit = expressions.change_keywords(module, node, {"dim": "-1"})
    return fix("squeeze the last dimension only", edit, needs=unproved("no other dimension is meant"))
