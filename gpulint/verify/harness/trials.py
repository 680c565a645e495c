"""Runs one model on the first GPU, on the second while the first is current, and under DataParallel."""

import copy
import inspect
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from gpulint.verify.harness import inputs
from gpulint.verify.harness.inputs import BadFlag, Inputs
from gpulint.verify.harness.request import Request
from gpulint.verify.runtime import scene
from gpulint.verify.runtime.devices.placement import tensors_in
from gpulint.verify.runtime.events import Finding, collected_failures, emit, finding
from gpulint.verify.runtime.failures import diagnosis
from gpulint.verify.runtime.failures.crashes import Crash, describe
from gpulint.verify.runtime.observers import values, wrappers
from gpulint.verify.runtime.process import lines
from gpulint.verify.runtime.sites import Site, user_path

_FIRST, _SECOND = "cuda:0", "cuda:1"
_TOLERANCE = 0.02
"""Of the largest output. GPUs choose kernels by batch size, and convolve in TensorFloat-32."""


@dataclass
class Attempt:
    value: Any
    crash: Crash | None
    failures: list[Finding]
    lacks_gpus: bool = False
    lines: list[Site] = field(default_factory=list)


def attempt(action: Callable[[], Any]) -> Attempt:
    lines.watch()
    with collected_failures() as failures:
        outcome = Attempt(None, None, failures)
        try:
            outcome.value = action()
        except BadFlag as error:
            emit("unavailable", reason=str(error))
            raise SystemExit(2) from None
        except (Exception, SystemExit) as error:
            outcome.crash, outcome.lacks_gpus = describe(error), diagnosis.is_missing_gpu(error)
            failures += filter(None, [outcome.crash["finding"]])
        wrappers.conclude()
    outcome.lines = lines.reached()
    return outcome


def report(model: str, setting: str, status: str, **details: Any) -> None:
    emit("check", model=model, setting=setting, status=status, **details)


def _seed(seed: int = 0) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


@dataclass
class _Outputs:
    evaluated: list[torch.Tensor]
    is_random: bool
    trained: list[torch.Tensor]


