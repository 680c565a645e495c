"""The part of GPU411 for Lightning, which does not reduce what a module logs unless it is told to."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.queries.ranks.lightning import runs_on_several_devices
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.lightning import TRAINER, VALIDATION_STEP
from gpulint.libraries.torch.tensors import LOSS_FUNCTIONS
from gpulint.rules.ranks.lightning.prepared_data import SEVERAL_DEVICES
from gpulint.rules.support.reporting import WARNING, Fact, Report, Results, as_note
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ARGUMENTS_OF_LOG = 2
_UNDER_RAY = "runs Lightning under Ray Train"


def check(trace: Trace) -> Results:
    yield from _monitored(trace.module)
    trainers = [each for each in trace.events(Constructed) if each.instance.library == TRAINER]
    if trainers:
        yield from _told_by_program(trace, trainers)
    has_own_trainer = any(each.site.module is trace.module for each in trainers)
    for node in scope_of(trace.module).definitions if "log" in trace.uses.called else ():
        if isinstance(node, nodes.ClassDef) and any(getattr(each, "name", "") == VALIDATION_STEP for each in node.body):
            cls = trace.class_at(Site(trace.module, node))
            step = cls.method(VALIDATION_STEP)
            if (
                step is not None
                and cls.is_lightning
                and not cls.mentions("all_gather", "all_reduce")
                and not cls.defines("log")
            ):
                yield from _logged_in(step, has_own_trainer)


def _told_by_program(trace: Trace, trainers: list[Constructed]) -> Iterator[Fact]:
    """What holds for the modules that run with these Trainers."""
    found = [fact for module in trace.modules for fact in _monitored(module)]
    for made in trainers:
        if any(each.startswith("ray.train.lightning.") for each in uses_in(made.site.module).calls):
            found.append(Fact(_UNDER_RAY, made.site, "runs under Ray Train"))
        elif runs_on_several_devices(made.instance):
            found.append(Fact(SEVERAL_DEVICES, made.site, "one process for each GPU"))
    return (replace(fact, name=_within(module, fact.name)) for module in trace.modules for fact in found)


def _within(module: nodes.Module, fact: str) -> str:
    return f"{fact}:for {module.path}"


def _monitors(key: object) -> str:
    return f"monitors:{key}"


def _monitored(module: nodes.Module) -> Iterator[Fact]:
    uses = uses_in(module)
    for node in occurrences_in(module).parents if "monitor" in uses.words or "monitor" in uses.strings else ():
        given = [node.value] if isinstance(node, nodes.Keyword) and node.name == "monitor" else []
        if isinstance(node, nodes.DictDisplay):
            given = [
                value
                for key, value in zip(node.keys, node.values, strict=True)
                if getattr(key, "value", None) == "monitor"
            ]
        yield from (
            Fact(_monitors(each.value), Site(module, each), "monitored here")
            for each in given
            if isinstance(each, nodes.Constant)
        )


def _logged_in(step: Site, has_own_trainer: bool) -> Results:
    for call in occurrences_in(step.node).calls("log"):
        key, value = call.argument(0, "name"), call.argument(1, "value")
        if nodes.dotted(call.function) != "self.log" or not isinstance(key, nodes.Constant) or value is None:
            continue
        is_told = len(call.arguments) > _ARGUMENTS_OF_LOG or any(
            each.name in (None, "sync_dist") for each in call.keywords
        )
        # A metric object reduces by itself, and so does its `compute`.
        if not is_told and _is_computed_here(step, value):
            site = step.at(call)
            report = Report(
                WARNING,
                site,
                f"{site.quote} keeps each rank's own value, so the checkpoint or schedule that monitors it follows one "
                "rank's share of the validation data",
                "Pass `sync_dist=True`",
            )
            yield from _for_each_trainer(report, _monitors(key.value), has_own_trainer)


def _for_each_trainer(report: Report, monitor: str, has_own_trainer: bool) -> Results:
    """A module without a Trainer may be loaded by name, so any in the project may be the one that runs it."""
    several, ray, own_monitor = (_within(report.site.module, each) for each in (SEVERAL_DEVICES, _UNDER_RAY, monitor))
    monitor = own_monitor if has_own_trainer else monitor
    if not has_own_trainer:
        yield replace(report, requires=(SEVERAL_DEVICES, monitor), unless=(several, ray))
    yield replace(report, requires=(several, monitor))
    doubt = "Ray Train may give each worker all of the validation data"
    yield as_note(replace(report, requires=(ray, monitor), unless=(several,)), doubt)


def _is_computed_here(step: Site, value: nodes.Expr) -> bool:
    if not isinstance(value, nodes.Name):
        return isinstance(value, nodes.Call) and nodes.last_name(value) in LOSS_FUNCTIONS
    found = occurrences_in(step.node)
    values = [each.value for each in found.assignments_to(found.names(value.id))]
    return bool(values) and all(
        isinstance(each, (nodes.Call, nodes.Binary)) and nodes.last_name(each) not in ("compute", "getattr")
        for each in values
    )
