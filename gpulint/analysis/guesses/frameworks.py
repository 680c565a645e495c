"""What names suggest in code that uses Accelerate or transformers."""

import re

from gpulint.analysis.domain.answers import implies
from gpulint.analysis.domain.values import Certainty, Condition, RankTest
from gpulint.analysis.guesses.names import any_matches
from gpulint.libraries.others import LOOP_OWNERS
from gpulint.libraries.torch.distributed import RankScope
from gpulint.semantic.scopes import uses_in
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SET_UP = re.compile(r"fsdp|deepspeed|distributed_type|zero_?(3|stage|opt)|shard|(^|_)(ds|z3|stage)($|_)", re.I)
_PLUGIN_SWITCH = re.compile(r"((use|with|enable|is)_)?(fsdp|deepspeed)(_enabled?)?", re.I)
_PLUGIN_IN_USE = re.compile(r"((\w+_)?(use|using|with|enable|is)_)?(fsdp|deepspeed)(_enabled?|_plugin)?", re.I)
_RANK_COUNT = re.compile(r"world|n(um)?_?(proc|gpu|device|replica|rank)|device_count|gpus|dp_size", re.I)


def asks_how_it_runs(test: Uses) -> bool:
    return any_matches(_SET_UP, test.words, test.strings)


def plugin_switched_off(condition: Condition) -> str | None:
    """The keyword of the plugin that is not in use past this test, as in the `else` of `if args.deepspeed`."""
    node, holds = condition.site.node, condition.holds
    while isinstance(node, nodes.Unary) and node.operator == "not":
        node, holds = node.operand, not holds
    switch = _PLUGIN_SWITCH.fullmatch(nodes.last_name(node)) if nodes.dotted(node) and not holds else None
    return f"{switch[3].lower()}_plugin" if switch else None


def switches_plugin_on(condition: Condition) -> bool:
    """Past this test the model is sharded, as in `if use_deepspeed` or `if kind == DistributedType.FSDP`."""
    return implies(condition.site.node, condition.holds, _asks_for_plugin)


def _asks_for_plugin(test: nodes.Node, holds: bool) -> bool:
    if isinstance(test, nodes.Compare) and test.operators in (["=="], ["is"], ["!="], ["is not"]):
        left, right = test.operands
        is_equal = (test.operators[0] in ("==", "is")) is holds
        if isinstance(right, nodes.Constant) and not isinstance(right.value, str):
            return implies(left, is_equal is bool(right.value), _asks_for_plugin)
        return implies(right, is_equal, _asks_for_plugin)
    name = str(test.value) if isinstance(test, nodes.Constant) else nodes.last_name(test)
    return holds and _PLUGIN_IN_USE.fullmatch(name) is not None


def counts_ranks(uses: Uses) -> bool:
    return any_matches(_RANK_COUNT, uses.words, uses.strings)


def guess_for_option(name: str, site: Site) -> RankTest | None:
    """`should_save` of a `TrainerControl` holds on every rank, so only that of options is a test."""
    if name != "should_save" or uses_in(site.module).packages.isdisjoint(("transformers", "trl")):
        return None
    return RankTest(site, RankScope.GLOBAL, main=True, certainty=Certainty.GUESSED)


def has_loop_owner(uses: Uses) -> bool:
    """A framework or a trainer may run the training loop."""
    return not uses.packages.isdisjoint(LOOP_OWNERS) or any(word.endswith("Trainer") for word in uses.words)


def names_deepspeed(uses: Uses) -> bool:
    return any("deepspeed" in each for each in (*uses.words, *uses.strings, *uses.packages))
