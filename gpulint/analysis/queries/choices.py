"""The settings that a line needs, and whether a default or a launch chooses them."""

from collections.abc import Iterator, Sequence

from gpulint.analysis.domain.answers import answer_of
from gpulint.analysis.domain.events.calls import OptionDeclared
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Const, Items, Likely, RankTest, Route, Value, text_of
from gpulint.analysis.guesses import conditions, names
from gpulint.analysis.queries.ranks.commands import may_give
from gpulint.analysis.queries.ranks.modes import routes_to_training
from gpulint.analysis.queries.repeats import repeated_on_main_way
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.scopes import uses_of
from gpulint.source.launches import plain_word
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_EQUALITIES = {"==": True, "in": True, "is": True, "!=": False, "not in": False, "is not": False}
_LOOK_UPS = ("get", "getattr", "hasattr")


def unchosen_setting(trace: Trace, routes: Sequence[Route], site: Site) -> Site | None:
    """A test on the way that needs a setting turned on, or given a certain value, which nothing is seen to do."""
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
    if (need := _need_of(node, holds)) is None:
        return None
    subject, values = test.at(need[0]), need[1]
    if not _is_setting(condition, subject) or conditions.is_usual_choice(uses_of(test)):
        return None
    is_given = any(may_give(each, test, holds) for each in trace.launched.settings)
    stated = (_held_by(condition, subject.node), *_defaults_of(trace, subject))
    return None if is_given or any(_is_enough(each, values) for each in stated) else test


def _need_of(test: nodes.Node, holds: bool) -> tuple[nodes.Node, list[str]] | None:
    """What must be set, and to which of some values. None for a test that passes with nothing set, or that counts."""
    if not isinstance(test, nodes.Compare):
        return (test, []) if holds else None
    if len(test.operators) > 1 or test.operators[0] not in _EQUALITIES:
        return None
    subject, other = test.operands
    if isinstance(subject, nodes.Constant):
        subject, other = other, subject
    is_equal = _EQUALITIES[test.operators[0]] is holds
    if isinstance(other, nodes.Constant) and other.value is None:
        return None if is_equal else (subject, [])
    items = other.items if isinstance(other, nodes.Display) else [other]
    values = [each.value for each in items if isinstance(each, nodes.Constant) and isinstance(each.value, str)]
    return (subject, values) if is_equal and values else None


def _is_setting(condition: Condition, subject: Site) -> bool:
    """Unlike what the run itself computes."""
    node, frame = subject.node, condition.frame
    if isinstance(node, nodes.Call) and nodes.last_name(node) not in _LOOK_UPS:
        return False
    if isinstance(node, nodes.Binary) or names.is_distributed_flag(nodes.last_name(node)):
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


def _defaults_of(trace: Trace, subject: Site) -> Iterator[Value | None]:
    uses = uses_of(subject)
    read = uses.words | uses.strings
    for option in trace.events(OptionDeclared):
        keywords = option.call.keywords
        if text_of(keywords.get("dest")) in read or not read.isdisjoint(map(plain_word, option.flags)):
            yield keywords.get("default") or Const(text_of(keywords.get("action")) == "store_false")


def _is_enough(stated: Value | None, values: list[str]) -> bool:
    if isinstance(stated, Items):
        return bool(stated.items)
    return isinstance(stated, Const) and bool(stated.value in values if values else stated.value)
