"""The two ways into planning, in the user's Python: a model that is named, and one that a program trains."""

import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from torch import nn
from torch.optim import optimizer as optimizers

from gpulint.plan.measuring.as_cuda import Building
from gpulint.plan.measuring.networks import Networks
from gpulint.plan.measuring.workload import Optimizers, Workload, lightning_package, optimizer_of, without_memory
from gpulint.plan.planner import plan
from gpulint.plan.request import CannotPlan, Request
from gpulint.verify.harness import files, inputs
from gpulint.verify.harness.importing import import_file
from gpulint.verify.harness.request import Request as ModelRequest
from gpulint.verify.runtime import mode
from gpulint.verify.runtime.events import emit, give_up
from gpulint.verify.runtime.observers import passes
from gpulint.verify.runtime.settings import settings
from gpulint.verify.runtime.sites import site_of
from gpulint.verify.runtime.training.capture import Capture

_ARGUMENTS = "(lambda *args, **kwargs: (args, kwargs))({})"


def _attempt(action: Callable[[], Any], doing: str, advice: str) -> Any:
    try:
        return action()
    except (CannotPlan, inputs.BadFlag) as error:
        give_up(f"{error}.".replace("..", "."))
    except (Exception, SystemExit) as error:
        sites = filter(None, (site_of(*each) for each in traceback.walk_tb(error.__traceback__)))
        where = "".join(f" at {os.path.relpath(path)}:{line}" for path, line in list(sites)[-1:])
        cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")
        give_up(f"{doing} raised {cause}{where}. {advice}")


def _leave_logical_gpus() -> None:
    """Verify's stand-ins for `torch.cuda` stay, so that the model takes the paths that it would on a GPU."""
    mode.leave_modes()
    passes.stop_watching()
    optimizers._global_optimizer_pre_hooks.clear()
    optimizers._global_optimizer_post_hooks.clear()


def _answer(workload: Workload, request: Request, advice: str) -> NoReturn:
    emit("plan", answer=_attempt(lambda: plan(workload, request), "a step without memory", advice))
    sys.stdout.flush()
    os._exit(0)


def _named_optimizer(name: str) -> tuple[Optimizers, str]:
    classes = {key: each for key, each in vars(torch.optim).items() if isinstance(each, type)}
    kinds = {key.lower(): each for key, each in classes.items() if key not in ("Optimizer", "LBFGS", "SparseAdam")}
    is_momentum = name.lower() == "sgd-momentum"
    if (kind := kinds.get("sgd" if is_momentum else name.lower())) is None:
        give_up(
            f"--optimizer takes {', '.join(each.__name__ for each in kinds.values())} or SGD-momentum, not `{name}`."
        )
    options = {"momentum": 0.9} if is_momentum else {}
    shown = "SGD-momentum" if is_momentum else kind.__name__
    return lambda model: [optimizer_of(kind, model.parameters(), **options)], shown


def _step_as_forward(model: Any) -> None:
    """For a Lightning module, whose step may call its real `forward`."""
    own = type(model)

    def forward(self: Any, *batch: Any, **named: Any) -> Any:
        if vars(self).get("_gpulint_is_stepping"):
            return own.forward(self, *batch, **named)
        extra = [0] * (len(inspect.signature(self.training_step).parameters) > 1)
        with patch.dict(vars(self), _gpulint_is_stepping=True):
            return self.training_step(named or (batch[0] if len(batch) == 1 else batch), *extra)

    quiet = dict.fromkeys(("log", "log_dict", "print"), lambda *args, **kwargs: None)
    model.__class__ = type(own.__name__, (own,), {"forward": forward, **quiet})


def _build(request: Request) -> tuple[nn.Module, inputs.Inputs]:
    with Building(), patch("torch.load", _load_without_memory(torch.load)):
        module = _attempt(lambda: import_file(request.path), "importing it", "Or plan from the command that trains it.")
        builder = files.named(module, request.name, list(files.model_classes(module)))
        args, kwargs = _attempt(lambda: inputs.evaluate("--init", request.init or "", module, _ARGUMENTS), "", "")
        advice = 'Pass `--init` with the constructor\'s arguments, as in `--init "64, depth=2"`.'
        model = (
            builder
            if isinstance(builder, nn.Module)
            else _attempt(lambda: builder(*args, **kwargs), "building it", advice)
        )
        if not isinstance(model, nn.Module):
            give_up(f"`{request.name}` returned a {type(model).__name__}, not an `nn.Module`.")
        wanted = ModelRequest(request.path, inputs=request.inputs, input_from=request.input_from)
        given = _attempt(lambda: inputs.given(wanted, module), "making the inputs", "Check `--input-from`.")
    if given is None and getattr(model, "example_input_array", None) is None:
        give_up("the memory depends on the batch. Pass `--input`, as in `--input 16x3x224x224`, or `--input-from`.")
    return model, given or next(inputs.candidates(model))


