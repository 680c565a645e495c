"""What to plan for."""

from dataclasses import dataclass, field

PRECISIONS = ("fp32", "bf16", "fp16", "bf16-true")
"""`bf16` and `fp16` are autocast over float32 weights."""


@dataclass(frozen=True)
class Request:
    gpus: int
    gpu_memory: int
    optimizer: str | None = None
    """None leaves it to the program, or else means AdamW. Likewise for the precision, and fp32."""
    precision: str | None = None
    checkpointing: bool = False
    path: str = ""
    name: str = ""
    init: str | None = None
    inputs: list[str] = field(default_factory=list)
    input_from: str | None = None


class CannotPlan(Exception):
    """With the cause, and the flag that would help."""
