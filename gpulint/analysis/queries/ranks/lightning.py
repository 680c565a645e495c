"""Questions about Lightning's `Trainer`."""

from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Items, integer_of, options_of, text_of
from gpulint.analysis.interpreter.apis.frameworks.lightning import has_one_process
from gpulint.libraries.lightning import TRAINER
from gpulint.semantic.scopes import name_at


def runs_on_several_devices(trainer: Instance, library: str = TRAINER) -> bool:
    """Whether it is told to, or is given a strategy that has no other purpose."""
    if trainer.library != library or trainer.built_with is None:
        return False
    keywords = trainer.built_with.keywords
    devices, strategy = keywords.get("devices") or keywords.get("gpus"), keywords.get("strategy")
    count = len(devices.items) if isinstance(devices, Items) and devices.exact else integer_of(devices)
    if count is not None and devices is not None and (devices.sure or count not in (0, 1)):
        return count not in (0, 1) and text_of(strategy) != "dp"
    names = (text_of(each) or "" for each in (options_of(strategy) if strategy else ()))
    built = name_at(trainer.built_with.site_of(None, "strategy"))
    return any(each.lower().startswith(("ddp", "fsdp", "deepspeed")) for each in (*names, built))


def only_gpu_of(trainer: Instance) -> int | None:
    """The GPU of a trainer that is sure to have one process."""
    if trainer.built_with is None or not has_one_process(trainer):
        return None
    devices = trainer.built_with.keywords.get("devices") or trainer.built_with.keywords.get("gpus")
    return integer_of(devices.items[0]) if isinstance(devices, Items) and devices.items else 0
