"""Backward passes, steps, seeds, and what becomes of the results."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.objects import Instance, Invocation, Wrap
from gpulint.analysis.domain.traits import Marks, Trait
from gpulint.analysis.domain.values import Value
from gpulint.syntax.sites import Site


class Backward(Event):
    loss: Value
    has_gradient: bool

    def calls_of(self, wrap: Wrap) -> set[Site]:
        """Those calls of a wrapper that the loss was computed from."""
        return {mark.site for mark in self.loss.marked(Trait.FORWARDED) if mark.about is wrap}


class GradientsSpent(Event):
    """An optimizer steps, or clears the gradients."""

    steps: bool


class NumberTaken(Event):
    """`item()` or `float()`."""

    value: Value


class OptimizerMade(Event):
    optimizer: Instance


class Stepped(Event):
    """`step()` of an optimizer, a scheduler or a gradient scaler."""

    receiver: Value
    call: Invocation


class Seeded(Event):
    """PyTorch's random stream is seeded."""

    seed: Value


class Shown(Event):
    """Something that differs between ranks is printed or logged."""

    marks: Marks
    by_framework: bool = False
    """A framework lets only the main process through."""


class Compared(Event):
    """Something that differs between ranks is found greater or less than another value."""

    marks: Marks
