"""The part of GPU411 for Lightning, which does not reduce what a module logs unless it is told to."""

from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.lightning import VALIDATION_STEP
from gpulint.libraries.torch.tensors import LOSS_FUNCTIONS
from gpulint.rules.ranks.lightning.prepared_data import SEVERAL_DEVICES
from gpulint.rules.support.reporting import WARNING, Fact, Report, Results
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ARGUMENTS_OF_LOG = 2


def check(trace: Trace) -> Results:
    if "monitor" in trace.uses.words or "monitor" in trace.uses.strings:
        yield from _monitored(trace.module)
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
                yield from _logged_in(step)


def _monitors(key: object) -> str:
    return f"monitors:{key}"


def _monitored(module: nodes.Module) -> Results:
    for node in occurrences_in(module).parents:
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


def _logged_in(step: Site) -> Results:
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
            yield Report(
                WARNING,
                site,
                f"{site.quote} keeps each rank's own value, so the checkpoint or schedule that monitors it follows one "
                "rank's share of the validation data",
                "Pass `sync_dist=True`",
                requires=(SEVERAL_DEVICES, _monitors(key.value)),
            )


def _is_computed_here(step: Site, value: nodes.Expr) -> bool:
    if not isinstance(value, nodes.Name):
        return isinstance(value, nodes.Call) and nodes.last_name(value) in LOSS_FUNCTIONS
    found = occurrences_in(step.node)
    values = [each.value for each in found.assignments_to(found.names(value.id))]
    return bool(values) and all(
        isinstance(each, (nodes.Call, nodes.Binary)) and nodes.last_name(each) not in ("compute", "getattr")
        for each in values
    )
