"""What the supervisor asks of a run. Every process of the run reads it from the run's folder."""

import json
import os
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import NamedTuple

RUN_FOLDER = "GPULINT_VERIFY_RUN"
MACHINE = "GPULINT_VERIFY_MACHINE"
EVENTS_FILE = "events.jsonl"
MASK = "CUDA_VISIBLE_DEVICES"
CURRENT_TEST = "PYTEST_CURRENT_TEST"
MOST_GPUS = 64

AUTO, MULTI_GPU, ONE_GPU, CPU = ("auto", "multi-gpu", "one-gpu", "cpu")
RECORD, JOINED, ALTERNATING, IN_TURN = ("record", "joined", "alternating", "in turn")
"""A run records the ranks' batches, or replays them: as one batch, one after another, or those of one rank."""


@dataclass(frozen=True)
class Settings:
    backend: str = AUTO
    gpus: int = 2
    nodes: int = 1
    gpus_per_node: int | None = None
    """With several nodes. None gives a machine one for each of its ranks."""
    steps: int | None = None
    started_at: float = 0.0
    hardware_mask: str | None = None
    """The mask that gpulint itself was started with. It selects hardware, not logical GPUs."""
    seed: int | None = None
    records_values: bool = False
    is_alone: bool = False
    """True leaves the job one rank and one GPU, to learn whether several cause a crash."""
    unmade_folders: list[str] = field(default_factory=list)
    """Folders that an earlier run created, and that this one is to find missing."""
    tape: str = ""
    """The folder through which the runs of `--compare` pass batches, weights and gradients."""
    tape_use: str = ""
    turn: int = 0
    replicate: bool = True
    """False confines DataParallel to its first GPU, to learn whether replication causes a crash."""
    lenient: bool = False
    """True lets logical GPUs mix, to learn what the code computes where all devices are one."""
    user_files: list[str] = field(default_factory=list)
    """Files that are the user's even though they lie in an installed package."""
    watched_lines: dict[str, list[int]] = field(default_factory=dict)
    undo_under: str = ""
    """If set, the run's changes to files are undone: in this folder, and outside caches and temporary folders."""
    gpu_memory: int | None = None
    on_capture: str = ""
    """The `module:function` that takes over at the program's first step, with `capture_request` as its JSON."""
    capture_request: str = ""
    captures_layers: bool = False
    """Whether that step must really run, to show the inputs of the model's parts."""
    preloaded: list[str] = field(default_factory=list)
    """The modules that a template imports besides torch."""
    overlay: dict[str, str] = field(default_factory=dict)
    """For a source file's real path, the path of the file to run in its place."""

    @property
    def machines(self) -> int:
        return 1 if self.is_alone else self.nodes

    def save(self, folder: str) -> None:
        with open(os.path.join(folder, "settings.json"), "w", encoding="utf-8") as file:
            json.dump(asdict(self), file)


@cache
def run_folder() -> str:
    return os.environ[RUN_FOLDER]


@cache
def settings() -> Settings:
    with open(os.path.join(run_folder(), "settings.json"), encoding="utf-8") as file:
        return Settings(**json.load(file))


class LogicalMachine(NamedTuple):
    number: int
    gpus: int


def logical_machine() -> LogicalMachine | None:
    """The one that `--nodes` has dealt this process to."""
    return LogicalMachine(*map(int, os.environ[MACHINE].split())) if MACHINE in os.environ else None
