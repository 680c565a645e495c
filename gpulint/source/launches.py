"""What a command line says of how a program is started: on how many ranks and machines, and how sharded."""

import posixpath
import re
from collections.abc import Collection
from enum import IntEnum
from itertools import pairwise
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from gpulint.source.configs import Setup
from gpulint.source.kinds import LAUNCH_SUFFIXES
from gpulint.source.shell import UNKNOWN

Settings = tuple[tuple[str, str], ...]
"""A command line's options and their values. A word that stands alone has no name."""

MASK = "CUDA_VISIBLE_DEVICES"
PYTHON = re.compile(r"i?python[\d.]*")
_STARTERS = re.compile(
    r"torchrun|torch\.distributed\.\w+|accelerate(-launch|\.commands\.launch)?|deepspeed|srun|mpirun|mpiexec|horovodrun"
)
_SETS_LOCAL_RANK = re.compile(r"torchrun|torch\.distributed\.\w+|deepspeed")
_COUNTS_OWN_RANKS = re.compile(r"--nproc[-_]per[-_]node(=.*)?")
_ONE_RANK = re.compile(r"--(nproc[-_]per[-_]node|num[-_]processes|num[-_]gpus|ntasks)[= ]1( |$)| -np? 1( |$)")
_ONE_GPU_EACH = re.compile(r"--(gpus-per-task|ntasks-per-node|nproc[-_]per[-_]node)[= ]1( |$)|--gpu-bind[= ]single")
_READS_RANK = re.compile(r"(\$\{?|\$\(\(.*\b)(\w*LOCAL_?RANK(ID)?|SLURM_(LOCAL|PROC)ID|(PMI_|OMPI_COMM_WORLD_)?RANK)\b")
_NAMING = ("-n", "--name", "activate", "install")
"""After these, `deepspeed` is the name of an environment or a package."""
_HELP = frozenset({"-h", "--help"})
_ONE_SLOT = re.compile(r"[\w.-]+:\d+")
_COUNT_RANKS = ("num_gpus", "num_processes", "multi_gpu", "config_file", "hostfile")
_MACHINES = re.compile(r"--(nnodes|num[-_]machines|num[-_]nodes)[= ](?!1(:1)?( |$))")
_SLURM_NODES = re.compile(r"(^#SBATCH|^[^#]*\bsrun)\b.* (--nodes[= ]|-N)(?! ?1\b(?!-))")
_SHARDS = re.compile(
    r"--use[-_](fsdp|deepspeed)|ACCELERATE_USE_(FSDP|DEEPSPEED)=\W?(true|1)|(^|[ /])deepspeed( |$)", re.IGNORECASE
)
_SHARDING_FILE = re.compile(r"fsdp|deepspeed|zero|\bds[-_]", re.IGNORECASE)
_WRITES_SHARDING_FILE = re.compile(r"(?m)^[ \t]*distributed_type: *['\"]?(FSDP|DEEPSPEED)")
_CHOOSE_STRATEGY = ("multi_gpu", "use_fsdp", "use_deepspeed")
_DEEPSPEED_FILES = ("deepspeed", "deepspeed_config", "deepspeed_config_file")
_SWITCHED_OFF = ("", "false", "none", "0")


class Mask(Struct, frozen=True, array_like=True):
    value: str
    start: int
    end: int


class RankCount(IntEnum):
    UNKNOWN = 0
    ONE = 1
    SEVERAL = 2


class TorchLauncher(IntEnum):
    NONE = 0
    RUN = 1
    """`torchrun`, which gives the local rank in the environment alone."""
    LAUNCH = 2
    """`torch.distributed.launch`, which also passes `--local-rank`."""


class Folders(Struct, frozen=True, array_like=True):
    """Those that are there before the program starts: the script makes them, or redirects into them."""

    paths: tuple[str, ...] = ()
    """With `$name` for a variable whose value is not known."""
    options: tuple[str, ...] = ()
    """The program's options that are given one of them."""


class Launch(Struct, frozen=True, array_like=True):
    program: str
    """A path as written, or as `-m` implies it. `UNKNOWN` stands for parts that the script computes."""
    folder: str
    """Where `cd` has led since the start."""
    mask: Mask | None
    ranks: RankCount = RankCount.UNKNOWN
    sharded: bool = False
    """DeepSpeed starts it, or Accelerate is told to use that or FSDP, or given a file whose name suggests so."""
    flags: Setup = Setup()
    """What the command line itself asks for."""
    config_file: str = ""
    """Accelerate's, as written."""
    counts_ranks: bool = False
    """The command line overrides that file's number of processes."""
    chooses_strategy: bool = False
    """The command line overrides that file's `distributed_type`."""
    is_example: bool = False
    """It stands in a guide."""
    on_one_machine: bool = False
    """The command line says so."""
    on_several_machines: bool = False
    """The command line or the script's request to Slurm says so, or leaves their number open."""
    is_alone: bool = False
    """It is plain `python`, or a launcher that is given one process."""
    settings: Settings = ()
    """The program's own."""
    has_one_gpu_each: bool = False
    """Slurm or a script shows each rank a single GPU, or each machine has a single rank."""
    picks_gpu: bool = False
    """The script sets the mask to one GPU or to a variable."""
    through: tuple[str, ...] = ()
    """The names of the shell scripts that each rank runs on its way to the program."""
    sets_local_rank: bool = False
    """Its launcher does so even for one process, unlike Accelerate's or Slurm's."""
    torch_launcher: TorchLauncher = TorchLauncher.NONE
    folders: Folders = Folders()
    groups_runs: bool = False
    """The script puts the ranks' runs into one group of the experiment tracker."""

    @property
    def follows_file(self) -> bool:
        """A file of Accelerate's decides how the model is wrapped."""
        return bool(self.config_file) and not self.chooses_strategy


