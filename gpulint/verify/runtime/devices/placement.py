"""Which device each tensor is on, and how it got there.

The label sits on the tensor's storage, so views, `.data`, `nn.Parameter(t)` and `set_` carry it along unaided.
"""

import ctypes
import math
from collections import UserDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch

from gpulint.verify.runtime.devices import machine
from gpulint.verify.runtime.devices.machine import HAS_CARD, HOST, IS_LOGICAL
from gpulint.verify.runtime.patching import Function, around
from gpulint.verify.runtime.sites import Site

_LABEL = "_gpulint_label"
_CHARGE = "_gpulint_charge"
PINNED = "_gpulint_pinned"
"""Set on a storage that only pretends to be page-locked."""
MADE_UP = "_gpulint_made_up"
"""Set on the storage of a factory's result, and of a copy of the whole of one: "random" or "constant"."""
_COLLECTS_LIVE_STORAGES = torch.__version__ < "2.11"
"""Saving or loading leaves a storage in a garbage cycle. Collecting it would wipe the label of a live tensor."""
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_functorch = torch._C._functorch


class How(Enum):
    CREATED = "created here, without a device"
    NAMED = "placed here"
    CURRENT = "placed here, on the GPU that was current"
    SCATTERED = "split across the GPUs here"
    REPLICATED = "copied to each GPU here"
    GATHERED = "gathered here"
    LOADED = "loaded here, onto the device it was saved from"
    UNSEEN = "made out of sight"


@dataclass(slots=True, eq=False)
class Placement:
    """Shared by a tensor and all that is computed from it."""

    gpu: int
    how: How
    site: Site | None = None
    certain: bool = True
    """False for a guess, which is never grounds for refusing an operation."""
    by_model: bool = False
    """Whether a model chose the device while it ran."""
    copied_at: Site | None = None
    """Where a copy was last sent to another device."""


@dataclass(slots=True)
class Usage:
    operations: int = 0
    live_bytes: int = 0
    peak_bytes: int = 0
    resettable_peak_bytes: int = 0


usage: defaultdict[int, Usage] = defaultdict(Usage)
UNSEEN_HOST = Placement(HOST, How.UNSEEN)


class Capacity:
    size: float = math.inf
    on_overflow: Callable[[int, int], None]
    """Gets the GPU and the bytes that do not fit, and raises."""


class Label:
    __slots__ = ("placement", "size", "usage")

    def __init__(self, placement: Placement, size: int) -> None:
        self.placement, self.size = placement, 0
        self.usage = counters = usage[placement.gpu]
        if counters.live_bytes + size > Capacity.size and placement.gpu != HOST:
            Capacity.on_overflow(placement.gpu, size)
        self.size = size
        counters.live_bytes += size
        if counters.live_bytes > counters.resettable_peak_bytes:
            counters.resettable_peak_bytes = counters.live_bytes
            counters.peak_bytes = max(counters.peak_bytes, counters.live_bytes)

    def __del__(self) -> None:
        self.usage.live_bytes -= self.size


class Unlabelled:
    """Decides where a tensor without a label is. It was made by C++ code that no torch function mode sees."""

    default_type_is_cuda = False
    backward_gpu = HOST
    has_traced = False
    """Whether there are exported graphs, which name the hardware's devices in place of the logical ones."""

    @classmethod
    def guess(cls, tensor: torch.Tensor) -> Placement | None:
        if tensor.is_cuda:
            if IS_LOGICAL:
                return Placement(machine.current_gpu(), How.UNSEEN, certain=False)
            return Placement(tensor.get_device(), How.UNSEEN)
        if not tensor.is_cpu:
            return None
        if not HAS_CARD:
            if in_backward():
                return Placement(cls.backward_gpu, How.UNSEEN, certain=False)
            if storage_of(tensor) is None:
                return Placement(machine.current_gpu() if machine.has_context() else HOST, How.UNSEEN, certain=False)
        return UNSEEN_HOST


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def storage_of(tensor: Any) -> torch.UntypedStorage | None:
    """Must be called with the mode off, as it is inside the mode. So must the rest of this module."""
    if type(tensor) in _PLAIN:
        return _own_storage(tensor)
    with unobserved():  # a subclass, such as a lazy layer's parameter, may refuse the question
        if not hasattr(tensor, "__tensor_flatten__"):
            return _own_storage(tensor)
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return next((storage_of(part) for part in inner if isinstance(part, torch.Tensor)), None)


