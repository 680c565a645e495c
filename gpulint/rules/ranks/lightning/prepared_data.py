"""The part of GPU406 for Lightning, which runs `prepare_data` on one rank."""

from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.queries.ranks.lightning import runs_on_several_devices
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.lightning import DATA_MODULE, HOOKS_OF_EVERY_RANK, PREPARE_DATA
from gpulint.rules.support.reporting import WARNING, Fact, Report, Results
from gpulint.semantic.everywhere.mentions import attributes_named
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

SEVERAL_DEVICES = "runs Lightning on several devices"


def check(trace: Trace) -> Results:
    for made in trace.events(Constructed):
        if runs_on_several_devices(made.instance):
            yield Fact(SEVERAL_DEVICES, made.site, "one process for each GPU")
    for node in scope_of(trace.module).definitions:
        if isinstance(node, nodes.ClassDef) and any(getattr(each, "name", "") == PREPARE_DATA for each in node.body):
            cls = trace.class_at(Site(trace.module, node))
            if (cls.is_lightning or DATA_MODULE in cls.library_bases) and not _is_called_by_project(trace):
                yield from _fields_of_one_rank(cls)


def _is_called_by_project(trace: Trace) -> bool:
    found = attributes_named(trace.project, PREPARE_DATA)
    return found is None or any(
        nodes.callee_name(each.node.value) != "super" for each in found if isinstance(each.node, nodes.Attribute)
    )


def _fields_of_one_rank(cls: Class) -> Results:
    method = cls.method(PREPARE_DATA)
    assert method is not None
    hooks = [name for name in sorted(HOOKS_OF_EVERY_RANK) if cls.defines(name)]
    readers = list(
        filter(None, map(cls.method, sorted({*hooks, *(each for name in hooks for each in cls.called_from(name))})))
    )
    found = occurrences_in(method.node)
    stores = [each for each in found.parents if isinstance(each, nodes.Attribute) and found.assignment_to(each)]
    for store in sorted(stores, key=lambda each: each.start):
        if nodes.dotted(store.value) != "self" or cls.defines(store.name) or _is_set_elsewhere(cls, store.name, method):
            continue
        reads = (each.at(read) for each in readers for read in occurrences_in(each.node).fields(store.name))
        if (read := next(reads, None)) is not None:
            site = method.at(store)
            yield Report(
                WARNING,
                site,
                f"{site.quote} is set in `prepare_data`, which Lightning runs on one rank, so the other ranks crash "
                "without it",
                "Set it in `setup`, and only download in `prepare_data`",
                [(read, "read on every rank")],
                requires=(SEVERAL_DEVICES,),
            )
            return


def _is_set_elsewhere(cls: Class, name: str, method: Site) -> bool:
    stores = filter(None, (found.assignment_to(each) for found, each in cls.fields(name)))
    others = (each for each in stores if not method.node.start <= each.start < method.node.end)
    return cls.mentions("hasattr", "setattr") or any(getattr(each.value, "value", 0) is not None for each in others)
