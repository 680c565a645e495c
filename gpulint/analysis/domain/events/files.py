"""What processes do with paths and checkpoints."""

from enum import Enum, auto

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Happened, Value
from gpulint.syntax.sites import Site


class Access(Enum):
    READ = auto()
    WRITE = auto()
    """Fails if the folder is missing."""
    FILL = auto()
    """Makes a folder and writes files into it."""
    MAKE = auto()
    """Makes a folder, unless it is there."""
    CREATE = auto()
    """Fails if the path exists."""
    REMOVE = auto()
    """Fails if the path is missing."""
    DISCARD = auto()
    """Removes it, if it is there."""

    @property
    def makes_folder(self) -> bool:
        return self in (Access.MAKE, Access.CREATE, Access.FILL)


class PathUsed(Event):
    access: Access
    path: Value
    named_by: Site
    group: Happened | None


class FolderEntered(Event):
    """`os.chdir`"""

    path: Value


class Saved(Event):
    content: Value | None
    path: Value
    group: Happened | None
    api: str
    subject: Value | None = None
    """The object whose method writes."""


class RunOpened(Event):
    """An experiment tracker begins a run."""

    call: Invocation
    group: Happened | None


class RunOpenedOnMain(Event):
    """A framework, though called on every rank, begins its trackers' runs on the main process alone."""


class RunUsed(Event):
    """A call that fails in a process without a run."""


class Loaded(Event):
    call: Invocation
