"""The model's attribute is asked of its wrapper, or `.module` of a model that may have no wrapper."""

import keyword
import re

from gpulint.analysis import scopes
from gpulint.analysis.events import WrapperAttribute
from gpulint.analysis.state import Condition
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Instance, Likely, RankTest, bare
from gpulint.analysis.wrappers import forwards_attributes
from gpulint.codemod import expressions
from gpulint.diagnostics import Fix
from gpulint.knowledge import conventions
from gpulint.knowledge.distributed import Parallel
from gpulint.rules.reporting import ERROR, WARNING, Report, Results, calls_to, fix
from gpulint.syntax import nodes

_WORD = re.compile(r"[A-Za-z_]\w*")
_COMMON_WORDS = {*keyword.kwlist, "self", "torch", "len", *conventions.OPTION_HOLDERS}


def check(trace: Trace) -> Results:
    for read in trace.events(WrapperAttribute):
        wrapper, wrap, site = read.wrapper, read.wrapper.wrap, read.site
        if read.context.tried or "<any>" in wrap.slots or _is_guarded(read):
            continue
        if wrapper.only_if and scopes.is_test_code(site):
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


def _is_guarded(read: WrapperAttribute) -> bool:
    """Whether a test on the way may already tell the wrapped model from the bare one."""
    wrapper = read.wrapper
    if read.context.fallback and (wrapper.only_if or not wrapper.wrap.context.fallback):
        return True
    earlier = set(wrapper.wrap.context.conditions())
    tests = [each for each in read.context.conditions() if each not in earlier or each.site in wrapper.only_if]
    return _is_for_another_run(read) or any(_may_tell_apart(each, read) for each in tests)


def _is_for_another_run(read: WrapperAttribute) -> bool:
    """The wrapper gets here only in training, or under a strategy that has a wrapper of its own."""
    wrap, tests = read.wrapper.wrap, set(read.wrapper.only_if)
    if any(test.module is not read.site.module and conventions.PHASE_WORDS.search(test.text) for test in tests):
        return True
    later = tests - {wrap.site, *(each.site for each in wrap.context.conditions())}
    return any(conventions.OTHER_STRATEGY.search(test.text) for test in later)


def _may_tell_apart(condition: Condition, read: WrapperAttribute) -> bool:
    text, wants_module, only_if = condition.site.text, read.name == "module", read.wrapper.only_if
    if condition.value.marked(Trait.TYPE_TEST):
        return True
    if conventions.TYPE_TESTS.search(text) and (condition.frame is read.frame or not condition.left_behind):
        return wants_module or not isinstance(condition.value, Likely)
    if not only_if or (isinstance(condition.value, (Likely, RankTest)) and not wants_module):
        return False
    deciding = {word for test in only_if for word in _WORD.findall(test.text)} - _COMMON_WORDS
    return conventions.PARALLEL_WORDS.search(text) is not None or not deciding.isdisjoint(_WORD.findall(text))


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
    return fix("go through `.module`", edit, safe=_is_always_wrapped(trace, read))


def _is_always_wrapped(trace: Trace, read: WrapperAttribute) -> bool:
    """False if the line may also run on the bare model, where it works today."""
    function, wrapped_at = read.frame.function, read.wrapper.wrap.site
    if function is None or (
        wrapped_at.module is read.site.module and function.node.start <= wrapped_at.node.start < function.node.end
    ):
        return True
    name = function.node.name
    texts = [module.text for module in trace.modules if name in module.text]
    use = re.compile(rf"{name}\b(?<!def {name})(?<!\w{name})")  # a literal start lets the search skip ahead
    calls = sum(len(use.findall(text)) for text in texts if name != "__init__")
    imports = sum(len(re.findall(rf"import .*\b{name}\b", text)) for text in texts)
    seen = {each.frame.call_site for each in trace.events(WrapperAttribute) if each.site == read.site}
    return calls - imports <= len(seen)