def _load_without_memory(load: Any) -> Any:
    return lambda file, map_location=None, *args, **kwargs: load(file, "meta", *args, **kwargs)


def plan_model(request: Request) -> NoReturn:
    _leave_logical_gpus()
    make_optimizers, optimizer_name = _named_optimizer(request.optimizer or "AdamW")
    model, given = _build(request)
    model = _attempt(lambda: without_memory(_unwrapped(model)).train(), "copying the model", "")
    if lightning_package(model) and type(model).forward.__qualname__.startswith("LightningModule"):
        _step_as_forward(model)
    workload = Workload(
        request.name, model, given.args, given.kwargs, make_optimizers, optimizer_name, request.precision or "fp32"
    )
    _answer(workload, request, "Check `--input`: it takes one shape for each argument, and `:long` for indices.")


def _unwrapped(model: Any) -> Any:
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or "_orig_mod" in model._modules:
        model = next(iter(model._modules.values()))
    return model


def _like_the_programs(capture: Capture, model: nn.Module) -> tuple[Optimizers, str]:
    names = {id(each): name for name, each in model.named_parameters()}
    groups = [(type(each), group) for each in capture.optimizers for group in each.param_groups]
    chosen = [
        (kind, group, [names[id(each)] for each in group["params"] if id(each) in names]) for kind, group in groups
    ]

    def make(copy: nn.Module) -> list[torch.optim.Optimizer]:
        held = dict(copy.named_parameters())
        added = [each for name, each in held.items() if name not in names.values()]  # by a layer's stand-in
        found: list[torch.optim.Optimizer] = []
        for kind, group, own in chosen:
            weights = [*(held[name] for name in own if name in held), *(added if not found else ())]
            options = {key: value for key, value in group.items() if key != "params"}
            found += [optimizer_of(kind, weights, **options)] if weights else []
        return found

    return make, " and ".join(dict.fromkeys(kind.__name__ for kind, _, own in chosen if own))


def plan_capture(capture: Capture) -> NoReturn:
    _leave_logical_gpus()
    request, first, notes = Request(**json.loads(settings().capture_request)), capture.calls[0], []
    torch.set_grad_enabled(True)
    model, args, kwargs = _unwrapped(first.module), first.args, first.kwargs
    if len(capture.calls) > 1:
        model = Networks([(_unwrapped(each.module), each.has_gradients) for each in capture.calls])
        args, kwargs = tuple((each.args, each.kwargs) for each in capture.calls), {"zero": torch.zeros(())}
        names = ", ".join(type(each).__name__ for each in model)
        notes.append(f"The step makes several calls. The code's `model` is an `nn.ModuleList` of your {names}.")
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        notes.append(
            "The program ran as one rank, whose batch is taken as the global one. If every rank takes that many "
            "samples, multiply it by their number and compare with `max batch`."
        )
    if request.optimizer or not capture.optimizers:
        make, optimizer_name = _named_optimizer(request.optimizer or "SGD")
    else:
        make, optimizer_name = _like_the_programs(capture, model)
    if not request.optimizer and not capture.optimizers:
        notes.append("The program had no optimizer at its first backward pass. Pass `--optimizer` if it is not SGD.")
    model = _attempt(lambda: without_memory(model), "copying the model", "Name the model and its `--input` instead.")
    if first.is_training_step:
        _step_as_forward(model)
    halves = {torch.bfloat16: "bf16", torch.float16: "fp16"}
    is_half = all(each.dtype == torch.bfloat16 for each in model.parameters())
    precision = request.precision or halves.get(first.autocast) or ("bf16-true" if is_half else "fp32")  # type: ignore[arg-type]
    name = " and ".join(dict.fromkeys(type(_unwrapped(each.module)).__name__ for each in capture.calls))
    workload = Workload(name, model, args, kwargs, make, optimizer_name, precision, notes=notes)
    _answer(workload, request, "Name the model and its `--input` instead.")


if __name__ == "__main__":
    named = Request(**json.loads(sys.argv[1]))
    sys.argv = [named.path]  # the file may parse its arguments when it is imported
    plan_model(named)
