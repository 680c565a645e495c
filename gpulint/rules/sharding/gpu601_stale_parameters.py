"""An optimizer was built before sharding, or a conversion of layers, replaced its parameters."""

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.models import NormsReplaced
from gpulint.analysis.domain.events.training import GradientsSpent, OptimizerMade
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.models import has_own_weights, may_be_frozen
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.sharding import flag_of, is_within, owners_of
from gpulint.analysis.domain.values import Value, is_none
from gpulint.analysis.queries.optimizers import family_of, trains
from gpulint.analysis.queries.ranks.sharding import is_always_sharded, meets_shards
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import statements
from gpulint.libraries import fsdp
from gpulint.libraries.torch import layers
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Premise, Report, Results, fix, unproved
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS


def check(trace: Trace) -> Results:
    optimizers = trace.events(OptimizerMade)
    yield from _converted_norms(trace, optimizers)
    shardings = [each for each in trace.events(Wrapped) if _replaces_parameters(each.wrap)] if optimizers else []
    for built in optimizers if shardings else ():
        later = [each for each in shardings if each.serial > built.serial and each.process is built.process]
        later = [each for each in later if _holds_replaced(built, each.wrap) and meets_shards(each.wrap, built)]
        if not later or any(map(_refills_groups, trace.modules)):
            continue
        if any(each.serial > later[0].serial and _holds_replaced(each, later[0].wrap) for each in optimizers):
            continue  # it is built anew
        first = later[0]
        steps = any(each.steps and each.serial > first.serial for each in trace.events(GradientsSpent))
        yield Report(
            ERROR if steps and is_always_sharded(first.wrap, built) else WARNING,
            built.site,
            f"{built.site.quote} holds parameters that {first.site.quote} then replaces, so they are never trained",
            "Build the optimizer, and its scheduler, after the model is sharded",
            [(first.site, "replaces the parameters")],
            _build_later(built, later[-1]),
            reached_by=[built.context],
        )


def _converted_norms(trace: Trace, optimizers: list[OptimizerMade]) -> Results:
    for converted in trace.events(NormsReplaced):
        own = [
            each for each in optimizers if each.process is converted.process and trains(each.optimizer, converted.model)
        ]
        if not own or own[-1].serial > converted.serial:
            continue
        built = own[-1]
        if contradict(built.context.conditions(), converted.context.conditions()) or any(
            map(_refills_groups, trace.modules)
        ):
            continue
        if all(map(_adds_no_norm, family_of(converted.model))):
            continue
        is_presumed = trace.project.is_snippet and getattr(converted.model, "from_outside", False)
        yield Report(
            WARNING if is_presumed or any(map(_may_build_norms, trace.modules)) else NOTE,
            built.site,
            f"{built.site.quote} holds batch-norm parameters that {converted.site.quote} then replaces, so they are "
            "never trained",
            "Convert the model first, or use `torch.nn.SyncBatchNorm.convert_sync_batchnorm`, which keeps them",
            [(converted.site, "replaces the parameters")],
            reached_by=[built.context, converted.context],
        )


def _adds_no_norm(part: Value) -> bool:
    """A layer of PyTorch's that has no batch-norm weights, or a container whose contents are all such layers."""
    if not isinstance(part, Instance) or part.cls is not None or not part.library.startswith("torch.nn."):
        return False
    if part.layer in layers.CONTAINERS:
        is_listed = bool(part.children) and part.built_with is not None and not part.built_with.open
        return is_listed and all(isinstance(each, Instance) for each in part.children)
    return "BatchNorm" not in part.layer or (part.layer in layers.RUNNING_STATISTICS and not has_own_weights(part))


def _may_build_norms(module: nodes.Module) -> bool:
    """With weights. A layer that `forward` makes is no part of the model."""
    uses, found = uses_in(module), occurrences_in(module)
    if "timm" in uses.packages or any(each.startswith("torchvision.models") for each in uses.calls):
        return True
    if "torchvision" in uses.packages and "models" in uses.words:
        return True
    norms = (each for word in uses.words if word.startswith("BatchNorm") for each in found.named(word))
    return any(
        getattr(Site(module, each).function, "name", "") != "forward" and not _is_weightless(found, each)
        for each in norms
    )


def _is_weightless(found: Occurrences, norm: nodes.Node) -> bool:
    call = found.call_of(norm)
    flag = call.argument(*layers.WEIGHT_SWITCHES["BatchNorm2d"]) if call else None
    return isinstance(flag, nodes.Constant) and not flag.value


def _replaces_parameters(wrap: Wrap) -> bool:
    if wrap.strategy in (fsdp.FSDP, fsdp.NO_SHARD):
        return flag_of(wrap.call, "use_orig_params", False, fsdp.WRAPPER_ARGUMENTS["use_orig_params"]) is False
    return wrap.strategy in fsdp.IN_PLACE.values()


def _holds_replaced(built: OptimizerMade, wrap: Wrap) -> bool:
    """A plan, or a list of what to ignore, may leave a part of the model as it is."""
    call = built.optimizer.built_with
    owners = owners_of(call.get(0, "params") if call else None)
    ignores = any(name.startswith("ignored_") and not is_none(each) for name, each in wrap.call.keywords.items())
    if ignores or may_be_frozen(wrap.inner):
        return False
    takes_all = not wrap.strategy.shares_batch
    return any(is_within(wrap.inner, each) or (takes_all and is_within(each, wrap.inner)) for each in owners)


def _refills_groups(module: nodes.Module) -> bool:
    """`group["params"] = ...`, or `add_param_group`."""
    uses = uses_in(module)
    if "add_param_group" in uses.called:
        return True
    if "param_groups" not in uses.words:
        return False
    found = occurrences_in(module)
    targets = (target for each in found.parents.values() if isinstance(each, nodes.Assign) for target in each.targets)
    return any(
        nodes.last_name(each) == "param_groups" or getattr(getattr(part, "index", None), "value", None) == "params"
        for each in targets
        for part in nodes.walk(each)
    )


def _build_later(built: OptimizerMade, sharded: Wrapped) -> Proposal | None:
    """Only within one block, and past statements that do not use the optimizer."""
    module, statement = built.site.module, built.site.statement
    outer = nodes.enclosing_statements(module, statement.start)[:-1]
    block = getattr(outer[-1], "body", []) if outer else module.body
    last = next((each for each in block if built.site.at(each).holds(sharded.site)), None)
    if not isinstance(statement, nodes.Assign) or statement not in block or last is None or last.start < statement.end:
        return None
    between = block[block.index(statement) + 1 : block.index(last) + 1]
    targets = set(map(nodes.last_name, statement.targets))
    takes_own_list = not uses_of(built.site).called.isdisjoint(("parameters", "named_parameters"))
    if not takes_own_list or isinstance(last, nodes.Compound):
        return None
    if any(uses_of(built.site.at(each)).words & targets for each in between):
        return None
    return fix(
        "build the optimizer after sharding",
        statements.remove(module, statement),
        statements.insert_after(module, last, built.site.at(statement).code),
        needs=unproved("nothing in between needs the optimizer"),
    )
