"""Finds where shell scripts and notebooks start Python programs, and with which `CUDA_VISIBLE_DEVICES`.

A mask counts only where the text leaves no doubt. Every other mention of a program is a launch without one.
"""

import posixpath
import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from gpulint.source import shell
from gpulint.source.configs import Setup
from gpulint.source.magics import Command
from gpulint.source.shell import UNKNOWN, Word

MASK = "CUDA_VISIBLE_DEVICES"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=")
_ENV_MAGIC = re.compile(rf"(?:set_)?env[ \t]+({MASK})(?:[ \t]*=[ \t]*|[ \t]+)(.*?)\s*$")
_LAUNCHER = re.compile(r"i?python[\d.]*|torchrun|accelerate")
_PASS_ENVIRONMENT_ON = frozenset({"env", "nohup", "time", "exec", "command", "nice", "setsid", "!"})
_RUN_NOTHING = frozenset({"echo", "printf", "cp", "mv", "rm", "cat", "ls", "chmod", "git", "sed", "grep", "[", "[["})
_LOOPS = frozenset({"for", "while", "until", "select"})
_OPENERS = _LOOPS | {"if", "case", "{"}
_CLOSERS = frozenset({"fi", "done", "esac", "}"})
_CHOOSES_GPUS = ("--gpu_ids", "--gpu-ids", "--config_file", "--config-file")
_STARTS_RANKS = re.compile(r"torchrun|accelerate|deepspeed|srun|mpirun|mpiexec|torch\.distributed\.\w+")
_ONE_RANK = re.compile(r"--(nproc[-_]per[-_]node|num[-_]processes|num[-_]gpus)[= ]1( |$)| -np? 1( |$)")
_ONE_SLOT = re.compile(r"[\w.-]+:\d+")
_COUNT_RANKS = ("num_gpus", "num_processes", "multi_gpu", "config_file", "hostfile")
_MACHINES = re.compile(r"--(nnodes|num[-_]machines|num[-_]nodes)[= ](?!1(:1)?( |$))")
_SLURM_NODES = re.compile(r"(^#SBATCH|^[^#]*\bsrun)\b.* (--nodes[= ]|-N)(?! ?1\b(?!-))")
_SHARDS = re.compile(
    r"--use[-_](fsdp|deepspeed)|ACCELERATE_USE_(FSDP|DEEPSPEED)=\W?(true|1)"
    r"|--config[-_]file[= ]\S*(fsdp|deepspeed|zero|\bds[-_])|(^|[ /])deepspeed( |$)",
    re.IGNORECASE,
)
_FENCED = re.compile(r"^[ \t]*```+[ \t]*(\w*)[^\n`]*\n(.*?)^[ \t]*```", re.MULTILINE | re.DOTALL)
_SHELLS = ("", "bash", "sh", "shell", "console", "zsh")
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
    is_example: bool = False
    """It stands in a README."""
    on_one_machine: bool = False
    """The command line says so."""
    on_several_machines: bool = False
    """The command line or the script's request to Slurm says so, or leaves their number open."""


def script_launches(text: str) -> list[Launch]:
    script = _Script()
    script.run(text, 0)
    if "SBATCH" in text and any(_SLURM_NODES.search(" ".join(line.split())) for line in text.splitlines()):
        return [replace(each, on_several_machines=not each.on_one_machine) for each in script.launches]
    return script.launches


def documented_launches(text: str) -> list[Launch]:
    """The commands in a README that start several ranks. They are examples, so the others show nothing."""
    blocks = (code for language, code in _FENCED.findall(text) if language.lower() in _SHELLS)
    found = (each for code in blocks if _STARTS_RANKS.search(code) for each in script_launches(code))
    return [replace(each, mask=None, is_example=True) for each in found if each.ranks is RankCount.SEVERAL]