def writes_sharding_file(script: str) -> bool:
    """It holds the text of a file of Accelerate's, as in `cat << EOF > $CONFIG`, that chooses FSDP or DeepSpeed."""
    return _WRITES_SHARDING_FILE.search(script) is not None


def reads_rank(text: str) -> bool:
    """Whether a piece of shell code expands a variable in which a launcher gives the rank."""
    return _READS_RANK.search(text) is not None


def asks_for_several_machines(script: str) -> bool:
    return "SBATCH" in script and any(_SLURM_NODES.search(" ".join(line.split())) for line in script.splitlines())


def as_commanded(launch: Launch, mask: Mask | None, settings: list[str], before: list[str], after: list[str]) -> Launch:
    """`before` are the launcher's words, and `after` the program's, which the transformers `Trainer` may read."""
    ranks = RankCount.SEVERAL if _is_given_rank(settings) else ranks_started_by(before, mask)
    is_plain = bool(before) and PYTHON.fullmatch(posixpath.basename(before[0])) is not None
    own_words = _last_starters_words(before)
    # A mask that is set before the launcher starts is the same for all its ranks.
    has_own_mask = launch.has_one_gpu_each and not _starters_in(before)
    has_own_mask |= any(each.startswith(f"{MASK}=") and reads_rank(each) for each in own_words)
    has_own_mask |= _is_given_rank(settings) and launch.picks_gpu and mask is None
    is_bound = ranks is RankCount.SEVERAL and _ONE_GPU_EACH.search(" ".join(own_words)) is not None
    is_plain = is_plain and not has_own_mask and not _may_hide_options(before)
    launch = replace(
        launch,
        ranks=ranks,
        sharded=_SHARDS.search(" ".join([*settings, *before])) is not None,
        is_alone=ranks is RankCount.ONE or (is_plain and ranks is RankCount.UNKNOWN and _HELP.isdisjoint(after)),
        settings=_settings(after),
        has_one_gpu_each=has_own_mask or is_bound,
        through=tuple(posixpath.basename(each) for each in own_words if each.endswith(LAUNCH_SUFFIXES)),
        sets_local_rank=any(_SETS_LOCAL_RANK.fullmatch(posixpath.basename(each)) for each in own_words[:1])
        or any(map(_COUNTS_OWN_RANKS.fullmatch, before)),
        torch_launcher=_torch_launcher(own_words),
        groups_runs=any(each.startswith("WANDB_RUN_GROUP=") for each in settings),
    )
    return _with_options(launch, settings, before, after)


def folders_for(words: list[str], made: Collection[str]) -> Folders:
    """`made` holds the deepest folders. Those above them are there too."""
    paths = {str(each) for path in map(PurePosixPath, made) for each in (path, *path.parents)} - {".", "/"}
    options = (name for name, value in _options(words).items() if str(PurePosixPath(value)) in paths)
    return Folders(tuple(sorted(paths)), tuple(sorted(options)))


def _torch_launcher(words: list[str]) -> TorchLauncher:
    name = posixpath.basename(words[0]) if words else ""
    if name == "torch.distributed.launch":
        return TorchLauncher.RUN if "use_env" in _options(words) else TorchLauncher.LAUNCH
    is_run = name in ("torchrun", "torch.distributed.run") or any(map(_COUNTS_OWN_RANKS.fullmatch, words))
    return TorchLauncher.RUN if is_run else TorchLauncher.NONE


def _is_given_rank(settings: list[str]) -> bool:
    """As in a loop that starts each rank itself. `RANK` alone may be that of a LoRA."""
    variables = dict(each.partition("=")[::2] for each in settings)
    return "$" in variables.get("RANK", "") and variables.get("WORLD_SIZE", "1") != "1"


