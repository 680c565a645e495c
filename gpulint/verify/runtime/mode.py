"""The torch function mode through which every call of the program passes, and the table that routes them."""

import atexit
import threading
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from gpulint.verify.runtime.devices import gradients, moves
from gpulint.verify.runtime.devices.machine import IS_LOGICAL
from gpulint.verify.runtime.devices.operations import Args, Handler, Kwargs, compute, compute_each
from gpulint.verify.runtime.devices.placement import Unlabelled
from gpulint.verify.runtime.logical import tensors
from gpulint.verify.runtime.patching import Function, around


def _pass_through(func: Function, args: Args, kwargs: Kwargs) -> Any:
    return func(*args, **kwargs)


_METHODS: dict[str, Handler] = {
    "to": moves.to,
    "cuda": moves.cuda,
    "cpu": moves.cpu,
    "type_as": moves.type_as,
    "register_hook": gradients.register_hook,
    "backward": _pass_through,
    "grad": _pass_through,
    **dict.fromkeys(("size", "dim", "numel", "stride", "is_floating_point", "is_contiguous"), _pass_through),
    **(tensors.METHODS if IS_LOGICAL else {}),
}
_PROPERTIES: dict[str, Handler] = {
    "grad": gradients.read_grad,
    "_grad": gradients.read_grad,
    **dict.fromkeys(("data", "T", "mT", "H", "mH", "real", "imag"), compute),
    **(tensors.PROPERTIES if IS_LOGICAL else {}),
}


def _route(func: Any) -> Handler:
    name = getattr(func, "__name__", "")
    module = getattr(func, "__module__", None) or "torch"
    if name == "__get__":
        return _PROPERTIES.get(getattr(func.__self__, "__name__", ""), _pass_through)
    if name == "_assert_tensor_metadata":  # an exported graph has the device that holds the tensor
        return _pass_through
    if name == "__set__" or module.startswith("torch.distributed"):
        return _pass_through
    if module.partition(".")[0] != "torch":
        return compute
    if name in _METHODS and not module.startswith("torch._ops"):
        return _METHODS[name]
    if name in moves.FACTORIES:
        return moves.create
    if name == "new" or name.startswith("new_"):
        return moves.create_like
    return compute_each if name.startswith(("_foreach_", "_fused_adam", "_fused_sgd")) else _compute_or_create


def _compute_or_create(func: Function, args: Args, kwargs: Kwargs) -> Any:
    if kwargs.get("device") is None:
        return compute(func, args, kwargs)
    return moves.create(func, args, kwargs)


class DeviceMode(TorchFunctionMode):
    def __init__(self) -> None:
        self._routes: dict[Any, Handler] = {}

    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        handler = self._routes.get(func)
        if handler is None:
            handler = self._routes[func] = _route(func)
        return handler(func, args, kwargs or {})


MODE = DeviceMode()


def install() -> None:
    """Modes are per thread, and DataParallel runs its replicas in threads."""
    torch._C._push_on_torch_function_stack(MODE)
    atexit.register(leave_modes)
    for name in ("export", "export_for_training"):
        if IS_LOGICAL and hasattr(torch.export, name):
            around(torch.export, name)(_export)

    @around(threading.Thread, "_bootstrap_inner")
    def run_thread(original: Function, thread: threading.Thread) -> None:
        torch._C._push_on_torch_function_stack(MODE)
        try:
            original(thread)
        finally:
            leave_modes()


def _export(original: Function, /, *args: Any, **options: Any) -> Any:
    """Tracing copies each tensor's device into a fake one, which would then need the real GPU."""
    modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    _enter_modes([mode for mode in modes if mode is not MODE])
    Unlabelled.has_traced = True
    try:
        return original(*args, **options | {"strict": False})  # strict tracing compiles
    finally:
        _enter_modes(modes)


def _enter_modes(modes: list[Any]) -> None:
    leave_modes()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def leave_modes() -> None:
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()
