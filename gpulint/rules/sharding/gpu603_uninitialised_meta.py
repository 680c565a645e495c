"""After `to_empty`, nothing fills a buffer or parameter, so the model computes with whatever was in memory."""

from collections.abc import Iterator
from typing import NamedTuple

from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.models import has_own_weights
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.sharding import Emptied
from gpulint.analysis.domain.values import options_of
from gpulint.analysis.guesses.sharding import may_initialise_weights, may_load_weights
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.words import words
from gpulint.rules.sharding.later_code import code_after, looked_up_in
from gpulint.rules.support.reporting import ERROR, Report, Results
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import name_at, qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_REACH_ANY_BUFFER = words("buffers named_buffers _buffers get_buffer setattr __dict__ vars")
_REACH_ANY_WEIGHT = words(
    "get_parameter get_submodule _parameters getattr named_parameters state_dict vector_to_parameters"
)
_ONLY_READ = words("torch.load numpy.load json.load pickle.load yaml.load yaml.safe_load")
_LIST_WEIGHTS = words("parameters named_parameters state_dict")
_DESCRIBE = words("device dtype shape size ndim numel tolist item")
_NOT_FILLERS = words("requires_grad_ clip_grad_norm_ clip_grad_value_")


class _Declared(NamedTuple):
    name: str
    site: Site
    is_saved: bool
    """It is in the `state_dict`, so a checkpoint fills it."""


def check(trace: Trace) -> Results:
    for emptied in trace.events(Emptied):
        runs = any(each.layer is emptied.model and each.serial > emptied.serial for each in trace.events(LayerCall))
        if not runs or emptied.context.fallback or not all(map(_is_in_sight, emptied.modules)):
            continue
        if emptied.context.guard is not None:
            continue  # the other ranks have the weights, and a wrapper broadcasts them
        later = code_after(trace, emptied)
        if later is None or any(uses_of(each).words & _REACH_ANY_BUFFER for each in later):
            continue
        loads = _may_load(later) or any(map(_loops_over_weights, later))
        if not loads and not any(map(_may_fill_something, later)) and any(map(has_own_weights, emptied.modules)):
            yield _report(emptied, "the model's weights", "them", "Initialise every layer or load a checkpoint", [])
            continue
        missed = [
            each
            for module in emptied.modules
            if not _is_replaced(module, emptied, later)
            for each in _declared_in(module)
            if not (loads and each.is_saved) and _is_only_read(each, module, later)
        ]
        if missed:
            help = f"Compute `{missed[0].name}` again" + ("" if missed[0].is_saved else ", as no checkpoint holds it,")
            yield _report(emptied, f"`{missed[0].name}`", "it", help, missed)


def _report(emptied: Emptied, what: str, pronoun: str, help: str, missed: list[_Declared]) -> Report:
    return Report(
        ERROR,
        emptied.site,
        f"{emptied.site.quote} leaves {what} uninitialised and nothing fills {pronoun}, so the model computes with "
        "whatever was in memory",
        f"{help} after `to_empty`",
        [(each.site, "its values are dropped") for each in missed[:3]],
        reached_by=[emptied.context],
        rests_on_absence=True,
    )


def _is_in_sight(module: Instance) -> bool:
    """Neither unseen code nor a library's base class may initialise it."""
    cls = module.cls
    if cls is None:
        return not module.escaped or module.parent is not None
    is_plain = all(each.startswith("torch.nn.") for each in cls.library_bases)
    is_handed_over = module.escaped and not cls.is_container
    return is_plain and not is_handed_over and not cls.defines("to_empty") and not cls.defines("_apply")


def _is_replaced(module: Instance, emptied: Emptied, later: list[Site]) -> bool:
    """Later code assigns to the field that held it, or to one that held a module around it."""
    parent = module.parent
    if parent is None or module is emptied.model:
        return False
    names = [name for name, held in parent.fields.items() if module in options_of(held)]
    if not names and module not in parent.children:
        names = list(parent.fields)  # it has been replaced already, so its field is no longer known
    stores = (occurrences_in(code.node) for code in later if not uses_of(code).words.isdisjoint(names))
    is_stored = any(found.assignments_to(found.attributes(name)) for found in stores for name in names)
    return is_stored or _is_replaced(parent, emptied, later)