def ranks_started_by(command: list[str], mask: Mask | None) -> RankCount:
    """From the words before the program."""
    names = list(map(posixpath.basename, command))
    if not (_starters_in(command) or any(map(_COUNTS_OWN_RANKS.fullmatch, command))) or not _runs_what_follows(names):
        return RankCount.UNKNOWN
    is_one = _ONE_RANK.search(" ".join(_last_starters_words(command))) or _is_given_one_gpu(command, mask)
    may_be_more = _MACHINES.search(" ".join(command)) or _may_hide_options(_last_starters_words(command))
    return RankCount.ONE if is_one and not may_be_more else RankCount.SEVERAL


def _may_hide_options(command: list[str]) -> bool:
    """A word is unknown, and is not the value of the option before it."""
    takes_value = (each.startswith("-") and "=" not in each and each != "-u" for each in command)
    return any(word == UNKNOWN and not is_value for is_value, word in zip(takes_value, command[1:], strict=False))


def _starters_in(command: list[str]) -> list[int]:
    pairs = enumerate(pairwise(["", *map(posixpath.basename, command)]))
    return [index for index, (before, name) in pairs if _STARTERS.fullmatch(name) and before not in _NAMING]


def _last_starters_words(command: list[str]) -> list[str]:
    """In `srun -n 1 torchrun ...`, it is torchrun that counts the ranks."""
    return command[max(_starters_in(command), default=0) :]


def _runs_what_follows(names: list[str]) -> bool:
    """Unlike a sentence, or a command that hands the name to another script."""
    last = names[-1]
    if last.endswith(LAUNCH_SUFFIXES):
        return False
    is_option = any(each.startswith("-") for each in names[-2:]) or UNKNOWN in last or not last.isalpha()
    return is_option or last == "launch" or bool(_STARTERS.fullmatch(last) or PYTHON.fullmatch(last))


def plain_word(word: str) -> str:
    return word.lower().lstrip("-+").replace("-", "_")


def _settings(words: list[str]) -> Settings:
    """Flags, Hydra's `name=value`, and words that stand alone."""
    found = []
    for before, word, after in zip(["", *words], words, [*words[1:], "-"], strict=False):
        name, equals, value = word.partition("=")
        if equals or word.startswith("-"):
            found.append((name, value if equals else "true" if after.startswith("-") else after))
        elif not before.startswith("-") or "=" in before:
            found.append(("", word))
    return tuple((plain_word(name), plain_word(value)) for name, value in found)


def _is_given_one_gpu(command: list[str], mask: Mask | None) -> bool:
    """Unless they are told a number, DeepSpeed and Accelerate start a process for each GPU that they may use."""
    options = _options(command)
    if posixpath.basename(command[0]) not in ("deepspeed", "accelerate") or not options.keys().isdisjoint(_COUNT_RANKS):
        return False
    if "include" in options:
        return _ONE_SLOT.fullmatch(options["include"]) is not None
    return options.get("gpu_ids", mask.value if mask else "").isdigit()


def _options(words: list[str]) -> dict[str, str]:
    """Each `--name` with its value, which is "true" where none follows."""
    found = {}
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            found[name.replace("-", "_")] = value if equals else "true" if following.startswith("-") else following
    return found


def _with_options(launch: Launch, settings: list[str], before: list[str], after: list[str]) -> Launch:
    launchers, programs = _options(before), _options(after)
    variables = dict(each.lower().replace('"', "").partition("=")[::2] for each in settings)
    files = (options.get(name, "") for options in (programs, launchers) for name in _DEEPSPEED_FILES)
    file = next((each for each in files if each.endswith(".json")), "")

    def asks_for(name: str) -> bool:
        is_on = programs.get(name, "").lower() not in _SWITCHED_OFF and UNKNOWN not in programs[name]
        return is_on or f"use_{name}" in launchers or variables.get(f"accelerate_use_{name}") in ("true", "1")

    stage = launchers.get("zero_stage")
    flags = Setup(
        fsdp=asks_for("fsdp"),
        deepspeed=asks_for("deepspeed") or bool(file),
        zero_stage=int(stage) if stage in ("0", "1", "2", "3") else None,
        deepspeed_file=file,
    )
    counts_ranks = not launchers.keys().isdisjoint(("num_processes", "multi_gpu", "num_machines"))
    launch = replace(launch, flags=flags, config_file=launchers.get("config_file", ""), counts_ranks=counts_ranks)
    launch = replace(launch, chooses_strategy=not launchers.keys().isdisjoint(_CHOOSE_STRATEGY))
    if launch.follows_file and _SHARDING_FILE.search(launch.config_file):
        launch = replace(launch, sharded=True)
    machines = {launchers.get(name) for name in ("nnodes", "num_machines", "num_nodes")}
    is_one, line = "1" in machines or "standalone" in launchers, " ".join(before)
    has_hosts = launchers.get("hostfile", "").lower() not in _SWITCHED_OFF
    is_several = not is_one and bool(_MACHINES.search(line) or _SLURM_NODES.search(line) or has_hosts)
    return replace(launch, on_one_machine=is_one, on_several_machines=is_several)
