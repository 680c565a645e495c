"""What the names around a file's path suggest about its content, and about who uses it."""

import re
from collections.abc import Iterable
from functools import cache

from gpulint.analysis.guesses.names import any_matches

_CHECKPOINT = re.compile(r"ckpt|checkpoint|resume|weight|state|snapshot|pretrain|model", re.I)
_CHECKPOINT_FILE = re.compile(
    r"((best|last|latest|final|pytorch)[-_])?(ckpt|checkpoint|snapshot|model|weights)"
    r"([-_.]?(best|last|latest|final|epoch|step|iter|\{\}|\d+))*\.(pt|pth|pth\.tar|ckpt|bin|safetensors)",
    re.I,
)
_LOCAL_COPY = re.compile(r"cache|download|te?mp|data|scratch|local", re.I)
_PLAIN_STATE = re.compile(r"rng|random|scaler|schedul|training_args|vocab|metadata|(?<![a-z])stats?(?![a-z])", re.I)
_RESUMED = re.compile(r"resume|restore|snapshot|latest|last|best|continue", re.I)
_PUBLISHED = re.compile(r"pre_?train|download|url|hub", re.I)
_COMMON_KEY = re.compile(r"[a-z]*|.*(state|dict|ema|model).*", re.I)
_SETTINGS_FILE = re.compile(r"(config|args|params|settings|options)\.(json|ya?ml|txt)$", re.I)
_RESULTS = re.compile(r"predict|result|output(?!_?dir|_?path|_?file)|score", re.I)
_LOCK = re.compile(r"(?<![bc])lock", re.I)
_TAKES_TURNS = re.compile(r"first|(?<![bc])lock|zero|rank|master|main|leader|turn|serial|barrier|sync", re.I)
_WAITS = re.compile(
    r"sleep|wait|(?<![bc])lock|acquire|poll|^(fit|train|evaluate|validate|predict|test|run|launch|setup|initialize|step)$"
    r"|(save|load)_(checkpoint|state|model)$|^init_|^prepare|fully_shard|parallelize",
    re.I,
)
_MAIN_PROCESS = re.compile(r"(process|global|rank)_zero|is_(local_)?main_process|^should_save$|(local|global)_rank")
_PROCESS_NUMBER = re.compile(r"rank|proc(ess)?_(index|idx?)", re.I)
_WRITER = re.compile(r"save|dump|write", re.I)


def is_checkpoint(names: Iterable[str]) -> bool:
    return any_matches(_CHECKPOINT, names)


def is_checkpoint_file(name: str) -> bool:
    """With `{}` for its unknown parts. `model_args.bin` is none."""
    return _CHECKPOINT_FILE.fullmatch(name) is not None


def is_local_copy(names: Iterable[str]) -> bool:
    """Downloads and caches are often meant to be on each machine's own disk."""
    return any_matches(_LOCAL_COPY, names)


def holds_plain_state(names: Iterable[str]) -> bool:
    """Numbers and CPU tensors only."""
    return any_matches(_PLAIN_STATE, names)


def is_resumed(names: Iterable[str]) -> bool:
    """Written by an earlier run of the same training."""
    return any_matches(_RESUMED, names)


def continues_run(option: str) -> bool:
    """Its file is one that the program itself has saved."""
    return "resume" in option.lower() and not is_published([option])


def is_published(names: Iterable[str]) -> bool:
    """Made by someone else, so that nothing shows where its tensors were."""
    return any_matches(_PUBLISHED, names)


def is_own_weights_key(key: str) -> bool:
    """Unlike `model` or `state_dict`, which many projects' checkpoints have, it shows who wrote the file."""
    return is_checkpoint([key]) and _COMMON_KEY.fullmatch(key) is None


def holds_results(names: Iterable[str]) -> bool:
    return any_matches(_RESULTS, names)


def holds_settings(file_name: str) -> bool:
    return _SETTINGS_FILE.search(file_name) is not None


def names_lock(name: str) -> bool:
    return _LOCK.search(name) is not None


def takes_turns(context_manager: str) -> bool:
    """It may let one rank into its block before the others."""
    return _TAKES_TURNS.search(context_manager) is not None


@cache
def may_wait(function: str) -> bool:
    """An unseen function that polls, locks, or runs a framework's collectives."""
    return _WAITS.search(function) is not None


def names_main_process(names: Iterable[str]) -> bool:
    return any_matches(_MAIN_PROCESS, names)


def names_process_number(names: Iterable[str]) -> bool:
    return any_matches(_PROCESS_NUMBER, names)


def is_writer(function: str) -> bool:
    return _WRITER.search(function) is not None