class Model:
    def __init__(self, name: str, builder: Any, module: ModuleType, request: Request) -> None:
        self.name, self._builder, self._module, self._request = name, builder, module, request
        self._arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
        self._inputs = Inputs(())
        self._given: Inputs | None = None
        self._follows_device = False
        self._trains = True
        self._site: Site | None = None

    def check(self, given: Inputs | None = None, is_whole: bool = True, follows_device: bool = False) -> None:
        """A part of a model may get arguments that are no batch, so DataParallel is not for it."""
        self._given, self._follows_device = given, follows_device
        if (model := self._prepare()) is None:
            return
        devices = list(dict.fromkeys(str(parameter.device) for parameter in model.parameters() if parameter.is_cuda))
        is_placed = len(devices) > 1 or any(isinstance(layer, nn.DataParallel) for layer in model.modules())
        home = devices[0] if is_placed and devices else _FIRST
        if (first := self._find_inputs(model, lambda: self._run(home, move=len(devices) < 2))) is None:
            return
        self._report("as placed" if is_placed else f"on {_FIRST}", first, None, self._remarks())
        if is_placed:
            return
        if torch.cuda.device_count() < 2:
            report(self.name, "on several GPUs", "not-run", reason="only one GPU is visible")
            return
        self._report(f"on {_SECOND}", attempt(lambda: self._run(_SECOND)), first)
        if is_whole:
            self._check_data_parallel(first)

    def _prepare(self) -> nn.Module | None:
        if self._request.init is not None:
            template = "(lambda *args, **kwargs: (args, kwargs))({})"
            _seed()
            given = attempt(lambda: inputs.evaluate("--init", self._request.init or "", self._module, template)).value
            if self._request.name or self._accepts(given):
                self._arguments = given
        built = attempt(self._build)
        if built.lacks_gpus:
            reason = f"it needs more than {torch.cuda.device_count()} GPUs. Pass `--gpus`"
        elif built.failures:
            report(self.name, "", "failed", findings=built.failures, lines=built.lines)
            return None
        elif built.crash and not self._accepts(self._arguments) and any(self._arguments):
            reason = f"`--init` does not fit `{self.name}{inspect.signature(self._builder)}`"
        elif built.crash and not self._accepts(self._arguments):
            reason = f'its constructor needs arguments. Pass `--init "{self._needed_arguments()}"`'
        elif built.crash:
            reason = f"building it raised {built.crash['summary']}. Pass `--init` with arguments that work"
        elif not isinstance(built.value, nn.Module):
            reason = f"it returned a {type(built.value).__name__}, not an `nn.Module`"
        else:
            code = getattr(inspect.unwrap(built.value.forward), "__code__", None)
            self._site = (path, code.co_firstlineno) if code and (path := user_path(code.co_filename)) else None
            return built.value
        report(self.name, "", "not-run", reason=reason, site=built.crash and built.crash["site"])
        return None

    def _accepts(self, arguments: tuple[tuple[Any, ...], dict[str, Any]]) -> bool:
        try:
            inspect.signature(self._builder).bind(*arguments[0], **arguments[1])
        except TypeError:
            return False
        return True

    def _needed_arguments(self) -> str:
        parameters = inspect.signature(self._builder).parameters.values()
        named = (parameter for parameter in parameters if parameter.kind.name not in ("VAR_POSITIONAL", "VAR_KEYWORD"))
        return ", ".join(f"{parameter.name}=..." for parameter in named if parameter.default is parameter.empty)

    def _build(self) -> Any:
        _seed()
        if isinstance(self._builder, nn.Module):
            return _copy_of(self._builder)
        args, kwargs = copy.deepcopy(self._arguments)
        return self._builder(*args, **kwargs)

    def _find_inputs(self, model: nn.Module, run: Callable[[], _Outputs]) -> Attempt | None:
        """The first run that its inputs do not spoil."""
        _seed()
        given = attempt(lambda: self._given or inputs.given(self._request, self._module))
        if given.crash:
            report(self.name, "", "not-run", reason=f"making its inputs raised {given.crash['summary']}")
            return None
        spoiled: list[tuple[Inputs, Crash]] = []
        options = [given.value] if given.value else list(inputs.candidates(model))
        # Some models take their targets as well while they train.
        modes = (True,) if self._request.must_train and model.training else (True, False)
        for self._trains in modes:
            for self._inputs in options:
                outcome = attempt(run)
                if outcome.failures or not outcome.crash:
                    return outcome
                spoiled.append((self._inputs, outcome.crash))
        advice = "Pass `--input SHAPE` for each argument, as in `--input 4x3x32x32`, or `--input-from FUNCTION`"
        if not spoiled:
            report(self.name, "", "not-run", reason=f"no layer tells the shape of its input. {advice}")
        else:
            tried, crash = spoiled[0]
            reason = f"with {f'`{tried.inferred}`' if tried.inferred else 'these inputs'} it raised {crash['summary']}"
            report(self.name, "", "not-run", reason=f"{reason.rstrip('.')}. {advice}", site=crash["site"])
        return None

    def _run(self, device: str, *, move: bool = True, split_on: int | None = None) -> _Outputs:
        model = self._build().to(device) if move else self._build()
        if self._follows_device and move:
            _follow_device(model, device)
        runner = model if split_on is None else nn.DataParallel(model, dim=split_on)

        def forward(seed: int) -> list[torch.Tensor]:
            given = (self._inputs.args, self._inputs.kwargs)
            args, kwargs = tree_map_only(torch.Tensor, lambda each: _cut_off(each).to(device, copy=True), given)
            _seed(seed)
            return tensors_in([runner(*args, **kwargs)])

        model.eval()
        with torch.no_grad():
            evaluated = [output.clone() for output in forward(0)]
            is_random = _difference(evaluated, forward(1), tolerance=1e-5) is not None
        model.train()
        trained = forward(0) if self._trains else []
        for position, output in enumerate(losses := [output for output in trained if output.requires_grad], 1):
            torch.autograd.backward(output.abs().mean(), retain_graph=position < len(losses))
        return _Outputs(evaluated, is_random, trained)

    def _check_data_parallel(self, first: Attempt) -> None:
        vars(scene.history).update(vars(scene.History()))
        outcome, remark = attempt(lambda: self._run(_FIRST, split_on=0)), ""
        # An inferred input says nothing about which of its dimensions is the batch.
        if self._inputs.inferred and first.value and not outcome.failures and self._flaw(outcome, first):
            time_major = attempt(lambda: self._run(_FIRST, split_on=1))
            if not time_major.failures and not self._flaw(time_major, first):
                outcome, remark = time_major, "only with `dim=1`: the batch is its input's second dimension"
        if any(tensor.size(0) == 1 for tensor in tensors_in([self._inputs.args, self._inputs.kwargs]) if tensor.dim()):
            reason = "a batch of one makes no second replica. Pass a larger `--input`"
            report(self.name, "under DataParallel", "not-run", reason=reason)
        else:
            self._report("under DataParallel", outcome, first, remark)

    def _flaw(self, outcome: Attempt, first: Attempt | None) -> Finding | None:
        """What goes wrong here and not on the first GPU."""
        if first is None or first.value is None:
            return None
        if crash := outcome.crash:
            help = f"The same model and inputs run on {_FIRST}."
            return crash["suspect"] or finding(None, crash["summary"], help, crash["site"])
        if first.value.is_random or (difference := _difference(first.value.evaluated, outcome.value.evaluated)) is None:
            return None
        help = "Look for what mixes the samples of a batch, or takes another dimension for the batch."
        message = f"the output differs from that on {_FIRST} by up to {difference:.3g}"
        return finding("GPU204", message, help, self._site)

    def _report(self, setting: str, outcome: Attempt, first: Attempt | None, remark: str = "") -> None:
        failures = outcome.failures or list(filter(None, [self._flaw(outcome, first)]))
        computed = values.fingerprints([outcome.value.evaluated, outcome.value.trained]) if outcome.value else []
        if outcome.lacks_gpus:
            report(self.name, setting, "not-run", reason="it needs more GPUs. Pass `--gpus`")
        elif failures:
            report(self.name, setting, "failed", findings=failures, values=computed, lines=outcome.lines)
        elif outcome.crash:
            report(self.name, setting, "not-run", reason=outcome.crash["summary"], site=outcome.crash["site"])
        else:
            remarks = [remark, _comparison_remark(outcome.value, first.value if first else None)]
            remark = "; ".join(filter(None, remarks))
            report(self.name, setting, "passed", reason=remark, values=computed, lines=outcome.lines)

    def _remarks(self) -> str:
        remarks = [self._inputs.inferred and f"inferred `{self._inputs.inferred}`"]
        remarks.append("" if self._trains else "in eval mode only, without backward: training needs other inputs")
        return "; ".join(filter(None, remarks))


