"""Whether a line lies behind a switch that nothing shows to be thrown."""

from functools import partial
from itertools import pairwise

from gpulint.analysis.domain.answers import implies
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Const, Likely, RankTest, Route, Value, is_unknown, text_of
from gpulint.libraries.torch.exporting import EXPORT_TESTS
from gpulint.libraries.torch.tensors import SIZE_ATTRIBUTES, SIZE_METHODS
from gpulint.semantic.local.reaching import binding_of
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MEASURES = SIZE_ATTRIBUTES | SIZE_METHODS


def is_dormant(route: Route) -> bool:
    """An object's setting, a parameter's mode, an export, or one shape among several. An option is on offer."""
    return any(map(_is_unthrown, route.conditions()))


def is_side_branch(route: Route, site: Site) -> bool:
    """A test that is no option decides, in the site's own function. Where no program leads there, any test counts."""
    if route.is_assumed and any(is_unknown(each.value) and not each.left_behind for each in route.conditions()):
        return True
    own = (each for each in route.conditions() if each.site.function is site.function and not each.left_behind)
    return any(is_unknown(each.value) and not each.value.marked(Trait.OPTION) for each in own)


def is_for_mps(route: Route) -> bool:
    return any(implies(each.site.node, each.holds, _asks_for_mps) for each in route.conditions())


def _asks_for_mps(test: nodes.Node, holds: bool) -> bool:
    if isinstance(test, nodes.Call):
        return holds and nodes.callee_name(test.function).endswith("mps.is_available")
    if not isinstance(test, nodes.Compare) or test.operators != ["==" if holds else "!="]:
        return False
    spelled = (each.value if isinstance(each, nodes.Constant) else nodes.last_name(each) for each in test.operands)
    return any(each in ("mps", "MPS") for each in spelled)


def _is_unthrown(condition: Condition) -> bool:
    test, frame = condition.value, condition.frame
    if condition.left_behind or isinstance(test, (Likely, RankTest)) or test.marked(Trait.OPTION):
        return False
    if isinstance(test, Const):
        return bool(test.value) is not condition.holds
    return isinstance(frame, Frame) and implies(condition.site.node, condition.holds, partial(_needs_switch, frame))


def _needs_switch(frame: Frame, test: nodes.Node, holds: bool) -> bool:
    if isinstance(test, nodes.Call) and qualified_name(Site(frame.namespace.module, test)) in EXPORT_TESTS:
        return holds
    if not isinstance(test, nodes.Compare):
        value = _setting(frame, test)
        return value is not None and not value.marked(Trait.OPTION) and bool(_stated(value)) is not holds
    subject, wanted = test.operands[0], test.operands[-1]
    if test.operators in (["is"], ["is not"]) and type(wanted) is nodes.Constant and wanted.value is None:
        return (test.operators == ["is"]) is holds and _is_given(frame, subject)
    if test.operators not in (["=="], ["!="]) or not isinstance(wanted, nodes.Constant):
        return False
    is_equal = (test.operators == ["=="]) is holds
    if nodes.last_name(subject) in _MEASURES:
        return is_equal and frame.in_model
    if isinstance(subject, nodes.Binary) and subject.operator == "%" and nodes.last_name(subject.left) in _MEASURES:
        return is_equal is bool(wanted.value) and frame.in_model  # a size that does not divide
    value = _setting(frame, subject) or _mode(frame, subject)
    return value is not None and not value.marked(Trait.OPTION) and (_stated(value) == wanted.value) is not is_equal


def _is_given(frame: Frame, node: nodes.Node) -> bool:
    """This caller fills the parameter with what it treats as a tensor. Model code is judged for every caller."""
    if type(node) is not nodes.Name or frame.in_model or (handed := frame.inputs.get(node.id)) is None:
        return False
    if any(each.offset < node.start for each in frame.bindings.get(node.id, ())):
        return False
    return handed.given_tensor or _is_moved_by_caller(frame, node.id)


def _is_moved_by_caller(frame: Frame, parameter: str) -> bool:
    """`labels = labels.to(device)` on the way to the call would have failed on None."""
    site, function = frame.call_site, frame.function
    if site is None or function is None or type(site.node) is not nodes.Call:
        return False
    position = [each.name for each in function.node.parameters].index(parameter) - (function.receiver is not None)
    given = site.node.argument(position, parameter)
    around = site.around
    blocks = (block for outer, inner in pairwise(around) for block in nodes.blocks_of(outer) if inner in block)
    earlier = (each for block in blocks for each in block if type(each) is nodes.Assign and each.end <= site.node.start)
    moves = {nodes.callee_name(each.value.function) for each in earlier if type(each.value) is nodes.Call}
    return type(given) is nodes.Name and not moves.isdisjoint((f"{given.id}.to", f"{given.id}.cuda"))


def _stated(value: Value) -> object:
    return value.value if isinstance(value, Const) else None


def _setting(frame: Frame, node: nodes.Node) -> Value | None:
    """What a constructor stored in `self.name`; for a stand-in module, the default of a parameter of that name."""
    module = frame.receiver
    if not isinstance(node, nodes.Attribute) or nodes.dotted(node.value) != "self":
        return None
    if module is not None and not module.is_module:
        return _argument_kept(module, node.name)
    if module is None or node.name not in module.assigned:
        return None
    value = module.fields.get(node.name)
    if isinstance(value, Instance):
        return None
    return value if isinstance(value, Const) or not module.generic else _default(module, node.name) or value


def _argument_kept(owner: Instance, name: str) -> Const | None:
    """A plain object's other fields are its state, and a stand-in's defaults are for its users to change."""
    value = owner.fields.get(name)
    if owner.generic or owner.cls is None or not isinstance(value, Const):
        return None
    stores = owner.cls.stores(name)
    return value if stores and all(map(_keeps_argument, stores)) else None


def _keeps_argument(store: Site) -> bool:
    function, kept = store.function, getattr(store.node, "value", None)
    if function is None or function.name != "__init__" or not isinstance(kept, nodes.Name):
        return False
    return isinstance(binding_of(store.at(kept)), nodes.Parameter)


def _default(module: Instance, name: str) -> Const | None:
    constructor = module.cls.method("__init__") if module.cls else None
    for parameter in getattr(constructor.node, "parameters", ()) if constructor else ():
        if parameter.name == name and isinstance(parameter.default, nodes.Constant):
            return Const(parameter.default.value)
    return None


def _mode(frame: Frame, node: nodes.Node) -> Value | None:
    value = frame.slots.get(node.id) if isinstance(node, nodes.Name) and node.id not in frame.bindings else None
    return value if text_of(value) is not None else None
