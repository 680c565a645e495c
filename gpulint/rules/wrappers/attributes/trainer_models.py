"""A `Trainer`'s own step reads a member from the model that it is given, which on several GPUs is a wrapper."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.frameworks import TrainerBuilt
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.python import TYPE_TESTS
from gpulint.libraries.torch.parallel import DDP
from gpulint.libraries.transformers import GIVEN_WRAPPER, TRAINERS
from gpulint.rules.support.reporting import NOTE, WARNING, Fact, Report, Results
from gpulint.semantic.local.bindings import targets_named
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SPREAD = "runs a Trainer on several ranks, unsharded"
_GUARDS = (nodes.If, nodes.Conditional, nodes.Logical)
_SWALLOWING = {"AttributeError", "Exception", "BaseException"}


def check(trace: Trace) -> Results:
    built, launched, project = trace.events(TrainerBuilt), trace.launched, trace.project
    if built and launched.on_several_ranks and not launched.sharded and not project.offered.anywhere.is_on:
        yield Fact(_SPREAD, built[0].site, "launched on several ranks")
    for step in _steps(trace):
        reads = _member_reads(step)
        if not reads:
            continue
        first = reads[0]
        message = (
            f"{step.at(first).quote} crashes on several GPUs: the `Trainer` passes a wrapper, with no `{first.name}`"
        )
        help = f"Use `self.model.{first.name}`; but compute the loss by calling `{step.at(first.value).code}`"
        related = [(step.at(each), "also read here") for each in reads[1:]]
        yield Report(WARNING if project.is_snippet else NOTE, step.at(first), message, help, related)
        yield Report(WARNING, step.at(first), message, help, related, requires=(_SPREAD,))


def _steps(trace: Trace) -> Iterator[Site]:
    for definition in scope_of(trace.module).definitions:
        if isinstance(definition, nodes.ClassDef) and definition.bases:
            methods = [each for each in definition.body if getattr(each, "name", "") in GIVEN_WRAPPER]
            site = Site(trace.module, definition)
            if methods and not trace.class_at(site).library_bases.isdisjoint(TRAINERS):
                yield from map(site.at, methods)


def _member_reads(step: Site) -> list[nodes.Attribute]:
    """Those that every step makes, unless the method looks for the wrapper itself."""
    function = step.node
    if not isinstance(function, nodes.FunctionDef) or len(function.parameters) < 2:
        return []
    model, found = function.parameters[1].name, occurrences_in(function)
    if targets_named(found, model):
        return []
    parents = (found.parents[each] for each in found.names(model))
    members = (each for each in parents if isinstance(each, nodes.Attribute) and not found.assignment_to(each))
    reads = [
        each
        for each in members
        if each.name not in DDP.members
        and not each.name.startswith("__")
        and not any(_is_guard(step.at(outer)) for outer in found.ancestors(each))
    ]
    exits = [each for each in function.body if isinstance(each, nodes.If) and _tests_type(step.at(each.test), model)]
    return sorted((each for each in reads if all(each.start < test.start for test in exits)), key=lambda e: e.start)


def _is_guard(site: Site) -> bool:
    if not isinstance(site.node, nodes.Try):
        return isinstance(site.node, _GUARDS)
    return any(each is None or not _SWALLOWING.isdisjoint(uses_of(site.at(each)).words) for each in site.node.caught)


def _tests_type(test: Site, model: str) -> bool:
    words = uses_of(test).words
    return model in words and not words.isdisjoint(TYPE_TESTS)
