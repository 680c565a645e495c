"""Whether a finding can start in a module. One in which none can is still read if another needs its names."""

import re

from gpulint.libraries.loading import LOADERS
from gpulint.libraries.names import last_part
from gpulint.libraries.transformers import TRAINERS
from gpulint.libraries.words import words
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import defines_method, scope_of
from gpulint.syntax import nodes

_PACKAGES = words("torch lightning pytorch_lightning lightning_fabric accelerate deepspeed")
_WORDS = words("cuda is_cuda local_rank Accelerator LightningModule DataParallel device_map").union(
    map(last_part, TRAINERS)
)
_MEMBERS = ("module", "gpu")
_SNIPPET_ROOTS = ("torch.", "lightning.")
_STRINGS = ("cuda", "CUDA", "__main__", "device_map")

_SIGNS = (
    *("cuda", "CUDA", "__main__", "forward", "local_rank", "Accelerator", "Lightning", "Trainer", "DataParallel"),
    *("torch", "lightning", "accelerate", "deepspeed", "device_map"),
)
_DOTTED_SIGNS = ("nn.", "dist.", ".module", ".gpu")
_LOADER_SIGN = re.compile(rf"\b(?:{'|'.join(sorted(LOADERS | {'hydra', 'fromfile'}))})\b")


def shows_sign(text: str) -> bool:
    """Each module that matters or loads code by name does, so a file that does not need not be parsed to find out."""
    if any(sign in text for sign in _SIGNS) or _LOADER_SIGN.search(text):
        return True
    squeezed = "".join(text.split())
    return any(sign in squeezed for sign in _DOTTED_SIGNS)


def matters(module: nodes.Module) -> bool:
    scope = scope_of(module)
    if not _PACKAGES.isdisjoint(scope.top_level.packages):
        return True
    uses = scope.everything
    return (
        not _PACKAGES.isdisjoint(uses.packages)
        or not _WORDS.isdisjoint(uses.words)
        or any(each.startswith(_STRINGS) for each in uses.strings)
        or any(each.startswith(_SNIPPET_ROOTS) for each in uses.calls)
        or defines_method(module, "forward")
        or any(name in uses.words and occurrences_in(module).attributes(name) for name in _MEMBERS)
    )
