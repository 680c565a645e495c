"""Sketches the weights and gradients around each optimizer step, for the supervisor to compare across ranks."""

import math
import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from gpulint.verify.runtime.devices import visibility
from gpulint.verify.runtime.devices.machine import HOST
from gpulint.verify.runtime.devices.placement import placement_of
from gpulint.verify.runtime.devices.sketches import Sketch, local_part, sketch
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.observers import collectives
from gpulint.verify.runtime.observers.collectives import job
from gpulint.verify.runtime.scene import history
from gpulint.verify.runtime.sites import Site, user_site
from gpulint.verify.runtime.training import batches
from gpulint.verify.runtime.training.optimizers import Ledger, look_for_stale_parameters, shapes_of
from gpulint.verify.runtime.training.replication import Layout, Replication
from gpulint.verify.runtime.training.traffic import traffic


@dataclass
class _Series:
    layout: Layout
    shapes: str
    twin: int
    """Tells apart the optimizers of models with the same shapes."""
    at_risk: list[torch.Tensor] | None = None
    """Parameters that may have drifted. The program may yet average them after its last step."""


_series: dict[int, _Series] = {}
_twins: Counter[str] = Counter()


class Update:
    """Made when the gradients are ready, and finished after the step. Both happen while `looking`."""

    def __init__(self, ledger: Ledger, parameters: list[torch.Tensor], engine_ranks: list[int] | None = None) -> None:
        self._ledger, self._parameters = ledger, parameters
        self._is_needed = job.size > 1 or not ledger.is_settled
        if not self._is_needed:
            return
        if not ledger.steps:
            look_for_stale_parameters(ledger, parameters)
        groups = getattr(ledger.optimizer(), "param_groups", ())
        self._rates = [float(group["lr"]) for group in groups if group.get("lr") is not None]
        self._before = list(map(sketch, parameters))
        self._gradients = [_rounded(sketch(each.grad if each.is_leaf else None)) for each in parameters]
        if not ledger.steps and not history.has_joined_job:
            _report_training_alone(self._rates, ledger.site)
        self._report = self._describe(engine_ranks) if job.size > 1 else None

    def _describe(self, engine_ranks: list[int] | None) -> dict[str, Any]:
        ledger, parameters = self._ledger, self._parameters
        series = _series.get(ledger.number)
        is_new = series is None or series.layout.ids != list(map(id, parameters))
        if series is None or is_new:
            shapes = shapes_of(parameters)
            _twins[shapes] += 1
            series = _series[ledger.number] = _Series(
                Layout(parameters, ledger.site, engine_ranks), shapes, _twins[shapes]
            )
        kinds, kind_of = _numbered(series.layout.replications(parameters))
        series.at_risk = parameters if any(kind["cause"] or kind["basis"] == "local" for kind in kinds) else None
        placements = {
            each.gpu: each for each in map(placement_of, map(local_part, parameters)) if each and each.gpu != HOST
        }
        return {
            "shapes": series.shapes,
            "twin": series.twin,
            "names": series.layout.names if is_new else None,
            "kinds": kinds,
            "kind_of": kind_of,
            "cards": sorted(visibility.card_name(gpu) for gpu in placements),
            "placed_at": next((each.site for each in placements.values()), None),
            "batch": batches.take(),
            "activations": sorted(traffic.activations),
            "scheduled_at": ledger.scheduled_at,
            "loaded_at": history.loaded_at,
        }

    def finish(self) -> bool:
        """Whether a weight is known to have changed."""
        ledger = self._ledger
        ledger.steps, ledger.stepped_at, ledger.is_pending = ledger.steps + 1, user_site(), False
        if not self._is_needed:
            return True
        after = list(map(sketch, self._parameters))
        ledger.has_stepped_on_gradients |= any(each and each[1] for each in self._gradients)
        ledger.has_rate |= any(self._rates) or not self._rates
        ledger.has_overflowed |= any(
            _is_finite(old) and not _is_finite(new) for old, new in zip(self._before, after, strict=True)
        )
        has_changed = after != self._before
        ledger.is_settled |= has_changed or not any(after)
        if self._report:
            sketches = {"before": self._before, "gradients": self._gradients, "after": after}
            details = {"number": ledger.steps, "site": ledger.stepped_at, "rates": self._rates}
            emit("update", job=job.name, rank=job.rank, **self._report, **sketches, **details)
            history.loaded_at = None
        return has_changed


def _numbered(replications: list[Replication]) -> tuple[list[Replication], list[int]]:
    """The distinct ones, and the position of each among those."""
    kinds: list[Replication] = []
    positions = []
    for each in replications:
        try:
            positions.append(kinds.index(each))
        except ValueError:
            positions.append(len(kinds))
            kinds.append(each)
    return kinds, positions


def _report_training_alone(rates: list[float], site: Site | None) -> None:
    rank, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    uses_rpc = getattr(torch.distributed.rpc, "_is_current_rpc_agent_set", bool)()
    if rank.isdecimal() and size.isdecimal() and int(size) > 1 and not uses_rpc:
        emit("alone", rank=int(rank), rates=rates, site=site)


def _is_finite(weight: Sketch | None) -> bool:
    return weight is None or math.isfinite(weight[0])


def _rounded(gradient: Sketch | None) -> Sketch | None:
    return gradient and (float(f"{gradient[0]:.7g}"), gradient[1])


def report_final_weights() -> None:
    for series in _series.values():
        if series.at_risk:
            weights = list(map(sketch, series.at_risk))
            emit("weights", job=job.name, rank=job.rank, shapes=series.shapes, twin=series.twin, weights=weights)
    _forget()


def _forget() -> None:
    _series.clear()
    _twins.clear()


def install() -> None:
    collectives.on_joining.append(_forget)
