"""What processes do with paths, and where they wait for each other."""

from enum import Enum, auto

from gpulint.analysis.domain.events import Event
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


class PathUsed(Event):
    access: Access
    path: Value
    named_by: Site
    group: Happened | None


class FolderEntered(Event):
    """`os.chdir`"""

    path: Value


class Waited(Event):
    """A collective, or a call that performs one, or anything else by which a rank may wait for another."""
