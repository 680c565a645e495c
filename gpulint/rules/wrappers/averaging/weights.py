"""Trained weights that no wrapper holds."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.events.frameworks import Prepared
from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.events.training import Backward, OptimizerMade
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.models import has_own_weights, may_be_frozen, parts_of
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.sharding import is_optimizer, is_within
from gpulint.analysis.domain.values import Value, is_unknown, options_of
from gpulint.analysis.domain.variation import depends_on_rank
from gpulint.analysis.guesses.names import may_be_model
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.optimizers import family_of, trained_by, trains, weights_of
from gpulint.analysis.queries.ranks.processes import is_stepped_on
from gpulint.analysis.queries.ranks.variation import may_part_ranks, shares_in
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries import deepspeed, fsdp
from gpulint.libraries.accelerate import PREPARERS
from gpulint.libraries.names import last_part
from gpulint.libraries.strategies import WRAPPERS
from gpulint.rules.support.reporting import ERROR, WARNING, Report, Results
from gpulint.rules.wrappers.averaging.passes import DRIFT
from gpulint.semantic.effects import Effect
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_WRAPPER_NAMES = frozenset(map(last_part, (*WRAPPERS, *fsdp.IN_PLACE, deepspeed.INITIALIZE)))


def outside_wrappers(trace: Trace) -> Results:
    wraps = trace.events(Wrapped)
    if any(each.context.loops or not isinstance(each.wrap.inner, Instance) for each in wraps):
        return  # what is wrapped is not known
    if trace.mentions("send", "isend", "P2POp") or (not wraps and _may_wrap_unseen(trace)):
        return
    held = {member for each in wraps for member in family_of(each.wrap.inner)}
    held.update(member for each in trace.events(Prepared) for member in family_of(each.given))
    for made in trace.events(OptimizerMade):
        if made.context.fallback or may_part_ranks(made.context) or Milestone.GROUP not in made.process:
            continue
        for weight in weights_of(made.optimizer):
            model = weight.parameter_of
            if model is not None and any(is_within(each.wrap.inner, model) for each in wraps):
                continue  # its parts may be wrapped one by one
            if isinstance(model, Instance) and held.isdisjoint(family_of(model)) and _is_meant_to_be_shared(model):
                yield from _unwrapped_model(trace, made, model)
            elif model is None and any(trains(made.optimizer, each.wrap.inner) for each in wraps):
                yield from _loose_parameter(made, weight, held)


def _may_wrap_unseen(trace: Trace) -> bool:
    """A `prepare` that has run, and has been given an optimizer, has shown that it got no model."""
    prepared = trace.events(Prepared)
    if not any(is_optimizer(each.given) for each in prepared):
        return trace.may(Effect.WRAPS)
    seen = {each.site for each in prepared}
    for module in trace.modules:
        others = {each for each in uses_in(module).calls if last_part(each) not in PREPARERS}
        calls = (Site(module, each) for name in PREPARERS for each in occurrences_in(module).calls(name))
        if any(last_part(each) in _WRAPPER_NAMES for each in others) or not seen.issuperset(calls):
            return True
    return any(is_unknown(each.result) and may_be_model(nodes.last_name(each.given_at.node)) for each in prepared)


def may_have_weights(model: Instance) -> bool:
    if model.cls is not None:
        own = (each for each in parts_of(model) if each.parent is model and each.maker is model)
        return model.cls.has_layers or model.cls.calls(["Parameter"]) or any(map(may_have_weights, own))
    return (
        has_own_weights(model)
        or any(map(may_have_weights, parts_of(model)))
        or not model.library.startswith("torch.nn.")
    )


def _is_meant_to_be_shared(model: Instance) -> bool:
    """Not a rank's own part of a layer, such as its share of a huge classifier's classes."""
    if (
        model.generic
        or model.escaped
        or model.parent is not None
        or may_be_frozen(model)
        or not may_have_weights(model)
    ):
        return False
    if model.built_with is not None and depends_on_rank(model.built_with.values):
        return False
    return model.cls is None or not any(names_rank(each) or "distributed" in each.words for each in model.cls.uses)


def _unwrapped_model(trace: Trace, made: OptimizerMade, model: Instance) -> Results:
    calls = (each for each in trace.events(LayerCall) if each.layer is model and each.process is made.process)
    for call in calls:
        if call.context.no_grad or call.context.fallback or call.context.replica or may_part_ranks(call.context):
            continue
        backward = next(iter(between(trace.events(Backward), call.serial)), None)
        if backward is None or backward.process is not call.process or not is_stepped_on(trace, backward):
            continue
        if not shares_in(trace, history(call.call.values)):
            continue
        group = next((each.site for each in trace.events(GroupStarted) if each.process is call.process), None)
        callee = call.site.at(getattr(call.site.node, "function", call.site.node))
        yield Report(
            WARNING if trace.events(Wrapped) else ERROR,
            call.site,
            f"{callee.quote} trains on each rank's own data but is in no wrapper, so nothing averages its gradients "
            "and the "
            "ranks drift apart",
            "Wrap it in `DistributedDataParallel`, and call the wrapper",
            [(model.site, "made here"), (made.site, "optimized here"), (group, "one of several processes")],
            reached_by=[call.context, made.context],
            rests_on_absence=True,
        )
        return


def _loose_parameter(made: OptimizerMade, weight: Tensor, held: set[Value]) -> Results:
    """A `Parameter` that the script keeps in a variable, and optimizes together with a wrapped model."""
    if any(weight in each.fields.values() for each in held if isinstance(each, Instance)):
        return
    module = made.frame.namespace.module
    offsets = [each.offset for bound in made.frame.bindings.values() for each in bound if each.value is weight]
    statement = nodes.enclosing_statements(module, offsets[0])[-1] if offsets else None
    if not isinstance(statement, nodes.Assign) or not isinstance(statement.targets[0], nodes.Name):
        return
    site = Site(module, statement.value)
    if qualified_name(site) == "torch.nn.Parameter" and weight.trainable and not _is_registered(made, statement):
        yield Report(
            WARNING,
            site,
            f"{site.quote} is trained but is outside the wrapper, so nothing averages its gradient and the ranks drift "
            "apart",
            "Make it an attribute of the model before you wrap that",
            [(made.site, "optimized here")],
            reached_by=[made.context],
        )


def _is_registered(made: OptimizerMade, statement: nodes.Assign) -> bool:
    """Whether it is stored anywhere, which may be in a model."""
    found = occurrences_in(made.site.function_or_module)
    parents = (found.parents.get(each) for each in found.names(nodes.last_name(statement.targets[0])))
    return any(
        (isinstance(each, nodes.Assign) and each is not statement)
        or (isinstance(each, nodes.Call) and nodes.last_name(each) in ("register_parameter", "setattr"))
        for each in parents
    )


def added_later(trace: Trace, wrapped: Wrapped) -> Results:
    wrap = wrapped.wrap
    if any(
        each.process is wrapped.process
        for each in between(trace.events(Wrapped), wrapped.serial)
        if each.wrap.inner is wrap.inner
    ):
        return
    # Layers are built only when they are looked into, so deep inside a model it takes an assignment from outside.
    writes = between(trace.events(FieldWritten), wrapped.serial)
    assigned = {each.value for each in writes if not each.frame.builds_module and not each.frame.in_model}
    for owner in family_of(wrap.inner) if assigned else options_of(wrap.inner):
        for part in parts_of(owner) if isinstance(owner, Instance) else ():
            if owner not in options_of(wrap.inner) and (part not in assigned or owner in assigned):
                continue
            if part.made_at < wrapped.serial or part.maker is owner or part.site is None or not may_have_weights(part):
                continue
            later = between(trace.events(OptimizerMade), part.made_at)
            made = next((each for each in later if part in trained_by(each.optimizer)), None)
            passes = between(trace.events(Backward), made.serial) if made and not may_be_frozen(part) else ()
            if any(each.calls_of(wrap) for each in passes):
                yield Report(
                    ERROR,
                    part.site,
                    f"{part.site.quote} joins the model after it was wrapped, and DDP averages only the weights that "
                    f"it started with, {DRIFT}",
                    "Finish the model first, and then wrap it",
                    [(wrap.site, "wrapped here")],
                    reached_by=[wrap.context],
                )
