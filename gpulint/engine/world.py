"""Everything a project can answer without parsing. A cached outcome holds while its questions get the same answers."""

import hashlib
import posixpath
from enum import IntEnum
from functools import cached_property

from msgspec import Struct, field, msgpack

from gpulint.engine.cache.folders import TREE_SUFFIX
from gpulint.engine.imports import Resolver
from gpulint.engine.ties.environments import Environments
from gpulint.engine.ties.processes import Processes
from gpulint.engine.ties.record import Ties
from gpulint.engine.ties.standings import Standings
from gpulint.semantic.project import Decorated, Launched, Offered
from gpulint.source.configs import Setup, setup_named
from gpulint.source.requirements import canonical
from gpulint.source.shell import UNKNOWN


class Topic(IntEnum):
    MODULE = 0
    IMPORT = 1
    LAUNCHES = 2
    REQUIREMENTS = 3
    SETTINGS = 4
    DECORATED = 5
    SPELLED = 6
    """Answered by `Spellings`, since it takes the files' text."""
    CONFIGURED = 7
    """Answered by `Configs`, likewise."""
    OFFERED = 8
    ZERO_STAGE = 9
    PROCESS = 10
    STANDING = 11
    CONFIGURED_VALUES = 12
    """Answered by `Configs`."""
    IN_JOB = 13


Question = tuple[Topic, str, str]
"""Its topic and two arguments."""
Exchange = tuple[Question, str]
"""A question and the answer it got."""
UNSETTLED = "?"
"""The answer about a module that changed during the run. It is never given again."""


class ModuleSource(Struct, frozen=True, array_like=True):
    """Where a module's text comes from."""

    file: str
    digest: str
    place: str
    """Where imports find it."""
    is_checked: bool = True
    """False if it can only be imported."""


class World(Struct, dict=True):
    root: bytes
    """As the file system spells it, which need not be UTF-8."""
    overlay: dict[str, bytes]
    trees_folder: bytes | None
    wrapper_classes: tuple[str, ...] = ()
    main_process_tests: tuple[str, ...] = ()
    root_package: tuple[str, ...] = ()
    modules: dict[str, ModuleSource] = {}
    launches: dict[str, Launched] = {}
    decorated: dict[str, list[Decorated]] = {}
    requirements: dict[str, list[tuple[str, str]]] = {}
    """For each package, the files that ask for it and their specifiers."""
    ties: Ties = field(default_factory=Ties)
    configs: dict[str, str] = {}
    """The digest of each YAML and JSON file."""
    spelled: dict[str, str] = {}
    """The answers of `Spellings` that are known already."""
    setups: dict[str, Setup] = {}
    offered: Offered = Offered()
    is_snippet: bool = False

    @cached_property
    def resolver(self) -> Resolver:
        places = {path: source.place for path, source in self.modules.items()}
        return Resolver(places, self.root_package, self.requirements, set(self.ties.scripts))

    @property
    def layout(self) -> str:
        """A digest of all that the resolver is given."""
        places = [(path, source.place) for path, source in self.modules.items()]
        given = places, self.root_package, list(self.requirements), self.ties.scripts
        return hashlib.sha256(msgpack.encode(given)).hexdigest()

    @cached_property
    def processes(self) -> Processes:
        return Processes(self.ties, {path: source.place for path, source in self.modules.items()}, self.root_package)

    @cached_property
    def environments(self) -> Environments:
        return Environments(self.ties, self.processes)

    @cached_property
    def standings(self) -> Standings:
        return Standings(self.ties, self.processes)

    @cached_property
    def in_jobs(self) -> set[str]:
        launched = (path for path, each in self.launches.items() if each.on_several_ranks)
        return self.processes.loaded_by({*launched, *self.standings.named_by_recipes})

    def specifiers(self, package: str, module: str) -> list[str]:
        name = canonical(package)
        asked = self.requirements.get(name, [])
        return sorted({each for file, each in asked if each and self.environments.governs(file, name, module)})

    def runs_with(self, module: str) -> list[str] | None:
        found = self.processes.shared_with([module])
        return None if found is None else sorted(found)

    def zero_stage(self, written: str, module: str) -> int | None:
        setup = setup_named(written.replace("{}", UNKNOWN), posixpath.dirname(module), self.setups)
        return setup.zero_stage if setup else None

    def answer(self, topic: Topic, subject: str, importer: str = "") -> str:
        if topic is Topic.IMPORT:
            return self.resolver.resolve(subject, importer) or ""
        if topic is Topic.MODULE:
            return self.modules[subject].digest if subject in self.modules else ""
        if topic is Topic.LAUNCHES:
            return repr(self.launches.get(subject))
        if topic is Topic.OFFERED:
            return repr(self.offered)
        if topic is Topic.ZERO_STAGE:
            return repr(self.zero_stage(subject, importer))
        if topic is Topic.DECORATED:
            return hashlib.sha256(repr(self.decorated.get(subject)).encode()).hexdigest()[:16]
        if topic is Topic.REQUIREMENTS:
            return repr(self.specifiers(subject, importer))
        if topic is Topic.STANDING:
            return self.standings.of(subject).name
        if topic is Topic.IN_JOB:
            return "yes" if subject in self.in_jobs else ""
        if topic is Topic.PROCESS:
            return hashlib.sha256(repr(self.runs_with(subject)).encode()).hexdigest()[:16]
        return repr((self.wrapper_classes, self.main_process_tests, self.is_snippet))


def tree_name(path: str, digest: str) -> str:
    return hashlib.sha256(f"{path}\0{digest}".encode()).hexdigest()[:32] + TREE_SUFFIX
