"""What to run from one file."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    path: str
    name: str | None = None
    """A class, or a function that returns a model. By default, every model class of the file."""
    init: str | None = None
    inputs: list[str] = field(default_factory=list)
    input_from: str | None = None
    must_train: bool = False
    """False lets a model that raises in training mode pass in eval mode alone."""
