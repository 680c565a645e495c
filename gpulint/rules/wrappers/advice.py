"""Advice that GPU201 and GPU202 both give."""

from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def model_inside(read: Site) -> str:
    """For the `holder` of `holder.name`, whether or not that is a wrapper."""
    holder = nodes.dotted(getattr(read.node, "value", None)) or "model"
    return f'getattr({holder}, "module", {holder})'


def wrap_the_networks(method: str) -> str:
    """A backward pass that runs inside a wrapper's `forward`, or around the wrapper, is not averaged."""
    return (
        f"Wrap each network that `{method}` trains, not the object that holds them, and call `{method}` on that object"
    )
