"""The flags and modes that a line needs, and whether the project ever chooses them."""

from collections.abc import Sequence

from gpulint.analysis.domain.answers import answer_of
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Const, Likely, RankTest, Route, Value
from gpulint.analysis.guesses import conditions, names
from gpulint.analysis.queries.ranks.commands import OFF, may_give
from gpulint.analysis.queries.ranks.modes import routes_to_training
from gpulint.analysis.queries.repeats import repeated_on_main_way
from gpulint.analysis.queries.stated_values import name_of, spelled, spelled_in_code, stated_for
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.scopes import uses_of
from gpulint.source.launches import plain_word
from gpulint.source.shell import UNKNOWN
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_LOOK_UPS = {"get": 1, "getattr": 2}
"""With the position of the default."""


def unchosen_setting(trace: Trace, routes: Sequence[Route], site: Site) -> Site | None:
    """A test on the way that needs a flag turned on or a mode picked, though the project always states otherwise."""
    for route in routes:
        if test := _unchosen_on(trace, route):
            is_inside = test.function is site.function
            return test if is_inside or site.function not in trace.once(_repeated_without_setting) else None
    return None


def _repeated_without_setting(trace: Trace) -> set[nodes.Node]:
    return repeated_on_main_way(trace, _unchosen_on)


def _unchosen_on(trace: Trace, route: Route) -> Site | None:
    tests = (each for each in route.conditions() if _is_open(trace, each))
    return next(filter(None, (_unchosen_part(trace, each, each.site, each.holds) for each in tests)), None)


def _is_open(trace: Trace, condition: Condition) -> bool:
    test = condition.value
    if condition.by_raising or isinstance(test, (Likely, RankTest)):
        return False
    if isinstance(test, Const) and bool(test.value) is condition.holds:
        return False
    training = trace.once(routes_to_training)
    return not (training and all(answer_of(condition) in map(answer_of, each.conditions()) for each in training))


def _unchosen_part(trace: Trace, condition: Condition, test: Site, holds: bool) -> Site | None:
    node = test.node
    if isinstance(node, nodes.Unary) and node.operator == "not":
        return _unchosen_part(trace, condition, test.at(node.operand), not holds)
    if isinstance(node, nodes.Logical):
        left, right = (_unchosen_part(trace, condition, test.at(each), holds) for each in (node.left, node.right))
        return (left or right) if (node.operator == "and") is holds else (right and left)
    uses = uses_of(test)
    if conditions.is_usual_choice(uses) or conditions.may_choose_parallelism(uses):
        return None
    return test if _lacks_choice(trace, condition, test, holds) or _lacks_word(trace, condition, test, holds) else None


def _lacks_choice(trace: Trace, condition: Condition, test: Site, holds: bool) -> bool:
    if (need := _need_of(test.node, holds)) is None:
        return False
    subject, modes = test.at(need[0]), need[1]
    name = name_of(subject.node)
    if not _is_setting(condition, subject) or not (modes or names.may_be_flag(name)):
        return False
    stated = _values_of(trace, condition, subject.node)
    if not stated or any(may_give(each, test, holds) for each in trace.launched.settings):
        return False
    return not any(UNKNOWN in each or (each in modes if modes else each not in OFF) for each in stated)


def _lacks_word(trace: Trace, condition: Condition, test: Site, holds: bool) -> bool:
    """As in `"qwen" in args.model`, or `"video" in options`."""
    node = test.node
    if not isinstance(node, nodes.Compare) or node.operators != ["in" if holds else "not in"]:
        return False
    word, whole = node.operands
    if isinstance(whole, nodes.Call) and isinstance(whole.function, nodes.Attribute) and not whole.arguments:
        whole = whole.function.value  # `name.lower()`, `options.keys()`
    if not isinstance(word, nodes.Constant) or type(word.value) is not str:
        return False
    if names.may_hold_settings(name_of(whole)):
        return not stated_for(trace, word.value)
    stated = _values_of(trace, condition, whole) if _is_setting(condition, test.at(whole)) else set()
    return bool(stated) and not any(UNKNOWN in each or plain_word(word.value) in each for each in stated)


def _values_of(trace: Trace, condition: Condition, setting: nodes.Node) -> set[str]:
    stated = {*spelled(_held_by(condition, setting)), *stated_for(trace, name_of(setting))}
    if isinstance(setting, nodes.Call) and (position := _LOOK_UPS.get(nodes.last_name(setting))):
        default = setting.argument(position, "default")
        stated.add(spelled_in_code(default) if default else "none")
    return stated


def _need_of(test: nodes.Node, holds: bool) -> tuple[nodes.Node, list[str]] | None:
    """The flag that must be on, or the setting that must name one of some modes."""
    if not isinstance(test, nodes.Compare):
        return (test, []) if holds else None
    subject, other = test.operands[0], test.operands[-1]
    if test.operators[0] not in (("==", "in") if holds else ("!=", "not in")):
        return None
    if isinstance(subject, nodes.Constant) and test.operators[0] in ("==", "!="):
        subject, other = other, subject
    items = other.items if isinstance(other, nodes.Display) else [other]
    modes = [plain_word(each.value) for each in items if isinstance(each, nodes.Constant) and type(each.value) is str]
    return (subject, modes) if modes else None


def _is_setting(condition: Condition, subject: Site) -> bool:
    """Unlike what the run itself computes."""
    node, frame = subject.node, condition.frame
    if isinstance(node, nodes.Call) and nodes.last_name(node) not in _LOOK_UPS:
        return False
    if not name_of(node):
        return False
    if any(map(names.may_hold_settings, uses_of(subject).words)):
        return True
    if not isinstance(frame, Frame):
        return False
    if isinstance(node, nodes.Attribute) and nodes.dotted(node.value) == "self":
        stores = frame.owner.stores(node.name) if frame.owner else []
        return bool(stores) and all(each.function and each.function.name == "__init__" for each in stores)
    if not isinstance(node, nodes.Name):
        return False
    value = _held_by(condition, node)
    is_parameter = frame.is_entry and not frame.in_model and node.id in frame.inputs
    return node.id.isupper() or is_parameter or (value is not None and bool(value.marked(Trait.OPTION)))


def _held_by(condition: Condition, node: nodes.Node) -> Value | None:
    """What a variable or a field of `self` holds in the end."""
    frame = condition.frame
    if not isinstance(frame, Frame):
        return None
    if isinstance(node, nodes.Name):
        return frame.slots.get(node.id) or frame.namespace.slots.get(node.id)
    is_field = isinstance(node, nodes.Attribute) and nodes.dotted(node.value) == "self"
    return frame.receiver.fields.get(nodes.last_name(node)) if is_field and frame.receiver else None
