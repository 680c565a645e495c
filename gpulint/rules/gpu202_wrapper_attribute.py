"""The model's attribute is asked of its wrapper, or `.module` of a model that may have no wrapper."""

import re

from gpulint.analysis import questions
from gpulint.analysis.events import WrapperAttribute
from gpulint.analysis.trace import Trace
from gpulint.analysis.values import Function, Instance, bare
from gpulint.analysis.wrapper_tests import is_told_apart
from gpulint.analysis.wrappers import forwards_attributes
from gpulint.codemod import expressions
from gpulint.diagnostics import Fix
from gpulint.knowledge.distributed import Parallel
from gpulint.rules import facts
from gpulint.rules.reporting import ERROR, WARNING, Report, Results, calls_to, fix
from gpulint.syntax import nodes


def check(trace: Trace) -> Results:
    for read in trace.events(WrapperAttribute):
        wrapper, wrap, site = read.wrapper, read.wrapper.wrap, read.site
        if read.context.tried or "<any>" in wrap.slots or is_told_apart(wrapper, read, read.name == "module"):
            continue
        if wrapper.only_if and questions.is_test_code(site):
            continue  # a test picks its own set-up
        related = [(wrap.site, "wrapped here"), *calls_to(read.frame, site, wrap.site)]
        if read.name == "module":
            if wrapper.only_if and not wrapper.alternatives and not _has_own_module(read):
                message = f"{site.quote} crashes when the model is not wrapped, as on a single GPU"
                help = (
                    'Use `getattr(model, "module", model)`, or keep a reference to the model from before it is wrapped'
                )
                yield Report(WARNING, site, message, help, [(wrapper.only_if[0], "wrapped only sometimes"), *related])
        elif not forwards_attributes(wrap) and read.name not in wrap.slots:
            kind = "DataParallel" if wrap.kind is Parallel.DATA else "DistributedDataParallel"
            when = " on several GPUs" if wrapper.only_if else ""
            yield Report(
                WARNING if wrapper.only_if else ERROR,
                site,
                f"{site.quote} crashes{when}: `{read.name}` belongs to the model, not to the {kind} around it",
                _advice(read),
                related,
                _insert_module(trace, read),
                forbids_fix=bool(wrapper.only_if),
            )


def _has_own_module(read: WrapperAttribute) -> bool:
    inner = bare(read.wrapper)
    return isinstance(inner, Instance) and "module" in inner.fields


def _advice(read: WrapperAttribute) -> str:
    if read.wrapper.wrap.kind is Parallel.ACCELERATE:
        return f"Use `accelerator.unwrap_model(model).{read.name}`"
    if read.computes:
        return f"Have `forward` call `{read.name}` and call the wrapper: through `.module` it would run unparallelised"
    if read.wrapper.only_if:
        return f'Use `getattr(model, "module", model).{read.name}`, which works with and without the wrapper'
    return f"Use `.module.{read.name}`"


def _insert_module(trace: Trace, read: WrapperAttribute) -> Fix | None:
    module, node = read.site
    if read.computes or not isinstance(node, nodes.Attribute):
        return None
    edit = expressions.append_attribute(module, node.value, "module")
    function = read.frame.function
    if function is None or _is_wrapped_in(function, read):
        return fix("go through `.module`", edit, safe=True)
    bare_elsewhere = (facts.runs_without_wrapper(function.node),)
    return fix(
        "go through `.module`", edit, safe=_has_no_other_callers(trace, read, function), unsafe_if=bare_elsewhere
    )


def _is_wrapped_in(function: Function, read: WrapperAttribute) -> bool:
    module, wrap = read.wrapper.wrap.site
    return module is read.site.module and function.node.start <= wrap.start < function.node.end


def _has_no_other_callers(trace: Trace, read: WrapperAttribute, function: Function) -> bool:
    """Another caller may pass the bare model, for which the line works today."""
    name = function.owner.name if function.owner and function.node.name == "__init__" else function.node.name
    texts = [module.text for module in trace.modules if name in module.text]
    use = re.compile(rf"{name}\b(?<!def {name})(?<!class {name})(?<!\w{name})")  # a literal start lets it skip ahead
    calls = sum(len(use.findall(text)) for text in texts)
    imports = sum(len(re.findall(rf"import .*\b{name}\b", text)) for text in texts)
    seen = {each.frame.call_site for each in trace.events(WrapperAttribute) if each.site == read.site}
    return calls - imports <= len(seen)