def _cut_off(tensor: torch.Tensor) -> torch.Tensor:
    """Several backward passes cannot share the graph that computed it."""
    return tensor.detach().requires_grad_(tensor.requires_grad)


def _copy_of(model: nn.Module) -> nn.Module:
    """`deepcopy` refuses computed tensors, as `weight_norm` or a forward pass may leave on a layer."""
    held = tensors_in(map(vars, model.modules()))
    return copy.deepcopy(model, {id(each): each.detach().clone() for each in held if not each.is_leaf})


def _follow_device(model: nn.Module, device: str) -> None:
    """A program that used this GPU would have handed it to the constructors."""
    for layer in model.modules() if device != _FIRST else ():
        takes_device = any("device" in name for name in inspect.signature(type(layer).__init__).parameters)
        for name, value in list(vars(layer).items()):
            if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
                setattr(layer, name, type(value)(device))
            elif takes_device and isinstance(value, torch.Tensor) and value.is_cuda:
                setattr(layer, name, value.to(device))


def _comparison_remark(outputs: _Outputs, reference: _Outputs | None) -> str:
    if reference is None:
        return ""
    if reference.is_random:
        return "outputs are random, so not compared"
    if [tensor.shape for tensor in outputs.evaluated] != [tensor.shape for tensor in reference.evaluated]:
        return "some outputs come back in another shape, so not compared"
    return ""


def _difference(
    expected: list[torch.Tensor], actual: list[torch.Tensor], tolerance: float = _TOLERANCE
) -> float | None:
    """The largest difference between floating-point outputs of one shape, if it is beyond rounding."""
    for one, other in zip(expected, actual, strict=False):
        if one.shape == other.shape and one.is_floating_point() and one.numel() and not one.is_sparse:
            one, other = (tensor.detach().cpu().double().nan_to_num(0, 0, 0) for tensor in (one, other))
            if (gap := float((one - other).abs().max())) > tolerance * float(one.abs().max()) + 1e-6:
                return gap
    return None
