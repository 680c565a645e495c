"""Finds where shell scripts and notebooks start Python programs, and with which `CUDA_VISIBLE_DEVICES`.

A mask counts only where the text leaves no doubt. Every other mention of a program is a launch without one.
"""

import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse, islice

from msgspec import Struct
from msgspec.structs import replace

from gpulint.source import shell
from gpulint.source.launches import (
    MASK,
    PYTHON,
    Launch,
    Mask,
    RankCount,
    as_commanded,
    asks_for_several_machines,
    folders_for,
    ranks_started_by,
    reads_rank,
    writes_sharding_file,
)
from gpulint.source.magics import Command
from gpulint.source.shell import UNKNOWN, Word

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=")
_ENV_MAGIC = re.compile(rf"(?:set_)?env[ \t]+({MASK})(?:[ \t]*=[ \t]*|[ \t]+)(.*?)\s*$")
_LAUNCHER = re.compile(rf"{PYTHON.pattern}|torchrun|accelerate")
_LAUNCHER_MODULE = re.compile(r"torch\..*|\w+\.(distributed|commands)\.(launch|run)")
_PASS_ENVIRONMENT_ON = frozenset({"env", "nohup", "time", "exec", "command", "nice", "setsid", "!"})
_RUN_NOTHING = frozenset({"echo", "printf", "cp", "mv", "rm", "cat", "ls", "chmod", "git", "sed", "grep", "[", "[["})
_LOOPS = frozenset({"for", "while", "until", "select"})
_OPENERS = _LOOPS | {"if", "case", "{"}
_CLOSERS = frozenset({"fi", "done", "esac", "}"})
_CHOOSES_GPUS = ("--gpu_ids", "--gpu-ids", "--config_file", "--config-file")
_MORE = f" {UNKNOWN}"
_LONGEST_VALUE = 10_000
_MOST_PROGRAMS = 8
_MOST_FOLDERS = 16
_LONGEST_PATH = 300
_ONE_VARIABLE = re.compile(r"\$\w+|\$\{\w+\}")
_VARIABLE = re.compile(r"\w+")
_RECURSIVE = re.compile(r"-\w*[rR]|--recursive")
_OWN_ARGUMENTS = re.compile(r"\$\{?[@*1]")


def script_launches(text: str) -> list[Launch]:
    script = _Script()
    script.run(text, 0)
    if writes_sharding_file(text):
        script.launches = [replace(each, sharded=each.sharded or each.follows_file) for each in script.launches]
    if asks_for_several_machines(text):
        return [replace(each, on_several_machines=not each.on_one_machine) for each in script.launches]
    return script.launches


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


class _Block(Struct):
    keyword: str
    folder: str
    first_launch: int
    known: dict[str, str]
    """The variables as they were when the block began."""
    assigned: set[str]


