"""What names suggest in code that uses Accelerate or transformers."""

import re

from gpulint.analysis.domain.values import Certainty, RankTest
from gpulint.analysis.guesses.names import any_matches
from gpulint.libraries.torch.distributed import RankScope
from gpulint.semantic.scopes import uses_in
from gpulint.semantic.uses import Uses
from gpulint.syntax.sites import Site

_SET_UP = re.compile(r"fsdp|deepspeed|distributed_type|zero_?(3|stage|opt)|shard|(^|_)(ds|z3|stage)($|_)", re.I)
_RANK_COUNT = re.compile(r"world|n(um)?_?(proc|gpu|device|replica|rank)|device_count|gpus|dp_size", re.I)


def asks_how_it_runs(test: Uses) -> bool:
    return any_matches(_SET_UP, test.words, test.strings)


def counts_ranks(uses: Uses) -> bool:
    return any_matches(_RANK_COUNT, uses.words, uses.strings)


def guess_for_option(name: str, site: Site) -> RankTest | None:
    """`should_save` of a `TrainerControl` holds on every rank, so only that of options is a test."""
    if name != "should_save" or uses_in(site.module).packages.isdisjoint(("transformers", "trl")):
        return None
    return RankTest(site, RankScope.GLOBAL, main=True, certainty=Certainty.GUESSED)
