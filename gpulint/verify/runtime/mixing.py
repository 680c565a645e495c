"""Which operands from different devices CUDA accepts in one operation. The conformance test holds this to CUDA."""

from typing import Any

import torch

from gpulint.verify.runtime.machine import HOST
from gpulint.verify.runtime.placement import Placement, tensors_in

Operand = tuple[torch.Tensor, Placement]
Conflict = tuple[Operand, Operand]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These copy between devices, or read only the shape or the values of their other tensors.
_ANY_DEVICES = _names("""
    copy foreach_copy module_load set expand_as view_as reshape_as resize_as is_same_size is_set_to result_type
    has_compatible_shallow_copy_type broadcast_tensors atleast_1d atleast_2d atleast_3d unflatten_dense_tensors
    view reshape expand repeat tile resize narrow select split split_with_sizes tensor_split chunk permute roll
    unflatten pad interpolate upsample adaptive_avg_pool2d adaptive_max_pool2d broadcast_to sum_to_size fill
    pad_sequence ctc_loss pack_padded_sequence pad_packed_sequence deepcopy setstate
""")
# Here a tensor with one element is still a tensor. Elsewhere it may stand for a number, from any device.
_ELEMENTWISE = _names("""
    add sub subtract rsub mul multiply div divide true_divide truediv floor_divide floordiv remainder mod fmod pow
    float_power eq ne not_equal lt less le less_equal gt greater ge greater_equal and or xor bitwise_and bitwise_or
    bitwise_xor logical_and logical_or logical_xor lshift rshift maximum minimum max min fmax fmin atan2 hypot where
    copysign xlogy logaddexp addcmul addcdiv lerp isclose mse_loss l1_loss
""")
# Even a 0-dim CPU tensor is refused.
_NO_SCALARS = _names("""
    cat concat concatenate stack hstack vstack dstack column_stack row_stack equal embedding index_select gather take
    cross_entropy nll_loss flatten_dense_tensors
""")
_INDEXING = _names("getitem setitem index_put")
_PACKED_RNNS = _names("lstm gru rnn_tanh rnn_relu")
_REFLECTED = _names("radd rmul rdiv rtruediv rfloordiv rmod rpow rand ror rxor rlshift rrshift rmatmul")


def parse_name(name: str) -> tuple[str, bool]:
    """An operation's name without decoration, and whether it writes to its first operand."""
    base = name.strip("_")
    if not name.endswith("__"):
        return base, name.endswith("_")
    if base.startswith("i") and base[1:] in _ELEMENTWISE:
        return base[1:], True
    return base[1:] if base in _REFLECTED else base, False


def leading(name: str, operands: list[Operand]) -> Operand:
    """The operand on whose device the operation runs."""
    base, in_place = parse_name(name)
    first = operands[0]
    if in_place or base in _ANY_DEVICES or base in _INDEXING:
        return first
    on_gpus = [operand for operand in operands if operand[1].gpu != HOST]
    if base not in _ELEMENTWISE and first[1].gpu == HOST and all(_is_number(tensor) for tensor, _ in on_gpus):
        return first
    return max(on_gpus, key=lambda operand: (operand[1].certain, operand[0].dim() > 0), default=first)


def find_conflict(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], operands: list[Operand]) -> Conflict | None:
    base = parse_name(name)[0]
    if base in _ANY_DEVICES:
        return None
    if base in _INDEXING:
        return _indexing_conflict(base, args, kwargs, operands)
    if base in _PACKED_RNNS:
        operands = [operand for operand in operands if operand[0].is_floating_point()]  # drops the batch sizes
    lead = leading(name, operands)
    for operand in operands:
        written = operand[0] is kwargs.get("out")
        if _differ(lead, operand) and (written or not _may_be_elsewhere(base, operand)):
            return lead, operand
    return None


def _differ(one: Operand, other: Operand) -> bool:
    return one[1].gpu != other[1].gpu and one[1].certain and other[1].certain


def _is_number(tensor: torch.Tensor) -> bool:
    """Whether torch's argument parser can take the tensor for an int or a float."""
    return tensor.dim() == 0 or (tensor.numel() == 1 and not tensor.is_floating_point())


def _may_be_elsewhere(base: str, operand: Operand) -> bool:
    tensor, placement = operand
    if base in _NO_SCALARS:
        return False
    if base in _ELEMENTWISE:
        return tensor.dim() == 0 and placement.gpu == HOST
    return _is_number(tensor)


def _indexing_conflict(
    base: str, args: tuple[Any, ...], kwargs: dict[str, Any], operands: list[Operand]
) -> Conflict | None:
    target = operands[0]
    by_identity = {id(operand[0]): operand for operand in operands}
    indices = tensors_in([args[1] if len(args) > 1 else kwargs.get("indices")])
    if base != "index_put":
        if isinstance(args[1], list) and all(map(_is_number, indices)):
            indices = []  # a list of numbers, which becomes a new index tensor
        indices = [index for index in indices if index.dim() > 0]
    for index in indices:
        operand = by_identity.get(id(index))
        if operand and operand[1].gpu != HOST and _differ(target, operand):
            return target, operand
    value = by_identity.get(id(args[2] if len(args) > 2 else kwargs.get("values")))
    if value is None or not _differ(target, value) or value[0].dim() == 0:
        return None
    if base == "setitem" and not indices and not _holds_list(args[1]):
        return None  # assigning to a slice copies
    fills_mask = len(indices) == 1 and indices[0].dtype == torch.bool and value[0].numel() == 1
    return None if fills_mask and value[1].gpu == HOST else (target, value)


def _holds_list(index: object) -> bool:
    return isinstance(index, list) or (isinstance(index, tuple) and any(isinstance(part, list) for part in index))
