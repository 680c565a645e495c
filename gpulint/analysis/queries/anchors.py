"""Finds the `x` of `.to(x.device)`: something that is a tensor, on the right device, on every path to a line."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpulint.analysis.domain.events import Placement, placements_of
from gpulint.analysis.domain.evidence import lineage, source_of
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.models import parts_of
from gpulint.analysis.domain.objects import Context, Instance, Tensor
from gpulint.analysis.domain.values import Device, Input, Kind, Thing, Value
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.tensors import is_on_compute_device
from gpulint.libraries.names import last_part
from gpulint.libraries.torch import layers
from gpulint.semantic.hints import Hint, hint_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Spot(NamedTuple):
    """A place in a function that needs a device."""

    site: Site
    frame: Frame
    context: Context
    visible: dict[str, Value]


def anchor_for(placement: Placement, context: Context | None = None, partners_only: bool = False) -> str | None:
    """The expression for the device that a hard-coded or missing one should be."""
    spot = Spot(placement.site, placement.frame, context or placement.context, placement.visible)
    partners = [each for each in placement.meets if not isinstance(each, Instance)]
    fed = [each for each in placement.meets if isinstance(each, Instance)]
    subject = placement.subject.device if placement.subject is not None else None
    # Moving an argument or a layer's output may be the real transfer, and then the other tensors tell nothing.
    is_transfer = subject is not None and subject.kind in (Kind.INPUT, Kind.MODEL)
    name = _partner(spot, partners, placement)
    is_free = not is_transfer and not partners_only
    if name is None and is_free:
        name = tensor_on_compute_device(spot, by_name=False)
    if name is None:
        is_exact = partners_only or (subject is not None and subject.kind is Kind.MODEL)
        name = _own_weight(spot, fed, is_exact) if fed or is_free else None
    if name is None and is_free:
        name = tensor_on_compute_device(spot)
    return f"{name}.device" if name else None


def _partner(spot: Spot, partners: Sequence[Value], placement: Placement) -> str | None:
    ranked: list[tuple[int, str]] = []
    for name, value in _candidates(spot):
        assert value.device is not None
        if placement in value.device.placements or _is_hard_coded_here(value.device, spot):
            continue
        met = [each for each in partners if each is value or _share_device(value, each)]
        is_operand = any(each is value or _is_computed_from(each, value) for each in met)
        if not met or not _is_tensor_here(name, value, spot, met_directly=is_operand):
            continue
        if _has_dimensions(value) or any(isinstance(each, Tensor) and each.scalar is False for each in met):
            ranked.append((0 if name in spot.frame.inputs else 1 if value in met else 2, name))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _is_hard_coded_here(device: Device, spot: Spot) -> bool:
    """A batch that the script has placed is different: that was the real transfer."""
    return device.kind is Kind.CUDA and any(
        each.frame.in_model or each.frame is spot.frame for each in placements_of(device)
    )


def _is_computed_from(result: Value, argument: Value) -> bool:
    """By arithmetic on the argument as a whole, which no container would allow."""
    a, b = result.device, argument.device
    return a is not None and b is not None and a.kind is b.kind is Kind.INPUT and a.part is b.part is None


def _share_device(candidate: Value, partner: Value) -> bool:
    a, b = candidate.device, partner.device
    if a is None or b is None:
        return False
    if a is b and a.placements:
        return True
    if {a.kind, b.kind} - {Kind.INPUT, Kind.MODEL} or a.source is None or a.source is not b.source:
        return False
    if a.kind is Kind.MODEL or _is_whole_tensor(a.source):
        return True
    return a.part is b.part and (a.part is not None or a.source.primary)


def _is_whole_tensor(source: Input | None) -> bool:
    return source is not None and bool(source.tensor_in or source.given_tensor)


def _is_where_the_model_is(device: Device, by_name: bool) -> bool:
    if device.kind is Kind.MODEL:
        return True
    if device.part is not None and not _is_whole_tensor(device.source):
        return device.part.on_device
    for each in lineage(device.source):
        is_main_input = each.primary and not each.handed_on and names.is_main_tensor(each.name)
        if each.on_device or (each.primary and each.feeds_layer) or (by_name and is_main_input):
            return True
        if each.is_part and not _is_whole_tensor(each.parent):
            break
    return False


def tensor_on_compute_device(spot: Spot, by_name: bool = True) -> str | None:
    """A variable that is wherever the module's weights are; `by_name` trusts a first argument such as `x` to be."""
    transfers = any(each.moved for each in spot.frame.inputs.values())
    found = []
    for name, value in _candidates(spot):
        assert value.device is not None
        if value.device.kind not in (Kind.INPUT, Kind.MODEL) or not is_on_compute_device(value):
            continue
        is_proven = _is_where_the_model_is(value.device, by_name and not transfers)
        if is_proven and _is_tensor_here(name, value, spot, met_directly=False) and _has_dimensions(value):
            found.append(name)
    return min(found, key=lambda name: name not in spot.frame.inputs, default=None)


