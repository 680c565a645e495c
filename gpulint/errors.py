"""The one failure that users see as a message instead of a traceback."""


class UserError(Exception):
    """gpulint cannot do what was asked. The text names the cause, and the exit status is 2."""
