"""Estimates every strategy for a workload, recommends one, and says what would help if none fits."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from gpulint.plan.estimating import copies
from gpulint.plan.estimating.layers import Layers
from gpulint.plan.estimating.splitting import Split, best_split
from gpulint.plan.estimating.strategies import Card, Strategy
from gpulint.plan.estimating.timeline import KINDS, WEIGHTS
from gpulint.plan.measuring.networks import Networks
from gpulint.plan.measuring.rehearsal import rehearse
from gpulint.plan.measuring.workload import Workload, caching_configs, without_memory
from gpulint.plan.recipes import splits, wrappers
from gpulint.plan.recipes.lightning import Trainers
from gpulint.plan.recipes.replacing import Replacement, next_replacements
from gpulint.plan.request import CannotPlan, Request
from gpulint.sizes import in_units

_LARGEST_LAYERS, _MOST_GPUS, _MOST_REWORKS = 5, 1024, 3
_REASONS = {
    "single": "It fits on one GPU. For speed, `gpulint migrate` converts a program to DDP.",
    "ddp": "The model fits on each GPU, but the activations of the whole batch do not. DDP divides the batch.",
    "dataparallel": "Dividing the batch is enough, though DDP's second copy of the gradients would not fit.",
    "fsdp": "No GPU has room for all of the weights, gradients and optimizer state. FSDP divides them.",
    "split": "Dividing the batch and the weights does not help enough, so each GPU gets some of the layers. "
    "They take turns, which gains memory and no speed.",
}


def _layers_of(workload: Workload, is_exact: bool = True) -> Layers:
    """`is_exact` costs a second trace, for the sizes at other batches."""
    batch = workload.batch
    timeline, larger = workload.trace(batch), None
    if is_exact:
        with suppress(Exception):  # the model may be built for one batch size
            larger = workload.trace(2 * batch)
    timeline.scale_with(larger)
    return Layers(timeline, batch)


class Planner:
    def __init__(self, workload: Workload, request: Request) -> None:
        self._request, self._card, self._batch = request, Card(request.gpu_memory), workload.batch
        self._workload, self._layers = workload, _layers_of(workload)
        self._sharding = copies.Sharding(self._layers, isinstance(workload.model, Networks))

    def _strategy(self, name: str, estimate: Any, batch_step: int = 1) -> Strategy:
        return Strategy(name, self._card, self._batch, estimate, batch_step)

    def _fsdp(self, gpus: int) -> Strategy:
        return self._strategy("fsdp", partial(self._sharding.peaks, gpus=gpus), gpus)

    @cached_property
    def _copying(self) -> list[Strategy]:
        timeline, gpus = self._layers.timeline, self._request.gpus
        found = [
            self._strategy("single", partial(copies.single, timeline)),
            self._strategy("dataparallel", partial(copies.data_parallel, timeline, gpus=gpus)),
            self._strategy("ddp", partial(copies.ddp, timeline, gpus=gpus), gpus),
            self._fsdp(gpus),
        ]
        return found if gpus > 1 else found[:1]

    def _split_of(self, layers: Layers) -> tuple[Strategy, Split | None]:
        split = best_split(layers, self._batch, self._request.gpus)
        return self._strategy("split", partial(split.peaks, layers) if split else self._copying[0].estimate), split

    @cached_property
    def _splitting(self) -> tuple[Strategy, Split | None, Layers, list[Replacement]]:
        """Large layers are taken apart one by one, for as long as the split does not fit."""
        layers, workload, made = self._layers, self._workload, list[Replacement]()
        best = (*self._split_of(layers), layers, made)
        for _ in range(_MOST_REWORKS):
            replacements = [] if best[0].fits else next_replacements(workload.model, layers, self._request.gpus)
            if not replacements:
                break
            model = without_memory(workload.model)
            for each in replacements:
                model = each.apply(model)
            workload, made = replace(workload, model=model), [*made, *replacements]
            try:
                layers = _layers_of(workload)
            except Exception as error:
                name, cause = replacements[0].path or workload.name, f"{type(error).__name__}: {error}".splitlines()[0]
                workload.notes.append(f"`{name}` was not taken apart, since the model uses more of it ({cause}).")
                break
            best = min(best, (*self._split_of(layers), layers, made), key=lambda each: each[0].fullest)
        return best

    @cached_property
    def _strategies(self) -> list[Strategy]:
        return [*self._copying, self._splitting[0]] if self._request.gpus > 1 else self._copying

    def _simplest(self, strategies: list[Strategy]) -> Strategy | None:
        """With fewer samples than GPUs, only a split keeps the batch as it is."""
        order = ["single", "ddp", "dataparallel", "fsdp", "split"]
        order = ["single", "split", "fsdp"] if self._batch < self._request.gpus else order
        can_scatter = not self._workload.lightning and not self._workload.axis
        offered = [each for each in order if each != "dataparallel" or can_scatter]
        return next((each for name in offered for each in strategies if each.name == name and each.fits), None)

    def answer(self) -> dict[str, Any]:
        workload, layers, chosen = self._workload, self._layers, self._simplest(self._strategies)
        notes = list(workload.notes)
        if workload.axis:
            notes.append("The model takes time along the first axis, so the batch is the second.")
        if layers.timeline.has_guessed:
            notes.append("The model reads values that only a real run has. The plan took masks to keep everything.")
        if layers.timeline.has_sparse_gradients:
            notes.append("Sparse gradients are counted as dense ones, so the real peaks are lower.")
        if chosen and chosen.batch_step > 1 and self._batch % chosen.batch_step:
            whole = self._part * chosen.batch_step
            notes.append(
                f"{chosen.batch_step} ranks cannot share a batch of {self._batch}, so it is planned as {whole}."
            )
        return {
            "recommended": chosen and chosen.name,
            "reason": self._reason(chosen) if chosen else None,
            "model": workload.name,
            "parameters": sum(each.numel() for each in workload.model.parameters()),
            "batch": self._batch,
            "optimizer": workload.optimizer_name,
            "precision": workload.precision,
            "checkpointing": bool(workload.checkpointed),
            "gpus": self._request.gpus,
            "gpu_memory": self._card.memory,
            "usable_bytes": self._card.usable,
            "strategies": [self._described(each) for each in self._strategies],
            "largest_layers": [
                {"name": each, "class": layers.timeline.classes[each], **{k: layers.costs[each][k] for k in KINDS}}
                for each in layers.leaves()[:_LARGEST_LAYERS]
            ],
            "code": chosen and self._code(chosen.name),
            "would_fit": [] if chosen else list(self._remedies()),
            "notes": notes,
        }

    def _described(self, strategy: Strategy) -> dict[str, Any]:
        peaks = strategy.peaks_at(self._batch)
        return {
            "name": strategy.name,
            "peak_bytes": [sum(each.values()) for each in peaks],
            "fits": strategy.fits,
            "max_batch": strategy.max_batch,
            "peaks": peaks,
            "code": self._code(strategy.name),
        }

    @property
    def _part(self) -> int:
        return math.ceil(self._batch / self._request.gpus)

    def _reason(self, chosen: Strategy) -> str:
        reworked = [
            f" `{each.path or self._workload.name}` is too large for that, so it is "
            + ("sliced." if each.parts else "cut between its own layers.")
            for each in (self._splitting[3] if chosen.name == "split" else ())
        ]
        return _REASONS[chosen.name] + "".join(reworked)

    def _code(self, name: str) -> str | None:
        workload = self._workload
        text = self._trainer_code(name) if workload.lightning else self._plain_code(name)
        saving = wrappers.checkpointing(workload.checkpointed, bool(caching_configs(workload.model)))
        return "\n\n".join(filter(None, [text, saving])) or None

    def _plain_code(self, name: str) -> str:
        gpus, timeline, units = self._request.gpus, self._layers.timeline, self._sharding.units
        is_list = isinstance(self._workload.model, Networks)
        if name == "split":
            _, split, layers, replacements = self._splitting
            return splits.split(split, layers, replacements) if split else ""
        if name == "fsdp":
            rewritten = [each for each in units if each in timeline.rewritten_views]
            has_scalars = any(not each.dim() for each in self._workload.model.parameters())
            return wrappers.fsdp(units, gpus, self._part, rewritten, has_scalars, is_list)
        if name == "ddp":
            return wrappers.ddp(gpus, self._part, timeline.has_unused_weights, is_list)
        return wrappers.data_parallel(gpus, self._workload.axis, is_list) if name == "dataparallel" else ""

    def _trainer_code(self, name: str) -> str:
        gpus, trainers = self._request.gpus, Trainers(self._workload.lightning, self._workload.precision)
        if name == "split":
            placing = self._plain_code(name)
            return placing and f"{placing}\n\n{trainers.split(self._batch)}"
        if name == "fsdp":
            return trainers.fsdp(self._sharding.units, gpus, self._part)
        if name == "ddp":
            return trainers.ddp(gpus, self._part, self._layers.timeline.has_unused_weights)
        return trainers.single(self._batch) if name == "single" else ""

    def _remedies(self) -> Iterator[str]:
        workload, gpus = self._workload, self._request.gpus
        roomiest = max(self._strategies, key=lambda each: each.max_batch)
        if roomiest.max_batch:
            steps = math.ceil(self._batch / roomiest.max_batch)
            yield f"{roomiest.name} with a batch of {roomiest.max_batch}, and gradients accumulated over {steps} steps"
        yield from self._cheaper_steps()
        more = range(gpus + 1, _MOST_GPUS)
        enough = bisect_left(more, True, key=lambda count: self._fsdp(count).fits)
        if enough < len(more):
            count = more[enough]
            yield f"fsdp on {count} GPUs" + f", with a batch of {count}, one sample for each" * (count > self._batch)
        leanest = min(self._strategies, key=lambda each: each.fullest)
        sizes = range(leanest.fullest, 2 * leanest.fullest, max(1, leanest.fullest // 100))
        yield f"{leanest.name} on GPUs of {in_units(next(e for e in sizes if Card(e).usable >= leanest.fullest))}"
        if workload.optimizer_name != "SGD" and self._layers.costs[""][WEIGHTS] * 4 > self._layers.cost("") / 2:
            yield "perhaps an optimizer with less state: try `--optimizer SGD` or `--optimizer Adafactor`"

    def _cheaper_steps(self) -> Iterator[str]:
        """Each costs two traces, so they are tried only where activations are what overflows."""
        workload, cheaper = self._workload, dict[str, dict[str, Any]]()
        if workload.precision == "fp32":
            cheaper["--precision bf16"] = {"precision": "bf16"}
        if not workload.checkpointed and (blocks := self._layers.blocks()):
            cheaper["--checkpointing"] = {"checkpointed": blocks}
        if not cheaper or min(each.fullest_at(1) for each in self._strategies) > self._card.usable:
            return
        for flags in dict.fromkeys([*((each,) for each in cheaper), tuple(cheaper)]):
            changes = {key: value for flag in flags for key, value in cheaper[flag].items()}
            with suppress(Exception):  # not every model takes to them
                trial = Planner(replace(workload, **changes), self._request)
                if found := trial._simplest(trial._copying):
                    yield f"{found.name} with `{' '.join(flags)}`"
                    return


def plan(workload: Workload, request: Request) -> dict[str, Any]:
    if not workload.batch:
        raise CannotPlan("the batch has no samples. Check the first size of `--input`")
    if not any(each.requires_grad for each in workload.model.parameters()):
        raise CannotPlan("the model has no weights to train. Name one that has")
    rehearse(workload)
    if request.checkpointing:
        workload.checkpointed = _layers_of(workload, is_exact=False).blocks()
    return Planner(workload, request).answer()
