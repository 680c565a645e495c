"""What the supervisor asks of a run. Every process of the run reads it from the run's folder."""

import json
import os
from dataclasses import asdict, dataclass, field
from functools import cache

RUN_FOLDER = "GPULINT_VERIFY_RUN"
EVENTS_FILE = "events.jsonl"
MASK = "CUDA_VISIBLE_DEVICES"

AUTO, MULTI_GPU, ONE_GPU, CPU = ("auto", "multi-gpu", "one-gpu", "cpu")


@dataclass(frozen=True)
class Settings:
    backend: str = AUTO
    gpus: int = 2
    steps: int | None = None
    hardware_mask: str | None = None
    """The mask that gpulint itself was started with. It selects hardware, not logical GPUs."""
    seed: int | None = None
    """With a seed, the run also records the values it computes."""
    replicate: bool = True
    """False confines DataParallel to its first GPU, to learn whether replication causes a crash."""
    lenient: bool = False
    """True lets logical GPUs mix, to learn what the code computes where all devices are one."""
    user_files: list[str] = field(default_factory=list)
    """Files that are the user's even though they lie in an installed package."""
    watched_lines: dict[str, list[int]] = field(default_factory=dict)
    overlay: dict[str, str] = field(default_factory=dict)
    """For a source file's real path, the path of the file to run in its place."""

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
