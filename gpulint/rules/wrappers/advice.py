"""Advice that GPU201 and GPU202 both give."""


def wrap_the_networks(method: str) -> str:
    """A backward pass that runs inside a wrapper's `forward`, or around the wrapper, is not averaged."""
    return (
        f"Wrap each network that `{method}` trains, not the object that holds them, and call `{method}` on that object"
    )
