"""Checks the models of some files with the weights and inputs that a program's first step gave them."""

import inspect
import json
import os
import sys
from typing import NoReturn

import torch
from torch.optim import optimizer as optimizers
from torch.utils._pytree import tree_map_only

from gpulint.verify.harness.inputs import Inputs
from gpulint.verify.harness.request import Request
from gpulint.verify.harness.trials import Model
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.observers import usage
from gpulint.verify.runtime.settings import settings
from gpulint.verify.runtime.sites import user_path
from gpulint.verify.runtime.training.capture import Capture


def check_capture(capture: Capture) -> NoReturn:
    requests = [Request(**each) for each in json.loads(settings().capture_request)]
    optimizers._global_optimizer_post_hooks.clear()
    torch.set_autocast_enabled("cuda", False)
    for kind, (call, is_outermost) in capture.firsts.items():
        code = getattr(inspect.unwrap(kind.forward), "__code__", None)  # type: ignore[attr-defined]
        path = code and user_path(code.co_filename)
        request = next(
            (e for e in requests if os.path.realpath(e.path) == path and e.name in (None, kind.__name__)), None
        )
        if request is not None:
            args, kwargs = tree_map_only(torch.Tensor, lambda each: each.detach().cpu(), (call.args, call.kwargs))
            emit("models", names=[kind.__name__])
            model = Model(f"{request.path}:{kind.__name__}", call.module, sys.modules["__main__"], request)
            with torch.enable_grad():
                model.check(Inputs(args, kwargs), is_whole=is_outermost, follows_device=True)
    emit("models", names=[])
    usage.report()
    sys.stdout.flush()
    os._exit(0)