class _Script:
    def __init__(self, mask: Mask | None = None, folder: str = "") -> None:
        self.launches: list[Launch] = []
        self._folder = folder
        self._variables = {MASK: mask.value} if mask else {}
        self._mask = mask
        self._is_exported = mask is not None
        self._blocks: list[_Block] = []
        self._ranked: set[str] = set()  # the variables that are computed from the rank
        self._made: deque[str] = deque(maxlen=_MOST_FOLDERS)

    def run(self, text: str, offset: int) -> None:
        previous = "\n"
        for words, operator, outputs in shell.commands(text, offset):
            self._note_folders(posixpath.dirname(self._spelled(each)) for each in outputs)
            self._run_command(self._after_keywords(words), is_conditional=previous in ("&&", "||"))
            if operator == "(":
                self._open("(")
            elif operator == ";;":
                self._forget_branch()
            elif operator == ")" and self._blocks and self._blocks[-1].keyword == "(":  # else a `case` pattern
                self._close()
            previous = operator

    def _spelled(self, word: Word) -> str:
        """A variable that is not known keeps its name, so that two uses of it compare equal."""
        values = {name: self._variables.get(name, UNKNOWN) for name in _VARIABLE.findall(word.text)}
        return word.expanded({name: f"${name}" if UNKNOWN in value else value for name, value in values.items()})

    def _note_folders(self, paths: Iterable[str]) -> None:
        known = (each for each in paths if UNKNOWN not in each and len(each) < _LONGEST_PATH)
        self._made.extend(each for each in known if each and not each.startswith(("-", "/dev")))

    def _forget_folders(self, is_stale: Callable[[str], bool]) -> None:
        self._made = deque(filterfalse(is_stale, self._made), maxlen=_MOST_FOLDERS)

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
        self._blocks.append(_Block(keyword, self._folder, len(self.launches), dict(self._variables), set()))

    def _forget_branch(self) -> None:
        """A command that only grew in the branch still begins as it did."""
        for name in self._blocks[-1].assigned if self._blocks else ():
            before, after = self._blocks[-1].known.get(name, ""), self._variables.pop(name, "")
            if " " in before and name != MASK and after.startswith(before):
                self._variables[name] = f"{before.removesuffix(_MORE)}{_MORE}"

    def _close(self) -> None:
        self._forget_branch()
        if not self._blocks:
            return
        block = self._blocks.pop()
        if block.keyword == "(":
            self._folder = block.folder
        elif block.keyword in _LOOPS and block.assigned & block.known.keys():  # later rounds see other values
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
        elif name == "eval":
            self._evaluate(words[1:], assignments)
        elif name in ("source", "."):
            self._variables.clear()
        elif name in ("cd", "pushd") and len(words) > 1:
            self._folder = posixpath.join(self._folder, words[-1].expanded(self._variables))
            self._forget_folders(lambda path: not path.startswith(("/", "$")))
        elif name == "rmdir" or (name == "rm" and any(_RECURSIVE.match(each.text) for each in words)):
            self._made.clear()
        elif name == "mkdir":
            self._note_folders(map(self._spelled, words[1:]))
        elif name not in _RUN_NOTHING:
            self._launch(words, assignments)

    def _evaluate(self, words: list[Word], assignments: list[Word]) -> None:
        """The text that `eval` reads has no place in the file, so its masks cannot be pointed to."""
        text = " ".join([*(each.text for each in assignments), *(each.expanded(self._variables) for each in words)])
        known = len(self.launches)
        for command in islice(shell.commands(text[:_LONGEST_VALUE]), _MOST_PROGRAMS):
            if all(each.text != "eval" for each in command.words):
                self._run_command(command.words, is_conditional=False)
        self.launches[known:] = [replace(launch, mask=None) for launch in self.launches[known:]]
        if len(self.launches) == known:  # it may set anything, as `eval "$(conda shell.bash hook)"` does
            self._variables.clear()
        elif MASK in text:
            self._variables.pop(MASK, None)

    def _assign(self, word: Word, exports: bool, is_conditional: bool) -> None:
        match = _ASSIGNMENT.match(word.text)
        name = match[1] if match else word.text
        self._is_exported |= exports and name == MASK
        if match:
            value = word.expanded(self._variables).partition("=")[2]
            if match[2]:  # without a value, it adds to an array
                value = self._variables.get(name, UNKNOWN) + value if value and name != MASK else UNKNOWN
            self._variables[name] = UNKNOWN if is_conditional or len(value) > _LONGEST_VALUE else value
            self._forget_folders(lambda path: f"${name}" in path)
            for block in self._blocks:
                block.assigned.add(name)
            if self._is_ranked(word):
                self._ranked.add(name)
            elif not self._blocks and not is_conditional:
                self._ranked.discard(name)
            if name == MASK:
                self._mask = Mask(value, word.start, word.start + len(word.text))

    def _is_ranked(self, assignment: Word) -> bool:
        value = assignment.text.partition("=")[2]
        return reads_rank(value) or ("$" in value and not self._ranked.isdisjoint(_VARIABLE.findall(value)))

    def _masks_by_rank(self, assignments: list[Word]) -> bool:
        given = [word for word in assignments if word.text.startswith(f"{MASK}=")]
        return self._is_ranked(given[-1]) if given else self._is_exported and MASK in self._ranked

    def _mask_with(self, assignments: list[Word]) -> Mask | None:
        is_known = self._is_exported and self._variables.get(MASK, UNKNOWN) != UNKNOWN
        mask = self._mask if is_known else None
        for word in assignments:
            if word.text.startswith(f"{MASK}="):
                mask = Mask(word.expanded(self._variables).partition("=")[2], word.start, word.start + len(word.text))
        return mask if mask and _is_literal(mask.value) else None

    def _picks_gpu(self, assignments: list[Word]) -> bool:
        exported = [self._mask.value] if self._mask and self._is_exported else []
        given = [word.expanded(self._variables) for word in assignments if word.text.startswith(f"{MASK}=")]
        return any("," not in each for each in (exported + given)[-1:])

    def _fields(self, words: list[Word]) -> list[str]:
        """A variable without quotes may hold several words, and so may the command of `bash -c`."""
        fields: list[str] = []
        for word in words:
            text = word.expanded(self._variables)
            is_split = _ONE_VARIABLE.fullmatch(word.text) or fields[-2:] in (["bash", "-c"], ["sh", "-c"])
            fields += text.replace("\\\n", " ").split() if is_split else [text]
        return fields

    def _launch(self, words: list[Word], assignments: list[Word]) -> None:
        mask = self._mask_with(assignments)
        settings = [
            *(word.text for word in assignments),
            *(f"{name}={value}" for name, value in self._variables.items()),
        ]
        arguments = self._fields(words)
        if not arguments:
            return
        is_launcher = bool(
            _LAUNCHER.fullmatch(posixpath.basename(arguments[0]))
            or arguments[0].endswith(".py")
            or re.fullmatch(r'"?\$\{?PYTHON\w*\}?"?', words[0].text)
        )
        known, is_masked = len(self.launches), self._masks_by_rank(assignments)
        for index, argument in enumerate(arguments):
            if index and arguments[index - 1] in ("-m", "--module") and not _LAUNCHER_MODULE.fullmatch(argument):
                program = argument.replace(".", "/") + ".py"
            elif argument.endswith(".py") and not argument.startswith("-"):
                program = argument
            else:
                is_launcher = is_launcher and not argument.startswith(_CHOOSES_GPUS)
                continue
            launch = Launch(program, self._folder, mask if is_launcher else None)
            launch = replace(launch, picks_gpu=self._picks_gpu(assignments), has_one_gpu_each=is_masked)
            if self._made:
                spelled = " ".join(map(self._spelled, words)).split()
                launch = replace(launch, folders=folders_for(spelled, self._made))
            self.launches.append(as_commanded(launch, mask, settings, arguments[:index], arguments[index + 1 :]))
            if is_launcher or len(self.launches) - known == _MOST_PROGRAMS:
                return  # further files are the program's own arguments
        is_open = len(self.launches) == known and UNKNOWN in arguments[1:]
        if is_open and ranks_started_by([*arguments, UNKNOWN], mask) is RankCount.SEVERAL:  # as in `torchrun "$@"`
            self.launches.append(Launch(UNKNOWN, self._folder, None, RankCount.SEVERAL))
        elif is_masked and len(self.launches) == known and any(_OWN_ARGUMENTS.search(each.text) for each in words):
            self.launches.append(Launch(UNKNOWN, self._folder, None, has_one_gpu_each=True))  # as in `exec "$@"`
