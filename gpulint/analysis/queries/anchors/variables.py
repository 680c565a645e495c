"""Which variables are tensors on every path to a line."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpulint.analysis.domain.evidence import lineage, source_of
from gpulint.analysis.domain.objects import Context, Tensor
from gpulint.analysis.domain.values import Input, Kind, Thing, Value
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.anchors.spots import Spot
from gpulint.libraries.names import last_part
from gpulint.libraries.torch.tensors import METADATA, SIZE_METHODS
from gpulint.semantic.local.hints import Hint, hint_of
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def candidates(spot: Spot) -> Iterator[tuple[str, Value]]:
    for name, value in spot.visible.items():
        device, source = value.device, source_of(value)
        if device is None or device.kind is Kind.CPU or name in spot.frame.declared:
            continue
        if source is not None and source.on_host:
            continue
        if isinstance(value, Tensor) and value.stored is not None:
            continue
        if not _changes_in_loop(name, spot):
            yield name, value


def _changes_in_loop(name: str, spot: Spot) -> bool:
    """Whether a later statement of an enclosing loop may leave something else in the variable."""
    return not all(
        isinstance(value, Tensor) and value.sure and value.device and value.device.kind in (Kind.INPUT, Kind.MODEL)
        for value in spot.frame.bound_later_in_loop(name, spot.site)
    )


def is_tensor_here(name: str, value: Value, spot: Spot, met_directly: bool) -> bool:
    assert value.device is not None
    source = value.device.source
    if (isinstance(value, Thing) or name in spot.frame.inputs) and _is_tested_later(name, spot):
        return False
    if isinstance(value, Tensor):
        is_argument = name in spot.frame.inputs and name not in spot.frame.bindings
        if is_argument and _is_proven(spot.frame.inputs[name], spot.context):
            return True
        return value.sure and (not is_argument or _is_never_doubted(name, spot))
    assert isinstance(value, Thing)
    if value.handed is not None and _is_proven(value.handed, spot.context):
        return True
    if value.device.kind is Kind.MODEL and not value.device.is_handed:
        return met_directly
    if source is None or not value.device.is_handed:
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


@remembered(256)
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


def is_used_as_index(name: str, spot: Spot) -> bool:
    """An index may be on the CPU, wherever the argument is on another path."""
    if spot.frame.function is None or name not in spot.frame.inputs:
        return False
    found = occurrences_in(spot.frame.function.node)
    parents = ((use, found.parents[use]) for use in found.names(name))
    wholes = (parent if isinstance(parent, nodes.Display) else use for use, parent in parents)
    return any(getattr(found.parents.get(each), "index", None) is each for each in wholes)


def is_used_on_other_branches_only(name: str, spot: Spot) -> bool:
    """Where only an argument's shape is read on some path, it may be on the CPU there."""
    if spot.frame.function is None or name not in spot.frame.inputs or name in spot.frame.bindings:
        return False
    found = occurrences_in(spot.frame.function.node)
    uses = [each for each in found.names(name) if not _reads_shape(each, found)]
    return not _always_reaches(spot.frame.function.node, uses, spot.site.node)


def _reads_shape(use: nodes.Name, found: Occurrences) -> bool:
    call = found.call_taking(use)
    is_measured = call is not None and nodes.dotted(call.function) == "len"
    return is_measured or found.member_of(use) in SIZE_METHODS | METADATA


def _always_reaches(node: nodes.Node, uses: list[nodes.Name], line: nodes.Node) -> bool:
    """Whether each way through `node` that passes `line` has one of the uses."""
    arms: list[Sequence[nodes.Node]]
    if isinstance(node, nodes.If):
        arms = [node.body, node.otherwise]
    elif isinstance(node, nodes.Conditional):
        arms = [[node.then], [node.otherwise]]
    else:
        return any(node is each for each in uses) or any(
            _always_reaches(each, uses, line) for each in nodes.children(node)
        )
    taken = [arm for arm in arms if any(each.start <= line.start < each.end for each in arm)] or arms
    return _always_reaches(node.test, uses, line) or all(
        any(_raises(each) or _always_reaches(each, uses, line) for each in arm) for arm in taken
    )


def _raises(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Jump) and node.kind == "raise"


def has_dimensions(value: Value) -> bool:
    """A 0-dim tensor may be on the CPU while all else is on a GPU."""
    if isinstance(value, Tensor) and value.scalar is False:
        return True
    assert value.device is not None
    handed = value.handed if isinstance(value, Thing) else None
    if (value.device.kind is Kind.MODEL and not value.device.is_handed) or (handed is not None and handed.shaped):
        return True
    return any(
        each.shaped or (each.primary and not names.may_be_number(each.name)) for each in lineage(value.device.source)
    )


def doubtful_parameter(value: Value, spot: Spot) -> str:
    """The parameter that must be a tensor for the value to be one, unless the function itself shows that it is."""
    source = source_of(value)
    if source is None or spot.frame.inputs.get(source.name) is not source or _is_proven(source, spot.context):
        return ""
    handed = value.handed if isinstance(value, Thing) else None
    is_argument = handed is source or (
        spot.visible.get(source.name) is value and source.name not in spot.frame.bindings
    )
    return source.name if is_argument else ""
