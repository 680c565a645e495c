"""All that the analysis may ask about the world outside one module."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from gpulint.diagnostics import Span
from gpulint.source.launches import Folders, Settings
from gpulint.syntax import nodes


class LaunchMask(Struct, frozen=True):
    """A `CUDA_VISIBLE_DEVICES` value set for a module by a shell script or a notebook magic."""

    value: str
    span: Span


class Sharding(Struct, frozen=True):
    """The ways to shard a model that some launches or configuration files ask for."""

    fsdp: bool = False
    deepspeed: bool = False
    zero_stages: tuple[int, ...] = ()
    """Those that are known."""
    saves_shards: bool = False
    """Each that asks for FSDP has its state saved in parts."""

    @property
    def is_on(self) -> bool:
        return self.fsdp or self.deepspeed

    @property
    def splits_weights(self) -> bool:
        return self.fsdp or 3 in self.zero_stages


class Offered(Struct, frozen=True):
    """What the project's configuration files and launches offer, to whichever program."""

    anywhere: Sharding = Sharding()
    unclaimed: tuple[tuple[str, Sharding], ...] = ()
    """By Accelerate's files that no launch names, for the programs below each folder. The deepest comes first."""
    launched_folders: tuple[str, ...] = ()
    """Those of the programs, tests aside, that are launched on several ranks. Empty if such a launch leaves it open."""
    sharded_folders: tuple[str, ...] = ()
    """Those that files of Accelerate's shard for, whichever launch names them. Empty if some file chooses DDP."""

    def only_shards(self, path: str) -> bool:
        return any(not folder or path.startswith(f"{folder}/") for folder in self.sharded_folders)

    def unclaimed_for(self, path: str) -> Sharding:
        return next(
            (each for folder, each in self.unclaimed if not folder or path.startswith(f"{folder}/")), Sharding()
        )


class Launched(Struct, frozen=True):
    """How the project's shell scripts, notebooks and READMEs start a module."""

    masks: tuple[LaunchMask, ...] = ()
    """One for each launch. Empty if some launch sets none."""
    on_several_ranks: bool = False
    on_one_rank: bool = False
    on_one_machine: bool = False
    """Every launch says so."""
    on_several_machines: bool = False
    """Some launch says so, or leaves their number open."""
    sharded: bool = False
    """Some launch may turn Accelerate's FSDP or DeepSpeed on."""
    sharding: Sharding = Sharding()
    """What the launches, and the files that they name, show of that."""
    is_shown_alone: bool = False
    """Scripts or guides start it, and each as one process."""
    settings: tuple[Settings, ...] = ()
    """For each launch on several ranks. Without one, for the others, since the program may start its ranks itself."""
    has_one_gpu_each: bool = False
    """In every launch on several ranks, GPU 0 is another GPU for each of them."""
    picks_gpu: bool = False
    """Every launch is a script's, and sets the mask to one GPU or to a variable."""
    has_rank_when_alone: bool = False
    """It is started as one process, and then always by a launcher that sets the local rank."""
    is_configured: bool = False
    """It is launched on several ranks, and then always with a file of Accelerate's, known or not."""
    has_lone_launch: bool = False
    """Some script or guide starts it as one process, with a launcher or without."""
    by_torchrun: bool = False
    """Some launch on several ranks gives the local rank in the environment alone."""
    gets_rank_flag: bool = False
    """Some launch is by `torch.distributed.launch`, which passes `--local-rank`."""
    folders: tuple[Folders, ...] = ()
    """For each launch on several ranks."""
    groups_runs: bool = False
    """Some launch sets `WANDB_RUN_GROUP`."""

    @property
    def only_on_one_rank(self) -> bool:
        return self.on_one_rank and not self.on_several_ranks


class Standing(Enum):
    """What a project shows of whether it runs a module."""

    OFFERED = auto()
    """A program that it names, or keeps near its root or beside a named one."""
    UNNAMED = auto()
    """It lies out of the way in a project that names other programs, and nothing names it."""
    BUNDLED = auto()
    """It belongs to a copy of another project, and nothing outside the copy names it."""
    OF_APPLICATION = auto()
    """Any other module of a project that offers programs."""
    OF_LIBRARY = auto()
    """Any other module of a project that offers none."""


class Decorated(Struct, frozen=True, array_like=True):
    """A top-level definition whose decorator may put it in a registry."""

    path: str
    name: str
    key: str
    """The string that the decorator is given, or else the name."""


class Project(Protocol):
    """A module's result depends only on the answers given here, which is what makes it cacheable."""

    @property
    def wrapper_classes(self) -> Sequence[str]:
        """The project's own DDP-like wrappers, as bare or dotted names."""

    @property
    def main_process_tests(self) -> Sequence[str]:
        """The project's own functions and attributes that are true on the main process alone."""

    @property
    def is_snippet(self) -> bool:
        """Whether it is a single module, so that its callers and launches may merely not be shown."""

    @property
    def offered(self) -> Offered:
        """For code that no launch is known to reach."""

    def zero_stage(self, written: str, module: str) -> int | None:
        """The ZeRO stage in the file that a module means by a path. `{}` stands for parts that it computes."""

    def configures(self, class_name: str) -> bool:
        """Whether a YAML or JSON file names it as `_target_`, `target`, `type` or `class_path`."""

    def configured_values(self, key: str) -> Sequence[str]:
        """The values that YAML and JSON files give a key, at any depth, in lower case."""

    def modules_spelling(self, word: str) -> Sequence[str]:
        """The checked modules that can mention a word. Only their trees tell whether they do."""

    def module(self, path: str) -> nodes.Module | None:
        """The tree of a module, or None if it cannot be read."""

    def resolve(self, name: str, importer: str) -> str | None:
        """The path of the project module that `importer` means by a dotted name (`a.b`, `.b`, `..`)."""

    def launched(self, path: str) -> Launched:
        """What the project's scripts tell of how a module is run."""

    def may_run_in_job(self, path: str) -> bool:
        """Whether it is, or is imported by, a program that is launched on several ranks or that a recipe names."""

    def standing(self, path: str) -> Standing:
        """Whether the project evidently runs a module."""

    def decorated_by(self, word: str) -> Sequence[Decorated]:
        """The definitions under `@word`, `@word(...)`, `@word.method(...)` or `@package.word`."""

    def requirements(self, package: str, module: str) -> Sequence[str]:
        """The version specifiers (`==1.5.0`, `>=1.4,<2`) for a package in the lists that may govern a module."""

    def runs_with(self, path: str) -> Sequence[str] | None:
        """The modules that may share a process with one, itself included. None if any may."""
