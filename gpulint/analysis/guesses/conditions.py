"""What the names in a test of unknown outcome suggest that it decides. No finding starts from these guesses."""

import re

from gpulint.analysis.guesses.names import any_matches
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes

_RANK = re.compile(
    r"rank|master|(?<!do)(?<!re)main|primary|chief|zero(?!_?shot)|leader|root|should_(save|log)|gpu|proc_id"
    r"|(?<!pre)(?<!post)(?<!pre_)(?<!post_)process(?!or|ed)",
    re.I,
)
_PARALLEL = re.compile(
    r"distrib|parallel|ddp|fsdp|deepspeed|^dp|gpu|cuda|multi|world|rank|device|module|wrap|dist($|_)", re.I
)
_PHASE = re.compile(r"train(?!able)|eval|test|infer|phase|mode$", re.I)
_USUAL = re.compile(r"^((do|is)_)?train(ing)?$|^fit$|resum", re.I)
_TRAINING = re.compile(r"_?((do|is|in)_?)?train(ing)?(_?mode)?|is_grad_enabled", re.I)
_OTHER_STRATEGY = re.compile(r"fsdp|deepspeed|xla|tpu|sagemaker|horovod|megatron", re.I)
_DDP = re.compile(r"((py)?torch[-_])?ddp", re.I)
_ADAPTER = re.compile(r"lora|peft|adapter", re.I)
_STRATEGY = re.compile(r"ddp|shard|strategy|parallel|wrap|backend|mode$", re.I)


def may_single_out_a_rank(test: Uses) -> bool:
    return any_matches(_RANK, test.words, test.strings)


def may_choose_parallelism(test: Uses) -> bool:
    return any_matches(_PARALLEL, test.words, test.strings)


def chooses_phase(test: Uses) -> bool:
    """Such a test tends to have one answer in each script."""
    return any_matches(_PHASE, test.words, test.strings)


def rules_out_training(test: nodes.Node, holds: bool) -> bool:
    """As when `model.training` or `phase == "train"` fails."""
    if isinstance(test, nodes.Compare) and test.operators in (["=="], ["!="]):
        is_phase = any(getattr(each, "value", None) in ("train", "training") for each in test.operands)
        return is_phase and holds is (test.operators == ["!="])
    return not holds and _TRAINING.fullmatch(nodes.last_name(test)) is not None


def is_usual_choice(test: Uses) -> bool:
    """Whoever has a trainer trains with it, and one day resumes."""
    return any_matches(_USUAL, test.words, test.strings)


def chooses_other_strategy(test: Uses) -> bool:
    return any_matches(_OTHER_STRATEGY, test.words, test.strings)


def is_ddp(strategy: str) -> bool:
    return _DDP.fullmatch(strategy) is not None


def chooses_adapter(test: Uses) -> bool:
    return any_matches(_ADAPTER, test.words, test.strings)


def names_strategy(test: Uses) -> bool:
    return chooses_other_strategy(test) or any_matches(_STRATEGY, test.words, test.strings)


def may_ask_for_group(test: Uses) -> bool:
    """As `is_initialized()` does."""
    return any("init" in word for word in test.words)
