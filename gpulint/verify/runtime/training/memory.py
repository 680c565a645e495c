"""What fills each GPU, and `--gpu-memory`, at which a logical one runs out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from gpulint.sizes import in_units
from gpulint.verify.runtime.devices import placement, visibility
from gpulint.verify.runtime.devices.machine import HOST
from gpulint.verify.runtime.devices.mixing import Operand
from gpulint.verify.runtime.devices.operations import followers
from gpulint.verify.runtime.devices.placement import label_of, storage_of, tensors_in, unobserved
from gpulint.verify.runtime.events import ACCOUNT, emit, finding
from gpulint.verify.runtime.patching import Function, around
from gpulint.verify.runtime.settings import settings
from gpulint.verify.runtime.sites import user_site
from gpulint.verify.runtime.training import steps
from gpulint.verify.runtime.training.models import every_module
from gpulint.verify.runtime.training.optimizers import Ledger, ledgers

_BUCKETS = "_gpulint_buckets"


def _lasting_tensors() -> Iterator[tuple[str, Any]]:
    for module in every_module():
        own = vars(module)
        for tensor in (*own.get("_parameters", {}).values(), *own.get("_buffers", {}).values()):
            yield "weights", tensor
            yield "gradients", tensor.grad if isinstance(tensor, torch.nn.Parameter) else None
    for optimizer in filter(None, (each.optimizer() for each in ledgers())):
        yield from (("optimizer state", each) for each in tensors_in(getattr(optimizer, "state", {}).values()))


def contents() -> defaultdict[int, Counter[str]]:
    """For each GPU, the bytes that outlast a step, by kind."""
    found, seen = defaultdict[int, Counter[str]](Counter), set()
    with unobserved():
        for kind, tensor in _lasting_tensors():
            storage = None if tensor is None else storage_of(tensor)
            if storage is not None and id(storage) not in seen and (label := label_of(storage)):
                seen.add(id(storage))
                found[label.gpu][kind] += storage.nbytes()
    for buckets in filter(None, (vars(each).get(_BUCKETS) for each in every_module())):
        found[buckets.placement.gpu]["gradients"] += buckets.size
    return found


def _report_lasting(ledger: Ledger, weights: object) -> None:
    if ledger.steps <= 1:
        emit("lasting", cards={visibility.card_name(gpu): kinds for gpu, kinds in contents().items() if gpu != HOST})


def _run_out(gpu: int, wanted: int) -> None:
    held, kinds = placement.usage[gpu].live_bytes, contents()[gpu]
    kinds["activations and temporaries"] = max(0, held - sum(kinds.values()))
    listed = ", ".join(f"{in_units(size)} of {kind}" for kind, size in kinds.most_common() if size) or "nothing"
    limit = in_units(settings().gpu_memory or 0)
    message = f"cuda:{gpu} runs out of its {limit}: this needs {in_units(wanted)} more, and it holds {listed}"
    error = torch.OutOfMemoryError(f"CUDA out of memory. {message}")
    setattr(error, ACCOUNT, finding(None, message, "`gpulint plan` shows which strategy would fit.", user_site()))
    raise error


def _count_buckets(original: Function, wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
    """DDP keeps a second copy of the gradients, out of Python's sight."""
    original(wrapper, *args, **kwargs)
    with unobserved():
        weights = [each for each in wrapper.module.parameters() if each.requires_grad]
        home = placement.placement_of(weights[0]) if weights and not wrapper.gradient_as_bucket_view else None
        if home is not None and home.gpu != HOST:
            vars(wrapper)[_BUCKETS] = placement.Label(home, sum(each.nbytes for each in weights))


def _follow_backward(name: str, operands: list[Operand], result: object) -> None:
    """The backward pass makes its tensors out of the mode's sight, and so does dropout its mask."""
    if not torch.is_grad_enabled():  # asking a view that was written to here for its `grad_fn` raises
        return
    for tensor in tensors_in([result])[:1]:
        home = placement.placement_of(tensor)
        if tensor.grad_fn is not None and home is not None and home.gpu != HOST:
            is_masked = name == "dropout" and tensor is not operands[0][0]
            masks = [placement.Label(home, tensor.numel())] if is_masked else []
            tensor.grad_fn.register_hook(partial(_charge_gradients, home, masks))


def _charge_gradients(home: placement.Placement, masks: list[placement.Label], made: Any, given: Any) -> None:
    with unobserved():
        for gradient in tensors_in([given, made]):
            placement.charge(gradient, home)
    masks.clear()


def install() -> None:
    around(DistributedDataParallel, "__init__")(_count_buckets)
    if limit := settings().gpu_memory:
        placement.Capacity.size, placement.Capacity.on_overflow = limit, _run_out
        followers["memory"] = _follow_backward
    steps.after_step.append(_report_lasting)