def notebook_launches(commands: Sequence[Command]) -> tuple[Mask | None, list[Launch]]:
    """The mask that `%env` gives the notebook's own code, and what its shell lines start."""
    masks: list[Mask] = []
    launches = []
    folder = ""
    for command in commands:
        if command.is_shell:
            script = _Script(masks[-1] if masks else None, folder)
            script.run(command.text, command.start)
            launches += script.launches
        elif match := _ENV_MAGIC.match(command.text):
            masks.append(Mask(match[2], command.start + match.start(1), command.start + match.end(2)))
        elif command.text.startswith("cd "):
            folder = posixpath.join(folder, command.text[3:].strip())
        elif command.text.startswith("run "):
            launches += [Launch(word, folder, None) for word in command.text.split() if word.endswith(".py")]
    is_certain = len({mask.value for mask in masks}) == 1 and _is_literal(masks[0].value)
    return masks[0] if is_certain else None, launches


def _is_literal(value: str) -> bool:
    return not any(sign in value for sign in f"${{{UNKNOWN}")  # IPython fills in `$name` and `{name}`


def _ranks(command: list[str], mask: Mask | None) -> RankCount:
    """From the words before the program."""
    if any(_STARTS_RANKS.fullmatch(posixpath.basename(word)) for word in command):
        line = " ".join(command)
        is_one = _ONE_RANK.search(line) or _is_given_one_gpu(command, mask)
        return RankCount.ONE if is_one and not _MACHINES.search(line) else RankCount.SEVERAL
    return RankCount.UNKNOWN


def _is_given_one_gpu(command: list[str], mask: Mask | None) -> bool:
    """Unless they are told a number, DeepSpeed and Accelerate start a process for each GPU that they may use."""
    options = _options(command)
    if posixpath.basename(command[0]) not in ("deepspeed", "accelerate") or not options.keys().isdisjoint(_COUNT_RANKS):
        return False
    if "include" in options:
        return _ONE_SLOT.fullmatch(options["include"]) is not None
    may_hide_options = any(word == UNKNOWN and not before.startswith("--") for before, word in pairwise(command))
    return not may_hide_options and options.get("gpu_ids", mask.value if mask else "").isdigit()


def _options(words: list[str]) -> dict[str, str]:
    """Each `--name` with its value, which is "true" where none follows."""
    found = {}
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            found[name.replace("-", "_")] = value if equals else "true" if following.startswith("-") else following
    return found


def _with_options(launch: Launch, settings: list[str], before: list[str], after: list[str]) -> Launch:
    """`before` are the launcher's words, and `after` the program's, which the transformers `Trainer` may read."""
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
    machines = {launchers.get(name) for name in ("nnodes", "num_machines", "num_nodes")}
    is_one, line = "1" in machines or "standalone" in launchers, " ".join(before)
    has_hosts = launchers.get("hostfile", "").lower() not in _SWITCHED_OFF
    is_several = not is_one and bool(_MACHINES.search(line) or _SLURM_NODES.search(line) or has_hosts)
    return replace(launch, on_one_machine=is_one, on_several_machines=is_several)


class _Block(Struct):
    keyword: str
    folder: str
    first_launch: int
    known: set[str]
    """The variables that had a value when the block began."""
    assigned: set[str]


