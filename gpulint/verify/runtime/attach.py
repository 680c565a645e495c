"""Takes hold of torch, right after the program has imported it."""

import os
import sys
from typing import Any

import torch

from gpulint.verify.runtime import exits, visibility
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.patching import Function, around
from gpulint.verify.runtime.settings import settings

_OLDEST_TORCH = (2, 11)


def attach() -> None:
    try:
        if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
            raise RuntimeError(f"verify needs torch 2.11 or newer, and the command imports {torch.__version__}")
        from gpulint.verify.runtime import machine
    except RuntimeError as error:
        emit("unavailable", reason=str(error))
        os._exit(2)
    from gpulint.verify.runtime import gradients, mode, placement
    from gpulint.verify.runtime.observers import (
        checkpoints,
        collectives,
        replicas,
        samplers,
        steps,
        usage,
        values,
        wrappers,
    )

    os.environ["TORCH_COMPILE_DISABLE"] = "1"  # compiled code would hide its operations from the mode
    if machine.IS_LOGICAL:
        _make_logical_gpus()
    else:
        machine.limit_real_gpus()
        for name in ("is_available", "_lazy_init"):
            around(torch.cuda, name)(_starting_driver)
    placement.track_resizing()
    gradients.install(mode.MODE)
    for observer in (checkpoints, collectives, replicas, samplers, wrappers, steps, values):
        observer.install()
    if (seed := settings().seed) is not None:
        torch.manual_seed(seed + int(os.environ.get("RANK", "0")))
    mode.install()
    exits.before_exit += [wrappers.conclude, usage.report]
    emit("torch", backend=machine.BACKEND, version=str(torch.__version__))


def _make_logical_gpus() -> None:
    from gpulint.verify.runtime import randomness
    from gpulint.verify.runtime.logical import cuda_api, legacy_types, native_calls, serialization

    for part in (cuda_api, legacy_types, native_calls, randomness, serialization):
        part.install()
    if torch.distributed.is_available():
        from gpulint.verify.runtime.logical import process_groups, sharding

        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        process_groups.install()
        sharding.install()


def _starting_driver(original: Function) -> Any:
    visibility.start()
    return original()
