"""The model's attribute is asked of its wrapper, or `.module` of a model that may have no wrapper."""

from functools import partial

from msgspec.structs import replace

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.ranks import GroupCall
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperAttribute
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.wrapper_tests import is_told_apart
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.accelerate import STATE_METHODS
from gpulint.rules.support.placing import grounds
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Report, Results, calls_to
from gpulint.rules.wrappers import type_tests
from gpulint.rules.wrappers.advice import wrap_the_networks
from gpulint.rules.wrappers.unwrapping import read_from_model
from gpulint.semantic.effects import Callee, Effect, Effects
from gpulint.semantic.everywhere.mentions import methods_named
from gpulint.semantic.occurrences import occurrences_in, shape_of
from gpulint.semantic.scopes import qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    for test in type_tests.always_false(trace):
        wrap = test.wrapper.wrap
        yield Report(
            WARNING,
            test.site,
            f"{test.site.quote} asks the {wrap.strategy.name} instead of the model inside, so it is false and "
            "the branch is skipped",
            'Test and use `getattr(model, "module", model)`',
            [(wrap.site, "wrapped here"), *calls_to(test.frame, test.site, wrap.site)],
        )
    for read in map(partial(_on_strictest_wrapper, trace), trace.events(WrapperAttribute)):
        wrapper, wrap, site = read.wrapper, read.wrapper.wrap, read.site
        if read.context.catches(AttributeError):
            yield Fact(grounds.is_handled(site))
            continue
        if wrap.has_unknown_fields:
            continue
        if is_told_apart(wrapper, read, read.name == "module") or (
            wrapper.only_if and names.is_test_file(site.module.path)
        ):
            continue  # a test picks its own set-up
        related = [(wrap.site, "wrapped here"), *calls_to(read.frame, site, wrap.site)]
        if read.name == "module":
            if (
                wrapper.only_if
                and not wrapper.alternatives
                and not _has_own_module(read)
                and not _needs_group_anyway(trace, read)
            ):
                yield Report(
                    NOTE if all(map(_only_asks_for_cuda, wrapper.only_if)) else WARNING,
                    site,
                    f"{site.quote} crashes in a run that does not wrap the model",
                    'Use `getattr(model, "module", model)`, or keep a reference to the model from before it is wrapped',
                    [(wrapper.only_if[0], "wrapped only sometimes"), *related],
                )
        elif not wrap.forwards_attributes and read.name not in wrap.fields and not _is_missing_anyway(trace, read):
            when, effects = " on several GPUs" if wrapper.only_if else "", _effects_of_method(trace, read)
            rewrites = read_from_model(trace, read) if effects is None or Effect.RUNS_BACKWARD not in effects else []
            yield Report(
                WARNING if wrapper.only_if else ERROR,
                site,
                f"{site.quote} crashes{when}: the {wrap.strategy.name} around the model has no `{read.name}`",
                _advice(read, effects),
                related,
                rewrites,
                forbids_fix=bool(wrapper.only_if) and not rewrites,
                rests_on=[wrapper],
                reached_by=[read.context],
            )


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


def _needs_group_anyway(trace: Trace, read: WrapperAttribute) -> bool:
    """The model is wrapped whenever there is a group, and a run without one fails at an earlier collective."""
    if not all(names.is_distributed_flag(nodes.last_name(each.node)) for each in read.wrapper.only_if):
        return False
    calls = (each for each in between(trace.events(GroupCall), -1, read.serial) if each.process is read.process)
    unhandled = (each.context for each in calls if not each.context.catches(ValueError))
    return any(all(test.by_raising for test in each.conditions()) for each in unhandled)


def _is_missing_anyway(trace: Trace, read: WrapperAttribute) -> bool:
    """In code that was ported from Accelerate, the model has no such method either."""
    return read.name in STATE_METHODS and next(methods_named(trace.project, read.name), None) is None


def _only_asks_for_cuda(test: Site) -> bool:
    """Such a model is wrapped wherever there is a GPU."""
    if isinstance(test.node, nodes.Call):
        return qualified_name(test) == "torch.cuda.is_available"
    return names.is_cuda_flag(nodes.last_name(test.node)) and _always_needs_cuda(test)


def _always_needs_cuda(site: Site) -> bool:
    """Whether the class around it, or else its module, calls `.cuda()` under no test. A CPU run fails there anyway."""
    found = occurrences_in(next((each for each in site.around if isinstance(each, nodes.ClassDef)), site.module))
    return not all(
        any(_is_guard(site.at(each), call) for each in found.ancestors(call)) for call in found.calls("cuda")
    )


def _is_guard(site: Site, call: nodes.Call) -> bool:
    node = site.node
    if isinstance(node, nodes.If):
        return "__name__" not in uses_of(site.at(node.test)).words
    if isinstance(node, nodes.FunctionDef):  # an early exit guards all that follows
        earlier = (each for each in node.body if isinstance(each, nodes.If) and each.end <= call.start)
        return any(isinstance(each.body[-1], (nodes.Return, nodes.Jump)) for each in earlier if each.body)
    return isinstance(node, (nodes.Conditional, nodes.Logical))


def _effects_of_method(trace: Trace, read: WrapperAttribute) -> Effects | None:
    """None if the project does not show a method of that name."""
    model = bare(read.wrapper)
    cls = model.cls if isinstance(model, Instance) and read.is_called else None
    method = cls.method(read.name) if cls is not None else None
    if method is None:
        return None
    hands_over = any(map(names.runs_backward_and_steps, uses_of(method).called))
    return trace.effects_of(Callee(method, cls)) | ({Effect.RUNS_BACKWARD} if hands_over else set())


def _has_own_module(read: WrapperAttribute) -> bool:
    inner = bare(read.wrapper)
    return isinstance(inner, Instance) and "module" in inner.fields


def _advice(read: WrapperAttribute, effects: Effects | None) -> str:
    if effects is not None and Effect.RUNS_BACKWARD in effects:
        return wrap_the_networks(read.name)
    if read.wrapper.wrap.strategy.by_framework:
        unwrapped = f"Use `accelerator.unwrap_model(model).{read.name}`"
    elif read.wrapper.only_if:
        unwrapped = f'Use `getattr(model, "module", model).{read.name}`'
    else:
        unwrapped = f"Use `.module.{read.name}`"
    if not read.computes or (effects is not None and not effects.isdisjoint((Effect.STEPS, Effect.SAVES))):
        return unwrapped
    in_forward = f"have `forward` call `{read.name}` and call the wrapper"
    if effects is None:
        return f"{unwrapped}; if it computes the loss, {in_forward}; if it also trains, wrap its networks instead"
    return f"{unwrapped}; but if its result is trained on, {in_forward}, or it runs unparallelised"
