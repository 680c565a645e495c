"""What names suggest about sharding and about filling a model's weights. These guesses only ever silence a rule."""

import re

from gpulint.analysis.guesses.conditions import may_choose_parallelism, names_strategy
from gpulint.analysis.guesses.names import any_matches
from gpulint.semantic.uses import Uses

_SHARDING = re.compile(r"zero(_?3|_stage|_opt)|stage|gather|dtensor|mesh|(^|_)(ds|tp)($|_)|engine", re.I)
_LOADS = re.compile(r"(^|_)load($|_)|set_(model_)?state_dict|restore|resume|from_pretrained|broadcast", re.I)
_LOADS_DATA = re.compile(r"load_(\w+_)?(data(sets?)?|from_disk|tokens|vocab|tokenizer)$", re.I)


def may_choose_sharding(test: Uses) -> bool:
    return names_strategy(test) or may_choose_parallelism(test) or any_matches(_SHARDING, test.words, test.strings)


def may_load_weights(function: str) -> bool:
    return _LOADS.search(function) is not None and _LOADS_DATA.search(function) is None


def may_initialise_weights(function: str) -> bool:
    return "init" in function or "reset" in function