def _own_storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        storage: torch.UntypedStorage = torch._C.TensorBase.untyped_storage(tensor)
    except (RuntimeError, ValueError):
        if _functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(_functorch.get_unwrapped(tensor))
        if tensor.is_sparse:
            return storage_of(tensor._values())
        return storage_of(tensor.detach().values()) if "sparse" in str(tensor.layout) else None
    return storage


def label_of(storage: object) -> Placement | None:
    label = getattr(storage, _LABEL, None)
    return label.placement if label else None


def placement_of(tensor: torch.Tensor) -> Placement | None:
    """None for devices that are neither the CPU nor a GPU, such as `meta`."""
    label = getattr(storage_of(tensor), _LABEL, None)
    return label.placement if label else Unlabelled.guess(tensor)


def gpu_of(tensor: torch.Tensor) -> int:
    placement = placement_of(tensor)
    return placement.gpu if placement else HOST


def how_made_up(tensor: torch.Tensor) -> str | None:
    storage = storage_of(tensor) if type(tensor) is torch.Tensor else None
    how = getattr(storage, MADE_UP, None)
    return how if how and storage is not None and storage.nbytes() == tensor.numel() * tensor.itemsize else None


def mark_made_up(result: object, how: str) -> None:
    if isinstance(result, torch.Tensor) and (storage := storage_of(result)) is not None:
        setattr(storage, MADE_UP, how)


def place_storage(storage: torch.UntypedStorage, placement: Placement) -> None:
    """Where the hardware knows better than `placement`, the hardware wins."""
    device = storage.device
    if device.type == "cuda":
        if not IS_LOGICAL and device.index != placement.gpu:
            placement = Placement(device.index, How.NAMED, placement.site)
        elif placement.gpu == HOST:
            placement = Placement(machine.current_gpu(), How.UNSEEN, certain=False)
    elif device.type != "cpu":
        return
    elif HAS_CARD and placement.gpu != HOST:
        placement = UNSEEN_HOST
    vars(storage).pop(_LABEL, None)  # first, or the storage would count twice towards the peak
    vars(storage).pop(_CHARGE, None)
    setattr(storage, _LABEL, Label(placement, storage.nbytes()))
    if _COLLECTS_LIVE_STORAGES:
        ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(storage))


def charge(tensor: torch.Tensor, placement: Placement) -> None:
    """Counts a tensor's memory, and leaves its device undecided."""
    storage = storage_of(tensor)
    if storage is not None and not hasattr(storage, _LABEL) and not hasattr(storage, _CHARGE):
        setattr(storage, _CHARGE, Label(placement, storage.nbytes()))


def place(tensor: torch.Tensor, placement: Placement) -> None:
    if (storage := storage_of(tensor)) is not None:
        place_storage(storage, placement)


def place_new(result: object, placement: Placement) -> None:
    """Labels the tensors in an operation's result, except those that share the storage of a labelled one."""
    if isinstance(result, torch.Tensor):
        storage = storage_of(result)
        if storage is not None and not hasattr(storage, _LABEL):
            place_storage(storage, placement)
    elif isinstance(result, tuple | list):
        for item in result:
            place_new(item, placement)


def track_resizing() -> None:
    """FSDP frees and refills storages in place."""

    @around(torch.UntypedStorage, "resize_")
    def resize(original: Function, storage: torch.UntypedStorage, size: int) -> Any:
        result = original(storage, size)
        if placement := label_of(storage):
            place_storage(storage, placement)
        return result


def tensors_in(values: Iterable[object]) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, tuple | list):
            found += tensors_in(value)
        elif isinstance(value, dict | UserDict):
            found += tensors_in(value.values())
    return found


def unobserved() -> Any:
    """A context in which torch answers as the hardware does, for our own code outside the mode."""
    return torch._C.DisableTorchFunction()
