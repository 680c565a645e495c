"""What names suggest about values that differ between ranks."""

import re

from gpulint.analysis.guesses.names import any_matches, may_be_number, may_be_tensor
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes

_EVENS_OUT = re.compile(
    r"pad|ceil|floor|divmod|total_size|drop_last|even|cycle|repeat|islice|infinite|num_samples", re.I
)
_SCORE = re.compile(
    r"(?<![a-z])(acc|top-?[15k]|f1|auc|map|m?iou|dice|psnr|ssim|bleu|wer|cer|ppl|mae|r?mse|err(or)?)(?![a-z])"
    r"|accura|loss|score|metric|perplex|precision|recall",
    re.I,
)
_LABELS = re.compile(
    r"label|target|weight|proto|cent(er|re)|bank|queue|(^|_)(y|ids?|idx|ind(ex|ices)|masks?|gt|lens?|lengths?|sizes?)($|_)",
    re.I,
)
_CONSTANT_SIDE = re.compile(
    r"detach|no_grad|inference_mode|^data$|arg(max|min|sort)|momentum|teacher|queue|(^|_)ema($|_)|frozen", re.I
)
_PAIRS_UP = re.compile(r"^(matmul|mm|einsum)$|dist($|ance)|(^|_)sim", re.I)


def may_even_out(uses: Uses) -> bool:
    """Whether the code may give each rank as many items as the others."""
    return any_matches(_EVENS_OUT, uses.words)


def rounds(code: nodes.Node) -> bool:
    """As one does to cut a length down to a multiple of the number of ranks."""
    operations = (each for each in nodes.walk(code) if isinstance(each, (nodes.Binary, nodes.Update)))
    divisors = (
        each.right if isinstance(each, nodes.Binary) else each.value
        for each in operations
        if each.operator in ("//", "%")
    )
    return any(not isinstance(each, nodes.Constant) for each in divisors)


def may_run_backward(uses: Uses) -> bool:
    return any("backward" in name for name in uses.called)


def names_score(uses: Uses) -> bool:
    return any_matches(_SCORE, uses.words, uses.strings)


def names_best(uses: Uses) -> bool:
    """As in `score > best_score`."""
    return any("best" in name.lower() for name in (*uses.words, *uses.strings))


def only_shows(node: nodes.Node) -> bool:
    """A call of `print`, or of a logger's method for a message."""
    return isinstance(node, nodes.Call) and nodes.last_name(node) in ("print", "pprint", "debug", "info", "warning")


def holds_features(parameter: str) -> bool:
    return may_be_tensor(parameter) and not may_be_number(parameter) and _LABELS.search(parameter) is None


def may_cut_on_purpose(uses: Uses) -> bool:
    return any_matches(_CONSTANT_SIDE, uses.words)


def computes_loss(name: str) -> bool:
    return "loss" in name.lower() or "criterion" in name.lower()


def pairs_samples_up(function: str) -> bool:
    """It scores each row of one argument against each row of another."""
    return _PAIRS_UP.search(function) is not None


def is_seeder(function: str) -> bool:
    return "seed" in function.lower()


def may_set_stream(name: str) -> bool:
    """As `set_rng_state` and `synchronize_rng_states` do."""
    return name == "default_generator" or "rng" in name.lower().split("_")


def may_seed(function: str) -> bool:
    return is_seeder(function) or "determinism" in function


def names_seed(uses: Uses) -> bool:
    return any("seed" in word.lower() or "rng" in word.lower() or "determinis" in word for word in uses.words)