class _Script:
    def __init__(self, mask: Mask | None = None, folder: str = "") -> None:
        self.launches: list[Launch] = []
        self._folder = folder
        self._variables = {MASK: mask.value} if mask else {}
        self._mask = mask
        self._is_exported = mask is not None
        self._blocks: list[_Block] = []

    def run(self, text: str, offset: int) -> None:
        previous = "\n"
        for words, operator in shell.commands(text, offset):
            self._run_command(self._after_keywords(words), is_conditional=previous in ("&&", "||"))
            if operator == "(":
                self._open("(")
            elif operator == ";;":
                self._forget_branch()
            elif operator == ")" and self._blocks and self._blocks[-1].keyword == "(":  # else a `case` pattern
                self._close()
            previous = operator

    def _after_keywords(self, words: list[Word]) -> list[Word]:
        for index, (text, _) in enumerate(words):
            if text in _OPENERS:
                self._open(text)
                if text == "{":  # a function runs with whatever its caller has set
                    self._variables.clear()
                elif text == "for" and words[index + 1 :]:
                    self._variables.pop(words[index + 1].text, None)
            elif text in _CLOSERS:
                self._close()
            elif text in ("else", "elif"):
                self._forget_branch()
            elif text not in ("then", "do", "function") and (index == 0 or words[index - 1].text != "function"):
                return words[index:]
        return []

    def _open(self, keyword: str) -> None:
        self._blocks.append(_Block(keyword, self._folder, len(self.launches), set(self._variables), set()))

    def _forget_branch(self) -> None:
        for name in self._blocks[-1].assigned if self._blocks else ():
            self._variables.pop(name, None)

    def _close(self) -> None:
        self._forget_branch()
        if not self._blocks:
            return
        block = self._blocks.pop()
        if block.keyword == "(":
            self._folder = block.folder
        elif block.keyword in _LOOPS and block.assigned & block.known:  # later rounds see other values
            inside = self.launches[block.first_launch :]
            self.launches[block.first_launch :] = [replace(launch, mask=None) for launch in inside]

    def _run_command(self, words: list[Word], is_conditional: bool) -> None:
        assignments = []
        while words and (_ASSIGNMENT.match(words[0].text) or words[0].text in _PASS_ENVIRONMENT_ON):
            assignments += words[:1] if "=" in words[0].text else []
            words = words[1:]
        name = words[0].text if words else ""
        if name in ("", "export", "declare", "local", "readonly"):
            for word in assignments + words[1:]:
                self._assign(word, exports=name == "export", is_conditional=is_conditional)
        elif name in ("unset", "read"):
            for word in words[1:]:
                self._variables.pop(word.text, None)
        elif name in ("source", ".", "eval"):
            self._variables.clear()
        elif name in ("cd", "pushd") and len(words) > 1:
            self._folder = posixpath.join(self._folder, words[-1].expanded(self._variables))
        elif name not in _RUN_NOTHING:
            self._launch(words, assignments)

    def _assign(self, word: Word, exports: bool, is_conditional: bool) -> None:
        match = _ASSIGNMENT.match(word.text)
        name = match[1] if match else word.text
        self._is_exported |= exports and name == MASK
        if match:
            value = word.expanded(self._variables).partition("=")[2]
            self._variables[name] = UNKNOWN if match[2] or is_conditional else value
            for block in self._blocks:
                block.assigned.add(name)
            if name == MASK:
                self._mask = Mask(value, word.start, word.start + len(word.text))

    def _mask_with(self, assignments: list[Word]) -> Mask | None:
        is_known = self._is_exported and self._variables.get(MASK, UNKNOWN) != UNKNOWN
        mask = self._mask if is_known else None
        for word in assignments:
            if word.text.startswith(f"{MASK}="):
                mask = Mask(word.expanded(self._variables).partition("=")[2], word.start, word.start + len(word.text))
        return mask if mask and _is_literal(mask.value) else None

    def _launch(self, words: list[Word], assignments: list[Word]) -> None:
        mask = self._mask_with(assignments)
        settings = [
            *(word.text for word in assignments),
            *(f"{name}={value}" for name, value in self._variables.items()),
        ]
        arguments = [word.expanded(self._variables) for word in words]
        is_launcher = bool(
            _LAUNCHER.fullmatch(posixpath.basename(arguments[0]))
            or arguments[0].endswith(".py")
            or re.fullmatch(r'"?\$\{?PYTHON\w*\}?"?', words[0].text)
        )
        for index, argument in enumerate(arguments):
            if index and arguments[index - 1] in ("-m", "--module") and not argument.startswith("torch."):
                program = argument.replace(".", "/") + ".py"
            elif argument.endswith(".py") and not argument.startswith("-"):
                program = argument
            else:
                is_launcher = is_launcher and not argument.startswith(_CHOOSES_GPUS)
                continue
            before = arguments[:index]
            sharded = _SHARDS.search(" ".join([*settings, *before])) is not None
            launch = Launch(program, self._folder, mask if is_launcher else None, _ranks(before, mask), sharded)
            self.launches.append(_with_options(launch, settings, before, arguments[index + 1 :]))
            if is_launcher:
                return  # further files are the program's own arguments
