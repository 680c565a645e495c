"""Whether a finding can start in a module. One in which none can is still read if another needs its names."""

from gpulint.libraries.words import words
from gpulint.semantic.scopes import defines_method, scope_of
from gpulint.syntax import nodes

_PACKAGES = words("torch lightning pytorch_lightning lightning_fabric accelerate deepspeed")
_WORDS = words("cuda is_cuda gpu module local_rank Accelerator LightningModule Trainer DataParallel")
_SNIPPET_ROOTS = ("torch.", "lightning.")
_STRINGS = ("cuda", "CUDA", "__main__")

SIGNS = (
    *("cuda", "CUDA", "__main__", "forward", "local_rank", "Accelerator", "Lightning", "Trainer", "DataParallel"),
    *("torch", "lightning", "accelerate", "deepspeed", "nn.", "dist.", ".module", ".gpu"),
)
"""A module that matters spells one of these, so a file without any need not be parsed to find out."""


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
    )
