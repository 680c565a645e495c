"""What names suggest about what data is for, and how it is divided between the ranks."""

import re
from collections.abc import Iterable
from functools import cache

from gpulint.analysis.guesses.names import any_matches
from gpulint.semantic.uses import Uses

_DATA_PIPELINE = re.compile(
    r"transform(?!er)|augment|dataset|preprocess|collat|(^|/)data/|feature_?extract|processing", re.I
)
_PER_RANK_DATA = re.compile(r"shard|partition|split_by|rank|distributed|stream|webdataset|iterable", re.I)
_OWN_STREAM = re.compile(
    r"rand|shuffl|rng|seed|choice|sample\b|generator|process|node|dist$|queue|socket|recv|environ", re.I
)
_WORLD_SIZE = re.compile(r"world_size|num_replicas|num_processes")
_OWN_SHARE = re.compile(r"rank|process_index|offset|shard_?i", re.I)
_EVALUATION = re.compile(r"(^|[^a-z])(val|test|eval|dev(?!ice))", re.I)
_SHARE = re.compile(r"loader|dl$|batch|shard|chunk|local|mine|^my_|part|sampler|iter|pbar|progress", re.I)
_CHOOSES_SHARE = re.compile(r"rank|process|world|start|begin|offset|gpu", re.I)
_DATA_SOURCE = re.compile(r"(^|_)(sampler|(data)?loader|dataset)$", re.I)
_END_OF_TRAINING = re.compile(
    r"(^|_)(total|max|last|final|num|n)_(train(ing)?_)?(step|epoch|iter(ation)?)s?$|^epochs$", re.I
)
_DIVIDES_WORK = re.compile(r"split_between|array_split|split_by|shard|chunk|partition", re.I)


@cache
def prepares_data(name: str) -> bool:
    return _DATA_PIPELINE.search(name) is not None


def is_data_source(variable: str) -> bool:
    """A sampler, loader or data set. An `upsampler` is a model."""
    return _DATA_SOURCE.search(variable) is not None


def may_shard_data(uses: Uses) -> bool:
    return any_matches(_PER_RANK_DATA, uses.words)


def may_draw_own_stream(uses: Uses) -> bool:
    """Chance, or a source outside the program, may give each rank other samples."""
    return any_matches(_OWN_STREAM, uses.words)


def names_world_size(uses: Uses) -> bool:
    return any_matches(_WORLD_SIZE, uses.words)


def may_pick_own_share(uses: Uses) -> bool:
    return any_matches(_OWN_SHARE, uses.words, uses.strings)


def names_evaluation(uses: Uses, function: str) -> bool:
    return any_matches(_EVALUATION, uses.words, uses.strings, [function])


def names_training(uses: Uses) -> bool:
    return any("train" in name.lower() for name in (*uses.words, *uses.strings))


def may_be_one_share(names: Iterable[str]) -> bool:
    """One rank's part of the work."""
    return any_matches(_SHARE, names)


def may_choose_share(index: Iterable[str]) -> bool:
    return any_matches(_CHOOSES_SHARE, index)


def divides_work(function: str) -> bool:
    return _DIVIDES_WORK.search(function) is not None


def names_epochs(code: Uses) -> bool:
    return any("epoch" in word.lower() for word in code.words)


def names_end_of_training(code: Uses) -> bool:
    return any_matches(_END_OF_TRAINING, code.words)


def names_sampler(name: str) -> bool:
    return "sampler" in name.lower()