def _candidates(spot: Spot) -> Iterator[tuple[str, Value]]:
    for name, value in spot.visible.items():
        device, source = value.device, source_of(value)
        if device is None or device.kind is Kind.CPU or name in spot.frame.declared:
            continue
        if source is not None and (source.moved or source.on_host):
            continue
        if device.kind is Kind.INPUT and source is not None and names.stays_on_host(source.name):
            continue
        if isinstance(value, Tensor) and value.stored is not None:
            continue
        if not _changes_in_loop(name, spot):
            yield name, value


def _changes_in_loop(name: str, spot: Spot) -> bool:
    """Whether a later statement of an enclosing loop may leave something else in the variable."""
    start = spot.site.node.start
    loops = [each for each in nodes.enclosing_statements(spot.site.module, start) if isinstance(each, nodes.Loop)]
    function = spot.frame.function
    loops = [loop for loop in loops if function is None or loop.start > function.node.start]
    if not loops:
        return False
    statement_start = spot.site.statement.start
    own = spot.frame.bindings.get(name, [])
    if any(loops[-1].start <= each.offset < loops[-1].header_end for each in own):
        return False  # the loop's own target is bound anew on each pass
    later = [each.value for each in own if statement_start <= each.offset < loops[0].end]
    return not all(
        isinstance(value, Tensor) and value.sure and value.device and value.device.kind in (Kind.INPUT, Kind.MODEL)
        for value in later
    )


def _is_tensor_here(name: str, value: Value, spot: Spot, met_directly: bool) -> bool:
    assert value.device is not None
    source = value.device.source
    if isinstance(value, Thing) and _is_tested_later(name, spot):
        return False
    if isinstance(value, Tensor):
        is_argument = name in spot.frame.inputs and name not in spot.frame.bindings
        return value.sure and (not is_argument or _is_never_doubted(name, spot))
    assert isinstance(value, Thing)
    if value.handed is not None and _is_proven(value.handed, spot.context):
        return True
    if value.device.kind is Kind.MODEL:
        return met_directly
    if source is None or value.device.kind is not Kind.INPUT:
        return False
    if value.handed is not source:
        return _is_proven(source, spot.context)
    # Arithmetic works on numbers too, so it takes a telling name, or being all that `forward` gets.
    is_only = len(spot.frame.inputs) == 1 and not names.may_be_number(source.name)
    is_data = met_directly and (is_only or names.is_main_tensor(source.name))
    is_likely = source.given_tensor or (source.primary and (is_data or source.shaped))
    return is_likely and _is_never_doubted(source.name, spot)


def _is_tested_later(name: str, spot: Spot) -> bool:
    """Whatever is done with it after `if isinstance(x, list): x = ...` says nothing about it here."""
    assert spot.frame.function is not None
    return _doubts(spot.frame.function.site, name).last_type_test > spot.site.node.start


class _Doubts(NamedTuple):
    last_type_test: int
    is_doubted: bool


@lru_cache(256)
def _doubts(function: Site, name: str) -> _Doubts:
    """Where a function tests a variable's type, and whether it ever treats it as what no tensor is."""
    found, last, is_doubted = occurrences_in(function.node), -1, False
    for use in found.names(name):
        call, parent = found.call_taking(use), found.parents[use]
        callee = qualified_name(function.at(call)) if call is not None and call.arguments[:1] == [use] else ""
        if last_part(callee) in ("isinstance", "is_tensor", "type"):
            last = max(last, use.start)
        is_compared = isinstance(parent, nodes.Compare) and parent.operators[0] in ("is", "is not", "==", "!=")
        is_doubted |= is_compared or callee in ("hasattr", "range") or callee.startswith("numpy.")
    return _Doubts(last, is_doubted or last >= 0)


