"""The model's attribute is asked of its wrapper, or `.module` of a model that may have no wrapper."""

from functools import partial

from msgspec.structs import replace

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.wrappers import MemberTested, Wrapped, WrapperAttribute
from gpulint.analysis.domain.objects import Instance, Wrapper, bare
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.wrapper_tests import is_told_apart
from gpulint.analysis.queries.callers import stores_anywhere
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.accelerate import STATE_METHODS
from gpulint.libraries.names import canonical
from gpulint.libraries.pretrained import MEMBER_READERS, MODEL_METHODS
from gpulint.rules.support.placing import grounds
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Premise, Report, Results, as_note, calls_to
from gpulint.rules.wrappers import type_tests
from gpulint.rules.wrappers.advice import model_inside, wrap_the_networks
from gpulint.rules.wrappers.attributes import bare_models, doubts, lost_writes, never_wrapped, trainer_models
from gpulint.rules.wrappers.attributes.unwrapping import read_from_model
from gpulint.rules.wrappers.prepared import may_stay_unwrapped
from gpulint.semantic.effects import Callee, Effect, Effects
from gpulint.semantic.everywhere.mentions import functions_named, methods_named
from gpulint.semantic.occurrences import shape_of
from gpulint.semantic.scopes import qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    for test in type_tests.always_false(trace):
        wrap = test.wrapper.wrap
        is_guess = isinstance(test, MemberTested) and type_tests.classes_inside(test.wrapper) is None
        yield Report(
            NOTE if is_guess or may_stay_unwrapped(trace, wrap) else WARNING,
            test.site,
            f"{test.site.quote} asks the {wrap.strategy.name} instead of the model inside, so it is false and "
            "the branch is skipped",
            'Test and use `getattr(model, "module", model)`',
            [(wrap.site, "wrapped here"), *calls_to(test.frame, test.site, wrap.site)],
            reached_by=[test.context],
            premise=Premise.of(wrap),
        )
    unwrappings: list[WrapperAttribute] = []
    for read in map(partial(_on_strictest_wrapper, trace), trace.events(WrapperAttribute)):
        wrapper, wrap = read.wrapper, read.wrapper.wrap
        if read.context.catches(AttributeError):
            yield Fact(grounds.is_handled(read.site))
        elif wrap.has_unknown_fields or is_told_apart(wrapper, read, read.name == "module"):
            continue
        elif wrapper.only_if and names.is_test_file(read.site.module.path):
            continue  # a test picks its own set-up
        elif read.name == "module":
            unwrappings.append(read)
        elif doubts.is_probed(read) or doubts.is_for_plugin(read) or _may_be_outer_wrappers(trace, read):
            continue
        elif not wrap.forwards_attributes and read.name not in wrap.fields and not _is_accelerators(trace, read):
            yield _hidden_member(trace, read)
    yield from doubts.left_bare(trace)
    yield from bare_models.check(trace, unwrappings)
    yield from never_wrapped.check(trace)
    yield from lost_writes.check(trace)
    yield from trainer_models.check(trace)


def _hidden_member(trace: Trace, read: WrapperAttribute) -> Report:
    wrapper, wrap, site = read.wrapper, read.wrapper.wrap, read.site
    when, effects = " on several GPUs" if wrapper.only_if else "", _effects_of_method(trace, read)
    layers = _layers(trace, read)
    is_fixable = len(layers) == 1 and (effects is None or Effect.RUNS_BACKWARD not in effects)
    rewrites = read_from_model(trace, read) if is_fixable else []
    is_doubtful = (
        may_stay_unwrapped(trace, wrap)
        or _model_may_lack_it(trace, read)
        or doubts.may_be_frozen_unseen(read)
        or doubts.may_come_before_wrap(trace, read)
    )
    report = Report(
        NOTE if is_doubtful else WARNING if wrapper.only_if else ERROR,
        site,
        f"{site.quote} crashes{when}: the {wrap.strategy.name} around the model has no `{read.name}`",
        _advice(read, effects, layers),
        [(wrap.site, "wrapped here"), *calls_to(read.frame, site, wrap.site)],
        rewrites,
        forbids_fix=(bool(wrapper.only_if) or len(layers) > 1) and not rewrites,
        unless=doubts.refuted_by(trace, read),
        rests_on=[wrapper],
        reached_by=[read.context],
        premise=Premise.of(wrap),
    )
    if doubts.is_missing_inside_too(trace, wrapper, read.name, site):
        return as_note(report, "the model has no such member either, so no run may get here")
    return report


def _layers(trace: Trace, read: WrapperAttribute) -> list[Wrapper]:
    """The wrappers between the line and the model. An outer one, such as DeepSpeed's, may have handed the read on."""
    layers = [read.wrapper]
    for other in reversed(trace.once(_reads_by_site)[read.site]):
        inner = other.wrapper.wrap.inner
        if other.frame is read.frame and isinstance(inner, Wrapper) and inner.wrap is layers[0].wrap:
            layers.insert(0, other.wrapper)
    while isinstance(inner := layers[-1].wrap.inner, Wrapper):
        layers.append(inner)
    return layers


