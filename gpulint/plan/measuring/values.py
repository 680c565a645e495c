"""Values for meta tensors, where the model reads them. Small tensors of whole numbers keep their real ones."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
SMALL = 2**20
_REAL, _IS_CHECK = "_gpulint_real", "_gpulint_is_check"
_READS = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)
_CHECKS = (aten.all.default, aten.ge.Scalar, aten.le.Scalar, aten.eq.Tensor)
"""These usually hold, as in an `assert`. Other unknown tests usually do not, as that for NaN."""


def remember(tensor: torch.Tensor, real: torch.Tensor) -> None:
    if tensor.numel() <= SMALL and not (tensor.is_floating_point() or tensor.is_complex()):
        whole = torch.empty(tensor.untyped_storage().nbytes() // tensor.itemsize, dtype=tensor.dtype, device="cpu")
        whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(real)
        setattr(tensor.untyped_storage(), _REAL, whole)


def known(tensor: torch.Tensor) -> torch.Tensor | None:
    if not tensor.is_meta:
        return tensor
    whole = getattr(tensor.untyped_storage(), _REAL, None)
    if not isinstance(whole, torch.Tensor) or whole.dtype != tensor.dtype:
        return None
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _on_cpu(value: object) -> object:
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _grouped_product(left: torch.Tensor, right: torch.Tensor, offs: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Of a mixture of experts. The meta kernel takes only bfloat16, and CUDA's any type."""
    is_alike = left.dim() == right.dim()
    groups = [len(offs) if left.dim() == 2 else len(left)] if is_alike else []
    return left.new_empty(*groups, left.size(-2), right.size(-1))


class Values:
    def __init__(self) -> None:
        self.has_guessed = False

    def _real(self, tensor: torch.Tensor) -> torch.Tensor:
        """Ones, if it is not known: a mask then keeps the most that it can."""
        found = known(tensor)
        self.has_guessed |= found is None
        return torch.ones((), dtype=tensor.dtype).expand(tensor.shape) if found is None else found

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if not any(each.is_meta for each in tensors) and str(kwargs.get("device")) != "meta":
            return func(*args, **kwargs)
        if func is aten._to_copy.default and str(kwargs.get("device")) == "cpu":
            return func(self._real(args[0]), **kwargs)
        if func is aten._local_scalar_dense.default and args[0].dtype == torch.bool and known(args[0]) is None:
            self.has_guessed = True
            return hasattr(args[0].untyped_storage(), _IS_CHECK)
        if func.__name__ == "_grouped_mm.default":
            return _grouped_product(*args, **kwargs)
        if func is aten.index.Tensor:
            args = args[0], [part for each in args[1] for part in self._positions(each)]
        elif func is aten.masked_select.default:
            return args[0].new_empty(int(self._real(args[1].expand(max(args, key=torch.numel).shape)).sum()))
        elif any(tag in func.tags for tag in _READS) and func is not aten._ctc_loss.default:
            real = func(*tree_map_only(torch.Tensor, self._real, args), **kwargs)
            return tree_map_only(torch.Tensor, to_meta, real)
        result = func(*args, **kwargs)
        self._follow(func, args, kwargs, tensors, result)
        return result

    def _positions(self, index: torch.Tensor | None) -> list[torch.Tensor | None]:
        if index is None or index.dtype != torch.bool:
            return [index]
        return list(map(to_meta, self._real(index).nonzero(as_tuple=True)))

    def _follow(self, func: Any, args: Any, kwargs: dict[str, Any], tensors: list[torch.Tensor], result: Any) -> None:
        if not isinstance(result, torch.Tensor) or result.is_floating_point() or not result.is_meta or func.is_view:
            return
        if func in _CHECKS:
            setattr(result.untyped_storage(), _IS_CHECK, True)
        if result.numel() > SMALL or any(known(each) is None for each in tensors):
            vars(result.untyped_storage()).pop(_REAL, None)
            return
        real_args, real_kwargs = tree_map(_on_cpu, tree_map_only(torch.Tensor, known, (args, kwargs)))
        real = func(*real_args, **real_kwargs)
        if known(result) is None and not func._schema.is_mutable:
            remember(result, real)


def to_meta(tensor: torch.Tensor) -> torch.Tensor:
    made = torch.empty_like(tensor, device="meta", requires_grad=False)
    if (real := known(tensor)) is not None:
        remember(made, real)
    return made
