"""Who uses a function or an attribute anywhere in the project, and with what."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.calls import Called
from gpulint.analysis.domain.evidence import lineage, meets_gpu
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Tensor
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Input, Kind, Number, Thing, Value
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.everywhere.mentions import attributes_named, modules_mentioning, references_to
from gpulint.semantic.hierarchy import UNKNOWN_BASE, Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import qualified_name, scope_of, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SETS_BY_NAME = ("setattr", "__setattr__", "add_module", "register_module", "register_buffer", "register_parameter")
_CALLED_UNNAMED = ("forward", "__call__", "__init__", "backward")


def calls_of(trace: Trace, function: Function) -> list[Site] | None:
    """None if it may also be called where it is not named. `forward` and its like have no calls by name."""
    if function.node.name == "<lambda>":
        return None
    if function.node.name in _CALLED_UNNAMED:
        return []
    outer = function.closure.function if function.closure and function.owner is None else None
    if outer is not None:
        references: list[Site] | None = [*map(outer.site.at, occurrences_in(outer.node).names(function.node.name))]
    else:
        references = references_to(trace.project, function.site, is_method=function.owner is not None)
    if references is None:
        return None
    own = [each for each in references if not belongs_to_another_class(trace, each, function.owner)]
    calls = [each.at(call) for each in own if (call := occurrences_in(each.module).call_of(each.node))]
    return calls if len(calls) == len(own) else None


def belongs_to_another_class(trace: Trace, attribute: Site, cls: Class | None) -> bool:
    """Whether it is a `self.name` in a class that is neither a base nor a subclass of `cls`."""
    node = attribute.node
    return isinstance(node, nodes.Attribute) and is_self_of_another_class(trace, attribute.at(node.value), cls)


def is_self_of_another_class(trace: Trace, owner: Site, cls: Class | None) -> bool:
    if nodes.dotted(owner.node) != "self":
        return False
    classes = [trace.class_at(owner.at(each)) for each in owner.around if isinstance(each, nodes.ClassDef)]
    if cls is None or not classes:
        return bool(classes)
    return (
        cls not in classes[-1].ancestry
        and classes[-1] not in cls.ancestry
        and UNKNOWN_BASE not in classes[-1].library_bases
    )


def is_used_outside(trace: Trace, cls: Class, name: str, is_callable: bool = False) -> bool:
    """Whether anything but the class and its bases may use an attribute."""
    found = attributes_named(trace.project, name)
    return found is None or any(
        not any(own.site.holds(each) and nodes.dotted(each.node) == f"self.{name}" for own in cls.ancestry)
        and not belongs_to_another_class(trace, each, cls)
        and (is_callable or not occurrences_in(each.module).call_of(each.node))
        and not qualified_name(each).startswith(("torch.", "numpy."))
        for each in found
    )


def is_moved_after(call: Site) -> bool:
    """Whether the scope that calls `net.method()` moves or wraps `net` further down."""
    receiver = nodes.dotted(call.receiver)
    found = occurrences_in(call.function_or_module)
    moves = [each.value for name in ("cuda", "to") for each in found.attributes(name)]
    moves += [each.arguments[0] for each in found.calls("DataParallel") if each.arguments]
    spelled = (nodes.dotted(each) for each in moves if each.start > call.node.end)
    return any(each and f"{receiver}.".startswith(f"{each}.") for each in spelled)


def is_on_gpu(argument: Value) -> bool:
    """Whether the caller's code shows it to be there, or to be wherever the caller computes."""
    device = argument.device
    if device is None or device.kind is Kind.CPU:
        return False
    if meets_gpu(device) and not (device.source and device.source.moved):
        return True
    if device.kind is not Kind.INPUT:
        return device.kind is not Kind.ELSEWHERE or bool(device.placements)
    if device.source is None or device.source.moved or device.source.on_host:
        return False
    return device.part is None and any(each.meets_gpu or is_main_input(each) for each in lineage(device.source))


def may_leave_gpu_in_loop(call: Called) -> bool:
    """Whether a loop around the call goes on to bind one of its arguments to what may be elsewhere."""
    named = {each.id for each in nodes.walk(call.site.node) if isinstance(each, nodes.Name)}
    later = (value for name in named for value in call.frame.bound_later_in_loop(name, call.site))
    return not all(is_on_gpu(each) or isinstance(each, (Const, Number)) for each in later)


def may_be_cpu_scalar(argument: Value) -> bool:
    """Such a tensor may meet a GPU one. Of a sum that starts as one, the trace keeps only the GPU path."""
    if not isinstance(argument, Tensor) or argument.scalar is False:
        return False
    return bool(argument.scalar) or (argument.device is not None and argument.device.kind is Kind.CPU)


def is_main_input(handed: Input) -> bool:
    """The first argument of a forward pass, which by convention is where the model is."""
    return handed.primary and not handed.handed_on and names.is_main_tensor(handed.name)


def is_on_host(argument: Value) -> bool:
    """Whether the caller's code shows that it has not been brought to a GPU, or shows no sign that it has."""
    device = argument.device
    if device is None:
        return not (isinstance(argument, Thing) and argument.from_outside) and not argument.marked(Trait.PREPARED)
    source = device.source if device.kind is Kind.INPUT else None
    return device.kind is Kind.CPU or (source is not None and (source.moved or source.on_host))


def stores_anywhere(project: Project, name: str) -> list[Site] | None:
    """Where any object may be given an attribute of this name. None if there are too many modules to look into."""
    modules = modules_mentioning(project, name)
    return None if modules is None else [Site(module, each) for module in modules for each in _stores_in(module, name)]


def _stores_in(module: nodes.Module, name: str) -> Iterator[nodes.Node]:
    found = occurrences_in(module)
    for each in found.attributes(name):
        if found.assignment_to(each) and not names.holds_options(nodes.last_name(each.value)):
            yield each
    for setter in _SETS_BY_NAME if name in uses_in(module).strings else ():
        for call in found.calls(setter):
            if any(isinstance(each, nodes.Constant) and each.value == name for each in call.arguments[:2]):
                yield call


def may_have_own_module(project: Project) -> bool:
    """Whether a model of the project may have a member that is called `module`."""
    modules = modules_mentioning(project, "module")
    return modules is None or any(
        any(_stores_in(module, "module"))
        or any(getattr(each, "name", "") == "module" for top in scope_of(module).definitions for each in top.body)
        for module in modules
    )
