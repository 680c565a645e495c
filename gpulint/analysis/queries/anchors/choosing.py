"""Lists a line's anchors, each with its ground."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from gpulint.analysis.domain.events.devices import Form, Placement, placements_of
from gpulint.analysis.domain.evidence import is_whole_tensor, meets_gpu, source_of
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Context, Instance, Tensor
from gpulint.analysis.domain.values import Condition, Kind, Likely, Thing, Value
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.anchors.spots import Anchor, Ground, Spot
from gpulint.analysis.queries.anchors.variables import (
    candidates,
    doubtful_parameter,
    has_dimensions,
    is_tensor_here,
    is_used_as_index,
    is_used_on_other_branches_only,
)
from gpulint.analysis.queries.anchors.weights import own_weights
from gpulint.analysis.queries.placements import Origin, always_met, has_chosen_type, origin_of, parameters_of
from gpulint.libraries.names import last_part
from gpulint.syntax import nodes

_MOST_ANCHORS = 3
PROVED_BY_USE = (Ground.MEETS, Ground.FED, Ground.SHARED_SETTING)
"""These hold whichever device the tensor was given."""


def anchors_for(placement: Placement, context: Context | None = None) -> list[Anchor]:
    """Best first. `context` stands in for the placement's own, should the fix drop a test."""
    spot = Spot(placement.site, placement.frame, context or placement.context, placement.visible)
    fed = [each for each in placement.meets if isinstance(each, Instance)]
    subject = placement.subject.device if placement.subject is not None else None
    variables = [pair for pair in candidates(spot) if placement not in placements_of(pair[1].device)]
    found = [*_partners(spot, variables, placement), *own_weights(spot, fed)]
    if subject is not None and (subject.is_handed or subject.kind is Kind.MODEL):
        # Moving an argument or a layer's output may be the real transfer, and then the other tensors tell nothing.
        found = [each for each in found if each.ground is not Ground.WEIGHT or subject.is_handed]
        found += [each for each in _bystanders(spot, variables) if each.ground is Ground.TESTED]
    else:
        found += _bystanders(spot, variables)
    found += [*_module_arguments(spot, placement), *_shared_settings(spot, placement)]
    found += _moved_before(spot, variables) if placement.device.kind is Kind.CUDA else ()
    return _ranked(spot, found)


def anchors_at(spot: Spot) -> list[Anchor]:
    """For a line that asks where the module is."""
    return _ranked(spot, [*_bystanders(spot, list(candidates(spot))), *own_weights(spot, ())])


def _ranked(spot: Spot, found: list[Anchor]) -> list[Anchor]:
    found.sort(key=lambda each: (each.ground, each.expression not in spot.frame.inputs))
    best = (each for _, alike in groupby(found, lambda each: each.ground) for each in islice(alike, _MOST_ANCHORS))
    return [_with_doubts(each, spot.visible.get(each.expression) or Thing(), spot) for each in best]


def _with_doubts(anchor: Anchor, value: Value, spot: Spot) -> Anchor:
    source = source_of(value)
    is_unmoved_input = source is not None and spot.frame.inputs.get(source.name) is source and not source.moved
    stays = source.name if source and is_unmoved_input and value.device and value.device.is_handed else ""
    return anchor._replace(tensor_if=doubtful_parameter(value, spot), unmoved_if=stays)


def _partners(spot: Spot, variables: Sequence[tuple[str, Value]], placement: Placement) -> Iterator[Anchor]:
    for name, value in sorted(variables, key=lambda pair: pair[1] not in placement.meets):
        # What one path moves may be on the CPU there, whatever it meets on another.
        may_be_elsewhere = _may_be_on_host(value) or is_used_on_other_branches_only(name, spot)
        partners = always_met(placement) if may_be_elsewhere else placement.meets
        bound = (each for each in partners if not (isinstance(each, Tensor) and each.scalar))
        met = [each for each in bound if each is value or _share_device(value, each)]
        if not met or _is_hard_coded(value) or (placement.form is Form.DEFAULT and _is_named_for_host(value)):
            continue
        is_operand = any(each is value or _is_computed_from(each, value) for each in met)
        if not is_tensor_here(name, value, spot, met_directly=is_operand):
            continue
        if has_dimensions(value) and (is_operand or not is_used_as_index(name, spot)):
            if is_operand or not all(_may_have_moved(value, each) for each in met):
                yield Anchor(name, Ground.MEETS, is_operand=any(each is value for each in met))
            elif not _may_be_on_host(value):
                yield Anchor(name, Ground.ENTERS_LAYER)


def _may_be_on_host(value: Value) -> bool:
    source = source_of(value)
    return source is not None and (source.moved or _is_named_for_host(value))


def _is_named_for_host(value: Value) -> bool:
    source = source_of(value)
    return (
        source is not None and value.device is not None and value.device.is_handed and names.stays_on_host(source.name)
    )


def _is_hard_coded(value: Value) -> bool:
    device = value.device
    return device is not None and device.kind is Kind.CUDA and not device.is_handed and bool(device.placements)


