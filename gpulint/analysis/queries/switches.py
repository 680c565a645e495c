"""Whether a line lies behind a switch that nothing shows to be thrown."""

from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Const, Likely, RankTest, Route, Value, text_of
from gpulint.libraries.torch.tensors import SIZE_ATTRIBUTES, SIZE_METHODS
from gpulint.syntax import nodes

_MEASURES = SIZE_ATTRIBUTES | SIZE_METHODS


def is_dormant(route: Route) -> bool:
    """A module's setting, a mode that a parameter names, or one shape among several. An option is on offer."""
    return any(map(_is_unthrown, route.conditions()))


def _is_unthrown(condition: Condition) -> bool:
    test, frame = condition.value, condition.frame
    if condition.left_behind or isinstance(test, (Likely, RankTest)) or test.marked(Trait.OPTION):
        return False
    if isinstance(test, Const):
        return bool(test.value) is not condition.holds
    return isinstance(frame, Frame) and _needs_switch(frame, condition.site.node, condition.holds)


def _needs_switch(frame: Frame, test: nodes.Node, holds: bool) -> bool:
    if isinstance(test, nodes.Unary) and test.operator == "not":
        return _needs_switch(frame, test.operand, not holds)
    if isinstance(test, nodes.Logical):
        sides = [_needs_switch(frame, each, holds) for each in (test.left, test.right)]
        return any(sides) if (test.operator == "and") is holds else all(sides)
    if not isinstance(test, nodes.Compare):
        value = _setting(frame, test)
        return value is not None and not value.marked(Trait.OPTION) and bool(_stated(value)) is not holds
    subject, wanted = test.operands[0], test.operands[-1]
    if test.operators not in (["=="], ["!="]) or not isinstance(wanted, nodes.Constant):
        return False
    is_equal = (test.operators == ["=="]) is holds
    if nodes.last_name(subject) in _MEASURES:
        return is_equal and frame.in_model
    value = _setting(frame, subject) or _mode(frame, subject)
    return value is not None and not value.marked(Trait.OPTION) and (_stated(value) == wanted.value) is not is_equal


def _stated(value: Value) -> object:
    return value.value if isinstance(value, Const) else None


def _setting(frame: Frame, node: nodes.Node) -> Value | None:
    """What a module's constructor stored in `self.name`; for a stand-in, the default of a parameter of that name."""
    module = frame.receiver
    if not isinstance(node, nodes.Attribute) or nodes.dotted(node.value) != "self":
        return None
    if module is None or not module.is_module or node.name not in module.assigned:
        return None
    value = module.fields.get(node.name)
    if isinstance(value, Instance):
        return None
    return value if isinstance(value, Const) or not module.generic else _default(module, node.name) or value


def _default(module: Instance, name: str) -> Const | None:
    constructor = module.cls.method("__init__") if module.cls else None
    for parameter in getattr(constructor.node, "parameters", ()) if constructor else ():
        if parameter.name == name and isinstance(parameter.default, nodes.Constant):
            return Const(parameter.default.value)
    return None


def _mode(frame: Frame, node: nodes.Node) -> Value | None:
    value = frame.slots.get(node.id) if isinstance(node, nodes.Name) and node.id not in frame.bindings else None
    return value if text_of(value) is not None else None
