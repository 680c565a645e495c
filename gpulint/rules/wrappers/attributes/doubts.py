"""Why a member that seems to be read from a wrapper may never be."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.frameworks import Prepared
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperAttribute
from gpulint.analysis.domain.objects import Instance, Wrapper, bare
from gpulint.analysis.domain.values import Value, is_none, options_of
from gpulint.analysis.guesses.frameworks import switches_plugin_on
from gpulint.analysis.queries.callers import stores_anywhere
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.pretrained import MODEL_FACTORIES
from gpulint.libraries.python import TYPE_TESTS
from gpulint.rules.support.reporting import Fact
from gpulint.semantic.effects import Callee
from gpulint.semantic.everywhere.mentions import functions_named
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in, shape_of
from gpulint.semantic.scopes import qualified_name, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ADDS_MEMBERS = ("__getattr__", "setattr", "__dict__")


def is_probed(read: WrapperAttribute) -> bool:
    """A test on the way hands the model and the member's name to a helper, as in `implements(model, "fit")`."""
    if not isinstance(read.site.node, nodes.Attribute):
        return False
    holder = shape_of(read.site.node.value)
    parts = (part for each in read.context.conditions() if each.holds for part in nodes.walk(each.site.node))
    return any(
        holder in map(shape_of, call.arguments)
        and any(isinstance(each, nodes.Constant) and each.value == read.name for each in call.arguments)
        for call in parts
        if isinstance(call, nodes.Call)
    )


def is_for_plugin(read: WrapperAttribute) -> bool:
    """Only a run with DeepSpeed or FSDP gets here, and there `prepare` gives a wrapper that hands members on."""
    return read.wrapper.wrap.strategy.by_framework and any(map(switches_plugin_on, read.context.conditions()))


def may_come_before_wrap(trace: Trace, read: WrapperAttribute) -> bool:
    """The analysis ran the wrapping method first, though it is the reading method that leads to it."""
    wrap = read.wrapper.wrap
    if not read.context.is_assumed or wrap.site.function is None:
        return False
    if any(each.wrap is wrap and each.process is read.process for each in trace.events(Wrapped)):
        return False
    readers = [  # a base class's order holds even if an override leaves the wrap out
        Callee(each.function.site, cls)
        for each in read.frame.stack()
        if each.function and each.owner
        for cls in each.owner.ancestry
    ]
    return any(each.site.node is wrap.site.function for each in trace.reached_from(readers))


def is_missing_inside_too(trace: Trace, model: Value, name: str, use: Site) -> bool:
    """The model's classes are the project's and have no such member, so the line fails on one GPU as well."""
    candidates = [bare(each) for each in options_of(bare(model)) if not is_none(each)]
    known = [each for each in candidates if isinstance(each, Instance)]
    is_open = len(known) < len(candidates)
    if trace.project.is_snippet or not known or (is_open and trace.once(_may_use_librarys_model)):
        return False
    if not all(each.cls and _lacks(each.cls, name) for each in known) or stores_anywhere(trace.project, name) != []:
        return False
    if not is_open and not any(each.generic for each in known):
        return True
    methods = functions_named(trace.project, name)  # it may be of any class of the project
    return methods is not None and all(each.node is use.function for each in methods)


def _may_use_librarys_model(trace: Trace) -> bool:
    calls = (
        Site(module, call)
        for module in trace.modules
        for name in MODEL_FACTORIES & uses_in(module).called
        for call in occurrences_in(module).calls(name)
    )
    return trace.mentions("torchvision") or any(not qualified_name(each).startswith("torch.nn.") for each in calls)


def _lacks(cls: Class, name: str) -> bool:
    if cls.library_bases != {"torch.nn.Module"}:
        return False
    if any(each.node.decorators for each in cls.ancestry) or cls.mentions(*_ADDS_MEMBERS) or cls.fields("add_module"):
        return False
    return not (cls.defines(name) or cls.fields(name) or any(name in each.strings for each in cls.uses))


def left_bare(trace: Trace) -> Iterator[Fact]:
    """Where `prepare` is given a model of known class that has nothing to train."""
    for each in trace.events(Prepared):
        if isinstance(each.result, Instance) and each.result.is_module:
            yield Fact(_leaves_bare(each))


def refuted_by(trace: Trace, read: WrapperAttribute) -> tuple[str, ...]:
    """What a caller shows of the model outweighs a guess that is made for want of one."""
    if not read.wrapper.is_guessed or not read.wrapper.wrap.context.is_assumed:
        return ()
    made = (each for each in trace.events(Prepared) if isinstance(each.result, Wrapper))
    return tuple(_leaves_bare(each) for each in made if getattr(each.result, "wrap", None) is read.wrapper.wrap)


def _leaves_bare(prepared: Prepared) -> str:
    return f"prepare leaves bare:{prepared.given_at.key}"


def may_be_frozen_unseen(read: WrapperAttribute) -> bool:
    """`prepare` alone is given a model of unseen origin, and its file freezes one of that name and never thaws it."""
    wrap = read.wrapper.wrap
    given = wrap.site.node.arguments if isinstance(wrap.site.node, nodes.Call) else []
    if not wrap.strategy.by_framework or isinstance(bare(read.wrapper), Instance) or len(given) != 1:
        return False
    name = nodes.last_name(given[0])
    switches = [
        getattr(call.arguments[0], "value", None) if call.arguments else None
        for call in occurrences_in(wrap.site.module).calls("requires_grad_")
        if nodes.last_name(getattr(call.function, "value", None)) == name
    ]
    return bool(switches) and all(each is False for each in switches)


def is_peeled_in_loop(read: Site) -> bool:
    """As in `while isinstance(model, WRAPPERS): model = model.module`. A `while` is not among a line's conditions."""
    signs = TYPE_TESTS | {nodes.last_name(getattr(read.node, "value", read.node))}
    loops = (each for each in read.around if isinstance(each, nodes.Loop) and each.target is None)
    return any(not uses_of(read.at(each.subject)).words.isdisjoint(signs) for each in loops)