def _is_proven(handed: Input, context: Context) -> bool:
    """Whether it is used as a tensor on every path that passes here."""
    holding = set(context.conditions())
    return any(
        all(each in holding or each.by_raising for each in used.conditions()) and used.caught <= context.caught
        for used in handed.tensor_in
    )


def _is_never_doubted(name: str, spot: Spot) -> bool:
    function = spot.frame.function
    assert function is not None
    parameter = next((each for each in function.node.parameters if each.name == name), None)
    if (
        parameter is None
        or name in spot.frame.no_tensors
        or parameter.default is not None
        or (parameter.annotation and hint_of(spot.site.at(parameter.annotation)) is not Hint.TENSOR)
    ):
        return False
    return not _doubts(function.site, name).is_doubted


def _has_dimensions(value: Value) -> bool:
    """A 0-dim tensor may be on the CPU while all else is on a GPU."""
    if isinstance(value, Tensor) and value.scalar is False:
        return True
    assert value.device is not None
    handed = value.handed if isinstance(value, Thing) else None
    if value.device.kind is Kind.MODEL or (handed is not None and handed.shaped):
        return True
    return any(each.shaped or each.primary or each.on_device for each in lineage(value.device.source))


def _own_weight(spot: Spot, fed: Sequence[Instance], is_exact: bool) -> str | None:
    """A weight of the module itself; if `is_exact`, only that of a layer that the tensor is given to."""
    function = spot.frame.function
    module = spot.frame.receiver
    if function is None or module is None or not module.is_module or spot.visible.get("self") is not module:
        return None
    if not uses_in(spot.site.module).words.isdisjoint(layers.REPARAMETRIZERS):
        return None
    if fed and not any(part in fed for part in parts_of(module)):
        return None
    own = {name: value for name, value in module.fields.items() if _is_always_set(module, name, spot.frame)}
    for name, value in sorted(own.items(), key=lambda pair: pair[1] not in fed):
        if is_exact and value not in fed:
            break
        if value not in fed and _may_stay_on_cpu(module, name):
            continue
        if isinstance(value, Instance) and (path := _path_to_weight(value)) is not None:
            return f"self.{name}{path}"
        if isinstance(value, Tensor) and value.registered and value.sure:
            return f"self.{name}"
    return None


def _may_stay_on_cpu(module: Instance, name: str) -> bool:
    """A large table is sometimes left there, and what is looked up in it is moved."""
    uses = module.cls.fields(name) if module.cls else []
    return any(found.member_of(found.call_of(each) or each) in ("cuda", "cpu", "to") for found, each in uses)


def _path_to_weight(layer: Instance) -> str | None:
    if layer.escaped:
        return None
    if layer.layer == "Sequential" and layer.children and isinstance(first := layer.children[0], Instance):
        is_listed = (
            layer.site is not None
            and first.site is not None
            and first.site.node in getattr(layer.site.node, "arguments", ())
        )
        return "[0].weight" if is_listed and _path_to_weight(first) == ".weight" else None
    return ".weight" if layer.layer in layers.ALWAYS_WEIGHTED else None


def _is_always_set(module: Instance, name: str, frame: Frame) -> bool:
    """Whether every instance that runs this method has the attribute, set once by `__init__`."""
    site = module.assigned.get(name)
    owner = frame.function.owner if frame.function else None
    if site is None or owner is None:
        return False
    *outer, statement = nodes.enclosing_blocks(site.module, site.node.start)
    is_direct = len(outer) > 1 and isinstance(outer[-1], nodes.FunctionDef) and outer[-1].name == "__init__"
    if not is_direct or not any(cls.node is outer[-2] for cls in owner.ancestry):
        return False
    made = module.fields[name]
    if isinstance(made, Instance) and (
        made.site is None or not statement.start <= made.site.node.start < statement.end
    ):
        return False
    found = occurrences_in(outer[-2])
    changes = [
        each
        for each in found.fields(name)
        if found.assignment_to(each) or found.call_taking(each) or isinstance(found.parents[each], nodes.Delete)
    ]
    return len(changes) == 1
