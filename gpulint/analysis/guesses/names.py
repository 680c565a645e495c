"""What the name of a variable, function, class or file suggests about the data that it stands for."""

import re
from collections.abc import Iterable
from functools import cache

from gpulint.libraries.words import words
from gpulint.semantic.uses import Uses

_OPTION_HOLDERS = words("args opt opts options cfg config conf flags hparams params")
_MODEL = re.compile(r"(^|_)(model|net|network|unet|generator|discriminator|encoder|decoder|transformer|vae)$", re.I)
_NOT_A_MODEL = re.compile(r"^$|opt|sched|load|dl$|dl_|data|iter|scaler|batch|obj|arg|item|ds$", re.I)
_NOT_A_TENSOR = re.compile(
    r"^(n|k|i|j|h|w|b|t|p|dim|axis|eps|args|opt|cfg|config|self|cls|ctx|device|dtype|mode|name|path|epoch|step)$"
    r"|^(num|n|max|min|use|is)_|(size|shape|len|length|dim|count|flag|rate|scale|factor|list|dict|steps?)$",
    re.I,
)
_NUMBER = re.compile(
    r"alpha|beta|gamma|sigma|lam|tau|temp|strength|ratio|weight|prob|value|amount|level|time|margin|thresh|lr$", re.I
)
_TENSOR = re.compile(
    r"^[xyzqv](_?\w|\d*)$|inp|out|im(g|age)|feat|hidden|emb|token|logit|pred|tensor|src|query|audio|data|batch$", re.I
)
_HOST_SIDE = re.compile(
    r"(^|_)(lens?|lengths?|sizes?|shapes?|idx|idxs|inds?|index|indexes|indices|counts?|offsets?|splits?|thw|cpu)($|_)"
    r"|seqlen|[xyi]lens",
    re.I,
)
_GIVEN_VALUE = re.compile(
    r"(^|_)(path|file|dir|folder|ckpt|checkpoint|weights|name|limit|steps|every|interval|freq|datasets?)$|^(num|max)_",
    re.I,
)
_COUNTER = re.compile(r"(^|_)(epoch|step|iter(ation)?|batch_idx|seed)s?$", re.I)
_PROVIDES_DATA = re.compile(r"(loader|dataset)s?$|^_?(format|collate|prepare|preprocess|move)_batch", re.I)
_TEST_NAME = re.compile(r"(^|/)test_[^/]*$|_tests?(_[^/]*)?\.py$")
_TEST_PATH = re.compile(r"(^|/)tests?/(.*/)?test_[^/]*$")
_SETUP = re.compile(r"set_?up|init|build|prepare|configure|wrap|create|parallel|distribut|ddp|compile|^_?load")


def any_matches(pattern: re.Pattern[str], *groups: Iterable[str]) -> bool:
    return any(pattern.search(name) for group in groups for name in group)


def holds_options(name: str) -> bool:
    return name in _OPTION_HOLDERS


def may_hold_settings(name: str) -> bool:
    """As `training_args` and `model_cfg` do."""
    return holds_options(name.rpartition("_")[2]) or name.endswith(("cfgs", "configs", "_kwargs"))


def is_distributed_flag(name: str) -> bool:
    """It says whether there is a process group, and not how large that is."""
    return name.lower().endswith(("distributed", "ddp", "initialized"))


def is_model(name: str) -> bool:
    return _MODEL.search(name) is not None and may_be_model(name)


def is_pipeline(name: str) -> bool:
    return not {"pipe", "pipeline"}.isdisjoint(name.lower().split("_"))


def may_be_model(name: str) -> bool:
    return _NOT_A_MODEL.search(name) is None


def is_preprocessor(name: str) -> bool:
    return name.lower().endswith(("processor", "feature_extractor"))


def is_loader(name: str) -> bool:
    return "loader" in name or name.endswith("dl")


def provides_data(method: str) -> bool:
    return _PROVIDES_DATA.search(method) is not None


def is_tensor_or_model(name: str) -> bool:
    return re.search(r"tensor|model|net$|chunk", name, re.I) is not None


def is_optimizer(name: str) -> bool:
    return "optim" in name.lower() or "opt" in name.lower().split("_")


def is_scheduler(name: str) -> bool:
    return "sched" in name.lower()


def runs_backward_and_steps(callee: str) -> bool:
    """As timm's `NativeScaler` does when it is called with a loss and an optimizer."""
    return callee.lower().endswith("scaler")


@cache
def may_be_tensor(name: str) -> bool:
    return _NOT_A_TENSOR.search(name) is None


def is_main_tensor(name: str) -> bool:
    return _TENSOR.search(name) is not None


def may_be_number(name: str) -> bool:
    return _NUMBER.search(name) is not None


def may_be_flag(name: str) -> bool:
    """Unlike a path or an amount, which a run may simply be given."""
    return _GIVEN_VALUE.search(name) is None


def is_counter(name: str) -> bool:
    return _COUNTER.search(name) is not None


def is_cpu_copy(name: str) -> bool:
    return "cpu" in name.lower().split("_")


def is_dtype(name: str) -> bool:
    return "dtype" in name


@cache
def stays_on_host(name: str) -> bool:
    """Such tensors are often kept on the CPU on purpose."""
    return _HOST_SIDE.search(name) is not None


def is_about_gpus(name: str) -> bool:
    return "gpu" in name.lower() or "device" in name.lower()


def lists_gpus(statement: Uses) -> bool:
    return any(is_about_gpus(word) or word.endswith(("ids", "Parallel")) for word in statement.words)


def is_cuda_flag(name: str) -> bool:
    """It says whether to use a GPU, not how many."""
    return name.lower().strip("_").removeprefix("use_").removeprefix("is_") in ("cuda", "gpu")


def is_about_cuda(test: Uses) -> bool:
    return any("cuda" in word.lower() or "gpu" in word.lower() for word in (*test.words, *test.strings))


def is_export_file(path: str) -> bool:
    """Models are exported on the CPU."""
    return "onnx" in path.lower()


def tests_version(uses: Uses) -> bool:
    return any("version" in name.lower() for name in uses.words)


def reads_lightning_version(uses: Uses) -> bool:
    """As `pl.__version__` and `metadata.version("lightning")` do."""
    return "__version__" in uses.words or (
        tests_version(uses) and any(each.endswith("lightning") for each in uses.strings)
    )


def is_wrapper_class(name: str) -> bool:
    return name.endswith(("DataParallel", "DDP"))


def is_test_file(path: str) -> bool:
    return _TEST_PATH.search(path) is not None


def may_be_test_file(path: str) -> bool:
    """Scripts that evaluate a model are named so too."""
    return _TEST_NAME.search(path) is not None


@cache
def sets_up(method: str) -> bool:
    """Such a method runs before the others, which see what it stores."""
    return _SETUP.search(method) is not None


def names_device(uses: Uses) -> bool:
    return any("device" in word for word in uses.words)


def names_freezing(uses: Uses) -> bool:
    return any("freeze" in word for word in uses.words)


def names_reduction(uses: Uses) -> bool:
    return any("reduce" in each for each in uses.called)


def may_switch_to_training(function: str) -> bool:
    return "train" in function
