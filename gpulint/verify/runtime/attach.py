"""Takes hold of torch, right after the program has imported it."""

import os
import sys
from typing import Any

import torch

from gpulint.verify.runtime.devices import visibility
from gpulint.verify.runtime.events import emit, give_up
from gpulint.verify.runtime.patching import Function, around, or_unsupported
from gpulint.verify.runtime.process import exits, seeds
from gpulint.verify.runtime.settings import settings

_OLDEST_TORCH = (2, 7)


def attach() -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
        give_up(f"verify needs torch 2.7 or newer, and the command imports {torch.__version__}")
    with or_unsupported("torch"):
        _install()


def _install() -> None:
    from gpulint.verify.runtime import mode
    from gpulint.verify.runtime.devices import gradients, machine, placement

    os.environ["TORCH_COMPILE_DISABLE"] = "1"  # compiled code would hide its operations from the mode
    around(torch, "compile")(_compile)
    if machine.IS_LOGICAL:
        _make_logical_gpus()
    else:
        machine.limit_real_gpus()
        around(torch.cuda, "_lazy_init")(_starting_driver)
        around(torch.cuda, "is_available")(_asking_driver)
    placement.track_resizing()
    gradients.install(mode.MODE)
    _observe()
    if (seed := seeds.own_seed()) is not None:
        torch.manual_seed(seed)
        torch.backends.cudnn.deterministic = True
    mode.install()
    announce()


def announce() -> None:
    from gpulint.verify.runtime.devices import machine

    emit("torch", backend=machine.BACKEND, version=str(torch.__version__))


def _observe() -> None:
    from gpulint.verify.runtime.observers import checkpoints, collectives, passes, replicas, usage, values, wrappers
    from gpulint.verify.runtime.training import (
        batches,
        copies,
        gathers,
        memory,
        models,
        optimizers,
        replication,
        samplers,
        schedules,
        shard_misuse,
        steps,
        traffic,
        updates,
    )

    for observer in (passes, checkpoints, collectives, replicas, wrappers, values):
        observer.install()
    for observer in (models, traffic, optimizers, replication, batches, updates, steps):
        observer.install()
    for observer in (samplers, schedules, copies, gathers, shard_misuse, memory):
        observer.install()
    if settings().on_capture:
        from gpulint.verify.runtime.training import capture

        capture.install()
    if settings().seed is not None:  # timing decides which kernels cuDNN's benchmark picks
        passes.before_model.append(lambda *_: setattr(torch.backends.cudnn, "benchmark", False))
    if settings().tape:
        from gpulint.verify.runtime.comparing import gradients, neutral, sources

        for part in (neutral, sources, gradients):
            part.install()
    exits.before_exit += [wrappers.conclude, steps.conclude, samplers.conclude, usage.report]


def _compile(original: Function, /, *args: Any, **options: Any) -> Any:
    """`fullgraph=True` refuses to run uncompiled."""
    return original(*args, **options | {"fullgraph": False})


def _make_logical_gpus() -> None:
    from gpulint.verify.runtime.devices import randomness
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


def _asking_driver(original: Function) -> Any:
    return original() if visibility.is_asked_through_nvml() else _starting_driver(original)
