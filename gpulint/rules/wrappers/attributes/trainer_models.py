"""A `Trainer`'s own step reads a member from the model that it is given, which on several GPUs is a wrapper."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpulint.analysis.domain.events.frameworks import TrainerBuilt
from gpulint.analysis.domain.objects import keyword_of
from gpulint.analysis.domain.values import Const
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Severity
from gpulint.libraries.torch.parallel import DDP
from gpulint.libraries.transformers import GIVEN_WRAPPER, TRAINERS
from gpulint.rules.support.reporting import NOTE, WARNING, Fact, Report, Results
from gpulint.semantic.local.bindings import targets_named
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import scope_of, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SHARDING_ARGUMENTS = ("deepspeed", "fsdp")
_EXITS = (nodes.Return, nodes.Assert)
_GUARDS = (nodes.If, nodes.Conditional, nodes.Logical)
_SWALLOWING = {"AttributeError", "Exception", "BaseException"}


def check(trace: Trace) -> Results:
    launched = trace.launched
    for built in trace.events(TrainerBuilt):
        for step in _steps_of(built):
            if _shards(built):
                yield Fact(_is_sharded(step))
            elif launched.on_several_ranks and not _may_shard(trace) and (report := _report(step, WARNING)):
                related = [*report.related, (built.site, "built by a program that runs on several ranks")]
                yield replace(report, related=related, reached_by=[built.context])
    for step in _steps(trace):
        is_presumed = trace.project.is_snippet and not launched.only_on_one_rank and not _may_shard(trace)
        if report := _report(step, WARNING if is_presumed else NOTE):
            yield replace(report, unless=(_is_sharded(step),))


def _report(step: Site, severity: Severity) -> Report | None:
    reads = _member_reads(step)
    if not reads:
        return None
    first = reads[0]
    return Report(
        severity,
        step.at(first),
        f"{step.at(first).quote} crashes on several GPUs: the `Trainer` passes a wrapper, with no `{first.name}`",
        f"Use `self.model.{first.name}`; but compute the loss by calling `{step.at(first.value).code}`",
        [(step.at(each), "also read here") for each in reads[1:]],
    )


def _is_sharded(step: Site) -> str:
    return f"shards the model of {step.module.path}:{step.node.start}"


def _shards(built: TrainerBuilt) -> bool:
    """The wrappers of FSDP and DeepSpeed hand members on."""
    made = built.trainer.built_with
    arguments = built.arguments or (made.get(1, "args") if made else None)
    given = (keyword_of(arguments, each) for each in _SHARDING_ARGUMENTS)
    return any(each is not None and (not isinstance(each, Const) or bool(each.value)) for each in given)


def _may_shard(trace: Trace) -> bool:
    return trace.launched.sharded or trace.project.offered.anywhere.is_on or trace.mentions(*_SHARDING_ARGUMENTS)


def _steps_of(built: TrainerBuilt) -> Iterator[Site]:
    """Those that this trainer runs: an overridden one only if the override calls it."""
    cls = built.trainer.cls
    if cls is None or built.trainer.generic:
        return
    for name in sorted(GIVEN_WRAPPER):
        owner = None
        while (step := cls.method(name, owner)) is not None:
            yield step
            if name not in uses_of(step).called:
                break
            owner = cls.owner_of(name, owner)


def _steps(trace: Trace) -> Iterator[Site]:
    for definition in scope_of(trace.module).definitions:
        if isinstance(definition, nodes.ClassDef) and definition.bases:
            methods = [each for each in definition.body if getattr(each, "name", "") in GIVEN_WRAPPER]
            site = Site(trace.module, definition)
            if methods and not trace.class_at(site).library_bases.isdisjoint(TRAINERS):
                yield from map(site.at, methods)


def _member_reads(step: Site) -> list[nodes.Attribute]:
    """Those that every step makes, so none under a test or after a way out of the method."""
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
    exits = [each for each in nodes.statements_in_scope(function.body) if _is_exit(found, each)]
    return sorted((each for each in reads if all(each.start < way.end for way in exits)), key=lambda e: e.start)


def _is_exit(found: Occurrences, statement: nodes.Stmt) -> bool:
    """A handler only leaves after a failure."""
    tries = (each for each in found.ancestors(statement) if isinstance(each, nodes.Try))
    leaves = isinstance(statement, _EXITS) or (isinstance(statement, nodes.Jump) and statement.kind == "raise")
    return leaves and all(statement.start < each.body[-1].end for each in tries)


def _is_guard(site: Site) -> bool:
    if not isinstance(site.node, nodes.Try):
        return isinstance(site.node, _GUARDS)
    return any(each is None or not _SWALLOWING.isdisjoint(uses_of(site.at(each)).words) for each in site.node.caught)
