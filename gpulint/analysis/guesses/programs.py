"""Which code is worth following far. A wrong guess here costs time or a finding, but states nothing."""

import re
from functools import cache

from gpulint.libraries.torch.distributed import GROUP_FUNCTIONS, RANK_VARIABLES
from gpulint.libraries.words import words
from gpulint.semantic.effects import STARTS_RUN, Effect, own_effects
from gpulint.semantic.remembering import remembered
from gpulint.semantic.uses import Uses

_RUN_WORDS = words("accelerator Accelerator local_rank global_rank get_rank rank")
_RUN_CALLS = words("set_device spawn backward cuda load_state_dict reduce")
_RUN_CALL = re.compile(r"(DataParallel|DDP|FSDP|Trainer|Sampler|barrier)$|(ddp|distributed)(_[a-z]+)?$|all_gather")
_RUN_EFFECTS = STARTS_RUN | {Effect.COMMUNICATES}
_MOST_CALLS_OF_A_QUERY = 4


@remembered(8192)
def drives_run(uses: Uses) -> bool:
    return (
        not _RUN_EFFECTS.isdisjoint(own_effects(uses))
        or not _RUN_WORDS.isdisjoint(uses.words)
        or not _RUN_CALLS.isdisjoint(uses.called)
        or any(map(_is_run_call, uses.calls))
        or any(map(_tests_for_main, uses.words))
    )


@cache
def _tests_for_main(word: str) -> bool:
    return word.startswith(("is_main", "is_master"))


@cache
def _is_run_call(call: str) -> bool:
    return "dist." in call or "distributed." in call or _RUN_CALL.search(call) is not None


@remembered(8192)
def may_wrap(uses: Uses) -> bool:
    """Also through a subclass of a wrapper, which tends to keep the end of its name."""
    return Effect.WRAPS in own_effects(uses) or any(
        each.endswith(("DataParallel", "DDP", "FSDP")) for each in uses.called
    )


@remembered(8192)
def may_start_run(uses: Uses) -> bool:
    return not STARTS_RUN.isdisjoint(own_effects(uses)) or may_wrap(uses)


@remembered(8192)
def may_choose_device(uses: Uses) -> bool:
    """Or need other ranks."""
    return (
        not own_effects(uses).isdisjoint((Effect.PLACES, Effect.COMMUNICATES))
        or not uses.called.isdisjoint(("parameters", "pad_packed_sequence"))
        or not uses.words.isdisjoint(("dist", "distributed"))
    )


@remembered(8192)
def may_name_gpu(uses: Uses) -> bool:
    """Itself, or through a tensor type that is kept in a variable."""
    return uses.names_cuda or any(each == "type" or each.endswith(("Tensor", "dtype")) for each in uses.called)


def may_test_rank(uses: Uses) -> bool:
    return any(part in word.lower() for word in uses.words for part in ("rank", "main_process", "is_master"))


@remembered(8192)
def tells_rank(uses: Uses) -> bool:
    """A function that does no more than report the rank, the number of ranks, or whether there is a group."""
    asks = (
        may_test_rank(uses)
        or not uses.strings.isdisjoint(RANK_VARIABLES)
        or not uses.called.isdisjoint(GROUP_FUNCTIONS)
    )
    return asks and not own_effects(uses) and len(uses.calls) <= _MOST_CALLS_OF_A_QUERY
