"""What a variable holds after only some ranks have set it."""

from typing import Any

from gpulint.analysis.domain.events.ranks import AbsentUsed
from gpulint.analysis.domain.marks import remarked
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.truth import negated
from gpulint.analysis.domain.values import Const, Either, Number, RankTest, Slots, Thing, Value, is_unknown, options_of
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.syntax import nodes


def after_rank_test(
    flow: Flow, test: RankTest, slots: Slots[Any], name: object, arms: list[Value | None], merged: Value
) -> Value:
    """`arms` holds the value where the test holds and where it does not, with None for unbound."""
    passing, failing = arms
    if test.cause is not None:
        # A count that the rank's own data moves, such as the patience of early stopping, is its own too.
        is_count = isinstance(merged, (Number, Thing)) and _are_different_counts(arms, slots.get(name))
        is_by_data = test.cause.trait is Trait.OWN_DATA and test.always_splits
        return remarked(merged, add=frozenset({test.cause})) if is_count and is_by_data else merged
    if test.main is None:
        return merged
    if (passing is None or failing is None) and _starts_unbound(flow, slots, name):
        present = test if failing is None else negated(test)
        assert isinstance(present, RankTest)
        is_merged_already = isinstance(merged, Either) and merged.is_unbound
        return merged if is_merged_already or not present.main else Either(options_of(merged), present, is_unbound=True)
    is_updated_on_one_side = test.always_splits and passing is not failing and slots.get(name) in arms
    is_plain = is_unknown(merged) or isinstance(merged, Number)
    if is_updated_on_one_side and is_plain and any(map(_is_flag_or_number, arms)):
        return remarked(merged, add=frozenset({Mark(Trait.ONE_SIDED, test.site, flow.next_serial())}))
    return merged


def _are_different_counts(arms: list[Value | None], before: Value | None) -> bool:
    """Two arms that each compute a number may well compute the same."""
    passing, failing = arms
    if passing is failing or not all(map(_is_flag_or_number, arms)):
        return False
    if isinstance(passing, Const) and isinstance(failing, Const):
        return passing.value != failing.value
    return before in arms or any(isinstance(each, Const) for each in arms)


def _is_flag_or_number(value: Value | None) -> bool:
    return isinstance(value, Number) or (isinstance(value, Const) and isinstance(value.value, (int, float)))


def _starts_unbound(flow: Flow, slots: Slots[Any], name: object) -> bool:
    """Whether the trace has seen every store that could have bound the name."""
    frame = flow.frame
    if slots is frame.slots:
        return frame.function is not None or (flow.program.top_level_running and _has_no_other_binder(flow, name))
    owner = frame.receiver
    if owner is None or slots is not owner.slots or owner.cls is None or frame.name != "__init__":
        return False
    known_bases = owner.cls.library_bases <= {"torch.nn.Module"}
    is_dynamic = any("setattr" in each.called or "__dict__" in each.words for each in owner.cls.uses)
    return known_bases and not is_dynamic and not any(map(owner.cls.defines, (str(name), "__getattr__")))


def _has_no_other_binder(flow: Flow, name: object) -> bool:
    scope = flow.frame.namespace.scope
    return flow.module is flow.program.root and not scope.star_imports and name not in scope.everything.rebinds


def read_from_slot(flow: Flow, value: Either, node: nodes.Node) -> Value:
    """The ranks that get past a read have what was read."""
    if not value.is_unbound:
        return value
    flow.emit(AbsentUsed, flow.site(node), value)
    return value.options[0] if len(value.options) == 1 else Either(value.options)


def used_as_object(flow: Flow, value: Either, node: nodes.Node) -> None:
    if value.present_if is not None:
        flow.emit(AbsentUsed, flow.site(node), value)
