"""Learning-rate schedules that end after a number of steps."""

from typing import NamedTuple


class Length(NamedTuple):
    """A parameter that counts steps."""

    position: int
    name: str


class Schedule(NamedTuple):
    lengths: tuple[Length, ...]
    """Any one of them gives the total."""
    warm_up: Length | None = None


LAMBDA_SCHEDULER = "torch.optim.lr_scheduler.LambdaLR"
"""What the factories of transformers and diffusers return."""

_WITH_WARM_UP = Schedule((Length(2, "num_training_steps"),), Length(1, "num_warmup_steps"))
_SHAPES = ("linear", "cosine", "cosine_with_hard_restarts", "polynomial_decay")
SCHEDULES = {
    "torch.optim.lr_scheduler.CosineAnnealingLR": Schedule((Length(1, "T_max"),)),
    "torch.optim.lr_scheduler.LinearLR": Schedule((Length(3, "total_iters"),)),
    "torch.optim.lr_scheduler.PolynomialLR": Schedule((Length(1, "total_iters"),)),
    "torch.optim.lr_scheduler.OneCycleLR": Schedule((Length(2, "total_steps"), Length(4, "steps_per_epoch"))),
    "transformers.get_scheduler": Schedule((Length(3, "num_training_steps"),), Length(2, "num_warmup_steps")),
    "diffusers.optimization.get_scheduler": Schedule((Length(4, "num_training_steps"),), Length(3, "num_warmup_steps")),
    **{
        f"{home}.get_{shape}_schedule_with_warmup": _WITH_WARM_UP
        for home in ("transformers", "diffusers.optimization")
        for shape in _SHAPES
    },
}
ENDLESS = ("constant", "constant_with_warmup", "inverse_sqrt", "reduce_lr_on_plateau", "piecewise_constant")
"""The names for which `get_scheduler` ignores the length."""
DECAYS = ("linear", "cosine", "cosine_with_restarts", "polynomial")
"""The names for which it needs the length."""
