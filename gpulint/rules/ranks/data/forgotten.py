"""A distributed sampler is made and told each epoch, but its loader never gets it."""

from collections.abc import Iterator

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.data import Constructed, LoaderSharded
from gpulint.analysis.domain.loaders import samplers_of
from gpulint.analysis.domain.values import is_none
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER, LOADER
from gpulint.rules.support.reporting import WARNING, Report
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def forgotten_samplers(trace: Trace) -> Iterator[Report]:
    samplers = (each for each in trace.events(Constructed) if each.instance.library == DISTRIBUTED_SAMPLER)
    for made in (each for each in samplers if not each.context.fallback and _is_only_told_epoch(each.site)):
        loader = next((each for each in trace.events(Constructed) if _goes_without(trace, each, made)), None)
        if loader is not None:
            yield Report(
                WARNING,
                loader.site,
                f"{loader.site.quote} gives every rank the whole data set, because it does not get the sampler",
                "Pass the sampler as `sampler=`, instead of shuffling",
                [(made.site, "no loader gets this")],
                reached_by=[made.context, loader.context],
            )


def _is_only_told_epoch(call: Site) -> bool:
    """That shows it to be meant for training. It is in a variable of a function, or of a program."""
    store, found = call.statement, occurrences_in(call.function_or_module)
    if not isinstance(store, nodes.Assign) or len(store.targets) != 1 or not isinstance(store.targets[0], nodes.Name):
        return False
    reads = [each for each in found.names(store.targets[0].id) if not found.assignment_to(each)]
    uses = [found.member_of(each) for each in reads if not _only_tests(found.parents[each])]
    return set(uses) == {"set_epoch"}


def _only_tests(use: nodes.Node) -> bool:
    asks_type = isinstance(use, nodes.Call) and nodes.dotted(use.function) == "isinstance"
    return asks_type or isinstance(use, (nodes.Compare, nodes.If))


def _goes_without(trace: Trace, loader: Constructed, sampler: Constructed) -> bool:
    if loader.instance.library != LOADER or loader.frame is not sampler.frame or loader.call.open:
        return False
    datasets = {nodes.dotted(each.call.site_of(0, "dataset").node) for each in (loader, sampler)}
    if len(datasets) > 1 or None in datasets or not all(map(is_none, samplers_of(loader.instance))):
        return False
    if loader.context.fallback or contradict(loader.context.conditions(), sampler.context.conditions()):
        return False
    return not loader.instance.escaped and all(
        each.loader is not loader.instance for each in trace.events(LoaderSharded)
    )
