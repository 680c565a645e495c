"""What reading one file tells the engine, apart from the trees of its modules."""

from msgspec import Struct

from gpulint.semantic.links import Links
from gpulint.source.launches import Launch, Mask
from gpulint.source.unreadable import Unreadable


class Problem(Struct, frozen=True, array_like=True):
    """Why a file was not checked."""

    message: str
    help: str
    cell: int | None = None
    line: int = 1
    column: int = 1
    is_ours: bool = False
    """Nothing is known to be wrong with the file, so the next run tries again."""

    @classmethod
    def of(cls, error: Unreadable, is_ours: bool = False) -> "Problem":
        return cls(error.message, error.help, error.cell, error.line, error.column, is_ours)


class ModuleSummary(Struct, frozen=True, array_like=True):
    suffix: str
    """What the module's path adds to the file's."""
    written_as: str | None
    matters: bool
    links: Links
    decorated: tuple[tuple[str, str, str], ...] = ()
    """For registries: a decorator's word, the name of its definition, and the key."""


class Summary(Struct, array_like=True):
    digest: str
    problem: Problem | None = None
    modules: list[ModuleSummary] = []
    has_directives: bool = False
    own_mask: Mask | None = None
    launches: list[Launch] = []
    lone_examples: list[Launch] = []
    """A guide's commands for one process. They rule out no other way to run a program."""
    requirements: list[tuple[str, str]] = []
    installs: list[str] = []
    """The paths of other lists of requirements that it names, as written."""
    programs: list[str] = []
    """The paths of the Python files that it names, as written."""
    project_names: list[str] = []


REPORT_IT = "This is a fault in gpulint, not in your code. Please report it; until then, exclude the file."


def describe_fault(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200].encode(errors="replace").decode()
