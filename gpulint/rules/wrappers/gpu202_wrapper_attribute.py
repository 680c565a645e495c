"""The model's attribute is asked of its wrapper, or `.module` of a model that may have no wrapper."""

from gpulint.analysis.domain.events import WrapperAttribute
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.wrapper_tests import is_told_apart
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.names import last_part
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support import facts
from gpulint.rules.support.advice import wrap_the_networks
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Report, Results, calls_to, fix
from gpulint.semantic.effects import Callee, Effect, Effects
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name, scope_of, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    for read in trace.events(WrapperAttribute):
        wrapper, wrap, site = read.wrapper, read.wrapper.wrap, read.site
        if read.context.catches(AttributeError) or wrap.has_unknown_fields:
            continue
        if is_told_apart(wrapper, read, read.name == "module") or (
            wrapper.only_if and names.is_test_file(site.module.path)
        ):
            continue  # a test picks its own set-up
        related = [(wrap.site, "wrapped here"), *calls_to(read.frame, site, wrap.site)]
        if read.name == "module":
            if wrapper.only_if and not wrapper.alternatives and not _has_own_module(read):
                yield Report(
                    NOTE if all(map(_only_asks_for_cuda, wrapper.only_if)) else WARNING,
                    site,
                    f"{site.quote} crashes in a run that does not wrap the model",
                    'Use `getattr(model, "module", model)`, or keep a reference to the model from before it is wrapped',
                    [(wrapper.only_if[0], "wrapped only sometimes"), *related],
                )
        elif not wrap.forwards_attributes and read.name not in wrap.fields:
            when, effects = " on several GPUs" if wrapper.only_if else "", _effects_of_method(trace, read)
            yield Report(
                WARNING if wrapper.only_if else ERROR,
                site,
                f"{site.quote} crashes{when}: the {wrap.strategy.name} around the model has no `{read.name}`",
                _advice(read, effects),
                related,
                _insert_module(trace, read) if effects is None or Effect.RUNS_BACKWARD not in effects else None,
                forbids_fix=bool(wrapper.only_if),
                rests_on=[wrapper],
            )


def _only_asks_for_cuda(test: Site) -> bool:
    """Such a model is wrapped wherever there is a GPU."""
    return isinstance(test.node, nodes.Call) and qualified_name(test) == "torch.cuda.is_available"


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


def _insert_module(trace: Trace, read: WrapperAttribute) -> Proposal | None:
    module, node = read.site
    if read.computes or not isinstance(node, nodes.Attribute):
        return None
    edit = expressions.append_attribute(module, node.value, "module")
    function = read.frame.function
    if function is None or _is_wrapped_in(function, read):
        return fix("go through `.module`", edit, needs=())
    bare_elsewhere = (facts.runs_without_wrapper(function.node),)
    return fix(
        "go through `.module`",
        edit,
        needs=[
            Precondition(
                "no caller passes a bare model", _has_no_other_callers(trace, read, function), unless=bare_elsewhere
            )
        ],
    )


def _is_wrapped_in(function: Function, read: WrapperAttribute) -> bool:
    module, wrap = read.wrapper.wrap.site
    return module is read.site.module and function.node.start <= wrap.start < function.node.end


def _has_no_other_callers(trace: Trace, read: WrapperAttribute, function: Function) -> bool:
    """Another caller may pass the bare model, for which the line works today."""
    name = function.owner.name if function.owner and function.node.name == "__init__" else function.node.name
    mentions = 0
    for module in (each for each in trace.modules if name in uses_in(each).words):
        found = occurrences_in(module)
        aliases = {name, *(bound for bound, target in scope_of(module).aliases.items() if last_part(target) == name)}
        mentions += len(found.attributes(name)) + sum(len(found.names(each)) for each in aliases)
    return mentions <= len({each.frame.call_site for each in trace.events(WrapperAttribute) if each.site == read.site})