def _may_be_outer_wrappers(trace: Trace, read: WrapperAttribute) -> bool:
    """DeepSpeed's engine has hundreds of members, and hands on only the rest."""
    return _layers(trace, read)[0] is not read.wrapper and _is_defined_nowhere(trace, read.name)


def _is_defined_nowhere(trace: Trace, name: str) -> bool:
    return functions_named(trace.project, name) == [] and stores_anywhere(trace.project, name) == []


def _reads_by_site(trace: Trace) -> dict[Site, list[WrapperAttribute]]:
    found: dict[Site, list[WrapperAttribute]] = {}
    for read in trace.events(WrapperAttribute):
        found.setdefault(read.site, []).append(read)
    return found


def _on_strictest_wrapper(trace: Trace, read: WrapperAttribute) -> WrapperAttribute:
    """Where one branch's wrapper hands the attribute on, another branch's may not."""
    wrapper, wrap = read.wrapper, read.wrapper.wrap
    if not wrapper.alternatives or not wrap.forwards_attributes or read.name == "module":
        return read
    for other in (each.wrap for each in trace.events(Wrapped) if each.serial < read.serial):
        if other.forwards_attributes or other.cls or read.name in other.strategy.members:
            continue
        is_sibling = bare(other.inner) is bare(wrap.inner) and _is_assigned_alike(other.site, wrap.site)
        if is_sibling and contradict(other.context.conditions(), wrap.context.conditions()):
            return replace(read, wrapper=replace(wrapper, wrap=other, only_if=wrapper.only_if or (other.site,)))
    return read


def _is_assigned_alike(a: Site, b: Site) -> bool:
    first, second = a.statement, b.statement
    if not isinstance(first, nodes.Assign) or not isinstance(second, nodes.Assign):
        return False
    return a.module is b.module and shape_of(first.targets) == shape_of(second.targets)


def _is_accelerators(trace: Trace, read: WrapperAttribute) -> bool:
    """In code that was ported from Accelerate, the model has no such method either."""
    return read.name in STATE_METHODS and next(methods_named(trace.project, read.name), None) is None


def _model_may_lack_it(trace: Trace, read: WrapperAttribute) -> bool:
    """Nothing in sight has such a method, and the call is behind a test that may never have held."""
    if trace.project.is_snippet or not read.is_called or not read.context.is_optional or read.name in MODEL_METHODS:
        return False
    return _is_defined_nowhere(trace, read.name)


def _effects_of_method(trace: Trace, read: WrapperAttribute) -> Effects | None:
    """None if the project does not show a method of that name."""
    model = bare(read.wrapper)
    cls = model.cls if isinstance(model, Instance) and read.is_called else None
    method = cls.method(read.name) if cls is not None else None
    if method is None:
        return None
    hands_over = any(map(names.runs_backward_and_steps, uses_of(method).called))
    return trace.effects_of(Callee(method, cls)) | ({Effect.RUNS_BACKWARD} if hands_over else set())


def _advice(read: WrapperAttribute, effects: Effects | None, layers: list[Wrapper]) -> str:
    if isinstance(read.site.node, nodes.Call) and canonical(qualified_name(read.site)) in MEMBER_READERS:
        inside = "`accelerator.unwrap_model`" if read.wrapper.wrap.strategy.by_framework else "the wrapper's `module`"
        return f"Pass the model itself, from {inside}"
    if effects is not None and Effect.RUNS_BACKWARD in effects:
        return wrap_the_networks(read.name)
    holder = nodes.dotted(getattr(read.site.node, "value", None))
    if holder and read.is_called and holder in map(nodes.dotted, getattr(read.site.statement, "targets", ())):
        return f"The result replaces the wrapper, so call `{read.name}` before `{holder}` is wrapped, or wrap it again"
    if read.wrapper.wrap.strategy.by_framework:
        unwrapped = f"Use `accelerator.unwrap_model({holder or 'model'}).{read.name}`"
    elif len(layers) > 1 and any(each.only_if for each in layers):
        unwrapped = f"Keep a reference to the model from before its first wrapper, and use its `{read.name}`"
    elif read.wrapper.only_if:
        unwrapped = f"Use `{model_inside(read.site)}.{read.name}`"
    else:
        unwrapped = f"Use `{holder or ''}{'.module' * len(layers)}.{read.name}`"
    if not read.computes or (effects is not None and not effects.isdisjoint((Effect.STEPS, Effect.SAVES))):
        return unwrapped
    in_forward = f"have `forward` call `{read.name}` and call the wrapper"
    if effects is None:
        return f"{unwrapped}; if it computes the loss, {in_forward}; if it also trains, wrap its networks instead"
    return f"{unwrapped}; but if its result is trained on, {in_forward}, or it runs unparallelised"
