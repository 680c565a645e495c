"""Imports torch once, then runs a script in a fork for each request. `launching.template` is the other end."""

import gc
import importlib
import json
import os
import sys

from gpulint.verify.runtime import settings
from gpulint.verify.runtime.devices import visibility
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.process import lines, overlay, seeds


def serve() -> None:
    gc.disable()  # imports leave little to collect, and looking for it slows them
    importlib.import_module("torch._dynamo")  # every optimizer imports this, which takes as long as torch itself
    for name in settings.settings().preloaded:
        importlib.import_module(name)
    if visibility.has_started():  # the script could no longer choose its GPUs
        return
    gc.freeze()
    gc.enable()
    _reply(0)
    for request in sys.stdin.buffer:
        if not (pid := os.fork()):
            _become_run(*json.loads(request))
            overlay.run_script()
            return
        _reply(pid)
        _reply(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _reply(number: int) -> None:
    os.write(1, f"gpulint:{number}\n".encode())


def _become_run(folder: str, output: str) -> None:
    """Repeats those parts of `startup.start` that depend on the run."""
    from gpulint.verify.runtime import attach  # which imports torch

    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY), 1)
    os.dup2(1, 2)
    os.environ[settings.RUN_FOLDER] = folder
    settings.run_folder.cache_clear()
    settings.settings.cache_clear()
    emit("process")
    attach.announce()
    overlay.install()
    seeds.install()
    lines.watch()