def _is_computed_from(result: Value, argument: Value) -> bool:
    """By arithmetic on the argument as a whole, which no container would allow."""
    a, b = result.device, argument.device
    return a is not None and b is not None and a.is_handed and b.is_handed and a.part is b.part is None


def _share_device(candidate: Value, partner: Value) -> bool:
    a, b = candidate.device, partner.device
    if a is None or b is None:
        return False
    if a is b and a.placements and not a.is_handed:
        return True
    if (
        not all(each.is_handed or each.kind is Kind.MODEL for each in (a, b))
        or a.source is None
        or a.source is not b.source
    ):
        return False
    if not a.is_handed or is_whole_tensor(a.source):
        return True
    return a.part is b.part and (a.part is not None or a.source.primary)


def _may_have_moved(candidate: Value, partner: Value) -> bool:
    """Whether an unseen layer lies between an input and what was computed from it."""
    a, b = candidate.device, partner.device
    assert a is not None and b is not None
    if a is b or a.source is None:
        return False
    return not (a.is_handed and b.is_handed) and a.source.feeds_layer and not meets_gpu(a)


def _bystanders(spot: Spot, variables: Sequence[tuple[str, Value]]) -> Iterator[Anchor]:
    """The tensors that the line's own does not meet."""
    tested = {_tested_by(each, spot.frame) for each in spot.context.conditions()}
    for name, value in variables:
        device = value.device
        assert device is not None
        if not is_tensor_here(name, value, spot, met_directly=False):
            continue
        if name in tested and name not in spot.frame.bindings:
            yield Anchor(name, Ground.TESTED)
        if not has_dimensions(value) or _may_be_on_host(value) or is_used_as_index(name, spot):
            continue
        source = device.source
        is_used = not is_used_on_other_branches_only(name, spot)
        if (device.kind is Kind.MODEL and not device.is_handed) or (is_used and meets_gpu(device)):
            yield Anchor(name, Ground.COMPUTES)
        elif source is not None and device.is_handed and (device.part is None or is_whole_tensor(source)):
            if is_used and source.feeds_layer:
                yield Anchor(name, Ground.ENTERS_LAYER)
            if spot.frame.inputs.get(source.name) is source:
                yield Anchor(name, Ground.ARGUMENT, source.name)


def _tested_by(condition: Condition, frame: Frame) -> str | None:
    test = condition.site.node
    is_own = condition.frame is frame and condition.holds and isinstance(test, nodes.Attribute)
    return nodes.dotted(test.value) if is_own and isinstance(test, nodes.Attribute) and test.name == "is_cuda" else None


def _module_arguments(spot: Spot, placement: Placement) -> Iterator[Anchor]:
    """DataParallel's copies list no parameters, so this is not for a forward pass."""
    frame = spot.frame
    if frame.in_model or frame.function is None:
        return
    for parameter in frame.function.node.parameters:
        name = parameter.name
        is_fed = any(each is spot.visible.get(name) for each in placement.given_to)
        if is_fed and name != "self" and name not in frame.bindings and parameter.default is None:
            yield Anchor(f"next({name}.parameters())", Ground.MODULE_ARGUMENT, name)


def _shared_settings(spot: Spot, placement: Placement) -> Iterator[Anchor]:
    frame = spot.frame
    for partner in always_met(placement):
        moves = placements_of(partner.device)
        if len(moves) != 1 or moves[0].frame is not frame or moves[0].form not in (Form.TO, Form.KEYWORD):
            continue
        move, name = moves[0], nodes.dotted(moves[0].named_by.node if moves[0].named_by else None) or ""
        root = name.partition(".")[0]
        is_steady = root in parameters_of(frame) and root not in frame.bindings and last_part(name) == "device"
        is_dimensioned = isinstance(partner, Tensor) and partner.scalar is False
        is_always_there = set(move.context.conditions()) <= set(spot.context.conditions())
        if is_steady and is_dimensioned and is_always_there and origin_of(move) is Origin.CONFIGURED:
            yield Anchor(name, Ground.SHARED_SETTING)


def _moved_before(spot: Spot, variables: Sequence[tuple[str, Value]]) -> Iterator[Anchor]:
    holding = set(spot.context.conditions())
    for name, value in variables:
        device = value.device
        if not isinstance(value, Tensor) or not value.sure or device is None or not device.sure:
            continue
        placements = placements_of(device)
        if device.kind is not Kind.CUDA or device.index is not None or not placements:
            continue
        # Of a test with a likely answer, the analysis keeps only that answer's device.
        tests = (test for each in placements for test in each.context.conditions() if test not in holding)
        is_own = any(each.frame is spot.frame and not each.context.device_selected for each in placements)
        if (
            is_own
            and not device.is_handed
            and not any(map(has_chosen_type, placements))
            and not any(isinstance(each.value, Likely) for each in tests)
        ):
            yield Anchor(name, Ground.MOVED_BEFORE)