def _may_load(later: list[Site]) -> bool:
    """Reading a file fills no weight, until other code hands its content to the model."""
    readers = [each for each in later if any(map(may_load_weights, uses_of(each).called))]
    if readers and any(uses_of(each).words & _REACH_ANY_WEIGHT for each in later):
        return True
    calls = (code.at(each) for code in readers for each in nodes.walk(code.node) if isinstance(each, nodes.Call))
    return any(may_load_weights(name_at(each)) and qualified_name(each) not in _ONLY_READ for each in calls)


def _loops_over_weights(code: Site) -> bool:
    if uses_of(code).called.isdisjoint(_LIST_WEIGHTS):
        return False
    subjects = (each.subject for each in nodes.walk(code.node) if isinstance(each, nodes.Loop))
    return any(uses_of(code.at(each)).called & _LIST_WEIGHTS for each in subjects)


def _may_fill_something(code: Site) -> bool:
    uses = uses_of(code)
    fills = any(_works_in_place(each) or may_initialise_weights(each) for each in uses.called | looked_up_in(code))
    return fills or not uses.words.isdisjoint(("weight", "apply"))


def _works_in_place(function: str) -> bool:
    return function.endswith("_") and not function.endswith("__") and function not in _NOT_FILLERS


def _declared_in(module: Instance) -> Iterator[_Declared]:
    """The buffers and parameters that a class's constructor makes itself."""
    for cls in module.cls.ancestry if module.cls else ():
        if "__init__" not in cls.members:
            continue
        for node in nodes.walk(cls.members["__init__"]):
            declared = _declaration(cls.site.at(node))
            held = module.fields.get(declared.name) if declared else None
            if declared and isinstance(held, Tensor) and held.registered and held.sure:
                yield declared


def _declaration(site: Site) -> _Declared | None:
    node = site.node
    if isinstance(node, nodes.Assign) and isinstance(node.value, nodes.Call):
        call, target = node.value, node.targets[0]
        is_made = name_at(site.at(call)) in ("Parameter", "Buffer") and isinstance(target, nodes.Attribute)
        name: object = nodes.last_name(target) if is_made else None
    elif isinstance(node, nodes.Call) and nodes.dotted(node.function) == "self.register_buffer":
        call, name = node, getattr(node.argument(0, "name"), "value", None)
    else:
        return None
    persistent = call.argument(2, "persistent")
    is_saved = not isinstance(persistent, nodes.Constant) or bool(persistent.value)
    return _Declared(name, site, is_saved) if isinstance(name, str) and "empty" not in uses_of(site).called else None


def _is_only_read(declared: _Declared, module: Instance, later: list[Site]) -> bool:
    """The model's own code may also fill it on first use, as a cache."""
    assert module.cls is not None
    name = declared.name
    methods = [module.cls.method(each) for each in module.cls.method_names if each != "__init__"]
    in_forward = [each for each in _reached_from_forward(methods) if name in uses_of(each).words]
    if not in_forward or any(name in uses_of(each).strings for each in (*later, *in_forward)):
        return False
    for code in (*later, *in_forward):
        found = occurrences_in(code.node) if name in uses_of(code).words else None
        if found and any(_may_write(found, each, code in later) for each in found.attributes(name)):
            return False
    return True


def _reached_from_forward(methods: list[Site | None]) -> list[Site]:
    by_name = {each.node.name: each for each in methods if each and isinstance(each.node, nodes.FunctionDef)}
    reached = [by_name.pop("forward")] if "forward" in by_name else []
    for method in reached:
        reached += [by_name.pop(name) for name in sorted(uses_of(method).words & by_name.keys())]
    return reached


def _may_write(found: Occurrences, node: nodes.Node, sets_up: bool) -> bool:
    """Where code sets the model up, whatever it hands the tensor to may fill it."""
    if found.member_of(node) in _DESCRIBE:
        return False
    parent = found.parents.get(node)
    while isinstance(parent, (nodes.Attribute, nodes.Subscript)) or (parent is not None and found.call_of(node)):
        if isinstance(parent, nodes.Attribute) and _works_in_place(parent.name):
            return True
        node, parent = parent, found.parents.get(parent)
    if found.assignment_to(node) or (isinstance(parent, nodes.Update) and parent.target is node):
        return True
    if (call := found.call_taking(node)) is not None:
        callee = nodes.last_name(call)
        return _works_in_place(callee) or getattr(parent, "name", "") == "out" or (sets_up and callee != "print")
    return sets_up and isinstance(parent, (nodes.Assign, nodes.Display, nodes.Return))
