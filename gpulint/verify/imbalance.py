"""Says why one GPU is fuller than another."""

from collections.abc import Mapping

from gpulint.sizes import in_units
from gpulint.verify.results import Gpu

_UNEVEN, _SMALLEST_GAP = 1.25, 2**20
_TRANSIENT = "activations and temporaries"
_REASONS = {
    "optimizer state": "That state is where the weights live, which under DataParallel is the first GPU.",
    "weights": "It has more of the layers, or under DataParallel the only lasting copy of them.",
    "gradients": "Gradients end up where the weights live, which under DataParallel is the first GPU.",
    _TRANSIENT: "Its layers have the larger outputs, or it gathers all outputs for the loss, as in DataParallel.",
}


def explain(gpus: Mapping[str, Gpu]) -> str | None:
    busy = sorted((pair for pair in gpus.items() if pair[1].operations), key=lambda pair: pair[1].peak_bytes)
    if len(busy) < 2:
        return None
    (lean_card, lean), (full_card, full) = busy[0], busy[-1]
    gap = full.peak_bytes - lean.peak_bytes
    if full.peak_bytes < _UNEVEN * lean.peak_bytes or gap < _SMALLEST_GAP:
        return None
    more = {kind: size - lean.lasting.get(kind, 0) for kind, size in full.lasting.items()}
    more[_TRANSIENT] = gap - sum(more.values())
    kinds = sorted((kind for kind in more if more[kind] > gap / 20), key=lambda kind: -more[kind])
    listed = ", ".join(f"{in_units(more[kind])} more of {kind}" for kind in kinds)
    return (
        f"GPU {full_card} peaks at {in_units(full.peak_bytes)} and GPU {lean_card} at {in_units(lean.peak_bytes)}: "
        f"it keeps {listed}. {_REASONS[kinds[0]]} `gpulint plan` compares the strategies."
    )
