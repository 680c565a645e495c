"""Writes the `Trainer` for a Lightning module."""

from collections.abc import Sequence
from typing import NamedTuple

from gpulint.plan.recipes.names import listed, wrapped

_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed", "bf16-true": "bf16-true"}
_IN_PLACE = '''class InPlace(SingleDeviceStrategy):
    """Lightning would move the whole model to one GPU, and afterwards to the CPU."""

    def model_to_device(self):
        pass

    def teardown(self):
        pass


'''


class Trainers(NamedTuple):
    """The code defines `trainer_for(model)`."""

    package: str
    """`lightning.pytorch` or `pytorch_lightning`, whose `Trainer` takes only its own modules."""
    precision: str

    def single(self, batch: int) -> str:
        return self._code(1, batch, '"auto"')

    def ddp(self, gpus: int, batch: int, has_unused_weights: bool) -> str:
        return self._code(gpus, batch, '"ddp_find_unused_parameters_true"' if has_unused_weights else '"ddp"')

    def fsdp(self, units: Sequence[str], gpus: int, batch: int) -> str:
        body = (
            wrapped(f"    names = {listed(units)}", " " * 8) + "\n    blocks = set(map(model.get_submodule, names))\n"
        )
        body += (
            "    strategy = FSDPStrategy(auto_wrap_policy=lambda module, recurse, **_: recurse or module in blocks)\n"
        )
        return self._code(gpus, batch, "strategy", "FSDPStrategy", body)

    def split(self, batch: int) -> str:
        """To follow the code that defines `distribute`."""
        body = '    strategy = InPlace(torch.device("cuda", 0))\n    distribute(model)\n'
        return self._code(1, batch, "strategy", "SingleDeviceStrategy", body, _IN_PLACE)

    def _code(self, gpus: int, batch: int, strategy: str, kind: str = "", body: str = "", classes: str = "") -> str:
        imports = f"from {self.package}.strategies import {kind}\n" if kind else ""
        precision = _PRECISIONS[self.precision]
        return f'''from {self.package} import Trainer
{imports}

{classes}def trainer_for(model):
    """Give the loader a batch size of {batch}."""
{body}    return Trainer(accelerator="gpu", devices={gpus}, strategy={strategy}, precision="{precision}")
'''
