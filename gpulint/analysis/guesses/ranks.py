"""Ranks, tests of them, and flags for several GPUs, guessed for values whose origin the trace has not seen."""

import re
from functools import cache

from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Certainty, Const, Count, Likely, Rank, RankTest, Slots, Thing, Value
from gpulint.analysis.guesses.names import any_matches
from gpulint.libraries import lightning
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.lightning import FABRIC, TRAINER
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.words import words
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import uses_in
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_RANKS = {
    **dict.fromkeys(words("local_rank local_process_index get_local_rank localrank"), RankScope.LOCAL),
    **dict.fromkeys(words("global_rank world_rank process_index get_global_rank get_world_rank"), RankScope.GLOBAL),
    **dict.fromkeys(words("rank get_rank ddp_rank dist_rank distributed_rank proc_rank"), RankScope.UNKNOWN),
}
_MAIN_TEST = re.compile(
    r"(is_)?(world_|global_|local_)?(main|master|root|primary|chief)_(process|proc|rank|worker)"
    r"|is_(world_|global_|local_)?(main|master|primary|chief|process_zero|rank_?(0|zero)|zero)"
)
_MAIN_ONLY = re.compile(r"(rank_?(zero|0)|master|main|main_process)_only|on_(local_)?main_process|only_.*main")
_MULTI_GPU_FLAG = re.compile(
    r"(is_|use_|using_|with_)?(distributed|ddp|dist|multi_?gpus?|cuda|data_?parallel)(_training|_available|_enabled)?"
    r"|use_gpu|is_dist_avail_and_initialized|is_(dist_)?initialized|multiprocessing_distributed"
)
_SYNCING_CALL = re.compile(
    r"barrier|broadcast|bcast|gather|reduce|sync|scatter|wait_for|recv|average(?!_param)|all_?mean", re.I
)
_COMBINING_CALL = re.compile(r"reduce|gather|barrier|wait_for|no_sync", re.I)
_COUNTS_MACHINES = re.compile(r"^(-*(n|num[-_]?)?nodes|.*(node|machine)[-_]rank|.*num[-_]machines)$", re.I)
_SPANS_MACHINES = re.compile(r"rank|node|^nr$|machine")
_LOW_RANK = re.compile(r"(^|_)lora|svd|low_?rank|matrix_rank|power_?sgd", re.I)
_COUNTS = words("world_size get_world_size num_processes n_gpu n_gpus num_gpus ngpu ngpus ngpus_per_node")
_OBJECTS = {"accelerator": ACCELERATOR, "fabric": FABRIC, "trainer": TRAINER}
_UNSET = (None, 0, -1, 1, False, True)
"""What a rank, a count or a flag starts as, before a launcher or the set-up code replaces it."""


@cache
def _meaning(name: str) -> type[Value] | None:
    name = name.lstrip("_").lower()
    if name in _RANKS:
        return Rank
    if _MAIN_TEST.fullmatch(name):
        return RankTest
    if _MULTI_GPU_FLAG.fullmatch(name):
        return Likely
    return Count if name in _COUNTS else Instance if name in _OBJECTS else None


def guess(name: str, module: nodes.Module, node: nodes.Node) -> Value | None:
    meaning = _meaning(name)
    if meaning is None:
        return None
    name, site, certainty = name.lstrip("_").lower(), Site(module, node), Certainty.GUESSED
    if meaning is Rank and name == "rank" and _is_about_matrices(uses_in(module)) and not _comes_with_count(site):
        return None
    if meaning is Rank:
        return Rank(_RANKS[name], site, certainty=certainty)
    if meaning is RankTest:
        return RankTest(site, _scope_in(name), main=True, certainty=certainty)
    if meaning is Instance:
        if name == "trainer" and lightning.PACKAGES.isdisjoint(uses_in(module).packages):
            return None
        return Instance(Slots[str].made_at(), library=_OBJECTS[name], generic=True, certainty=certainty)
    return Likely(True, certainty=certainty) if meaning is Likely else Count(certainty=certainty)


def guess_in_place_of(value: Value, name: str, module: nodes.Module, node: nodes.Node) -> Value | None:
    """A guess never replaces what is proved, nor what the trace saw being made in a way that it does not model."""
    if type(value) is Thing:
        guessed = guess(name, module, node) if value.from_outside else None
        return None if type(guessed) is Likely and _is_option_of_evaluation(value) else guessed
    if type(value) is Const and (value.value is None or not value.sure):
        guessed = guess(name, module, node)
        is_unset = value.value in _UNSET and not (type(guessed) is Rank and value.value == 1)
        return guessed if is_unset or type(guessed) is Count else None
    return None


def _is_option_of_evaluation(value: Value) -> bool:
    """As `--dist-eval` is, which a job on several GPUs may well leave off."""
    return any("eval" in str(mark.about) for mark in value.marked(Trait.OPTION))


def is_main_test(function: str) -> bool:
    return _MAIN_TEST.fullmatch(function) is not None


def guard_of_decorator(name: str, site: Site) -> RankTest | None:
    return (
        RankTest(site, _scope_in(name), main=True, certainty=Certainty.GUESSED) if _MAIN_ONLY.fullmatch(name) else None
    )


def _scope_in(name: str) -> RankScope:
    return RankScope.LOCAL if "local" in name else RankScope.GLOBAL


@remembered(200)
def _is_about_matrices(module: Uses) -> bool:
    return any_matches(_LOW_RANK, module.words, module.strings)


def _comes_with_count(rank: Site) -> bool:
    """A parameter beside `world_size` is a process's rank, whatever else its module is about."""
    function = rank.function if isinstance(rank.node, nodes.Parameter) else None
    return function is not None and any(each.name == "world_size" for each in function.parameters)


@cache
def may_synchronize(function: str) -> bool:
    return _SYNCING_CALL.search(function) is not None


def only_combines_or_waits(function: str) -> bool:
    """Unlike a broadcast, it gives no rank another's state."""
    return _COMBINING_CALL.search(function) is not None


def spans_machines(uses: Uses) -> bool:
    """As in `node_rank * gpus_per_node + gpu`."""
    return any_matches(_SPANS_MACHINES, uses.words)


def counts_machines(uses: Uses) -> bool:
    return any_matches(_COUNTS_MACHINES, uses.words, uses.strings)


def offers_machines(uses: Uses) -> bool:
    """Away from any test of the job, a bare `nodes` is more often a graph's or a tree's."""
    return any_matches(_COUNTS_MACHINES, uses.words - {"nodes"}, uses.strings - {"nodes"})


def names_rank(uses: Uses) -> bool:
    """A process's, and not that of a matrix, such as `lora_rank`."""
    return any("rank" in word.lower() and not _LOW_RANK.search(word) for word in uses.words)


def reads_process_rank(uses: Uses) -> bool:
    """By name, or by key as in `info["rank"]`."""
    return names_rank(uses) or any(_meaning(each) is Rank for each in uses.strings)


def asks_if_group_runs(code: Uses) -> bool:
    return any(name.endswith("initialized") for name in code.called)
