"""Tells from the text alone whether a module is worth inspecting."""

import re

_WORDS = ("cuda", "CUDA", "DataParallel", ".gpu(", "__main__", "def forward", "local_rank", "Accelerator", "Lightning")
_FRAMEWORKS = ("torch", "lightning", "accelerate", "deepspeed", "nn.", ".module", "Trainer(", "dist.")
_USE = re.compile(
    r"^[ \t]*(?:from|import)[ \t]+(?:torch|pytorch_lightning|lightning|accelerate|deepspeed)"
    r"|^import .*\btorch\b|\b(?:torch|nn|dist)\.\w+[.(]|\w\.module\b|Trainer\(",
    re.MULTILINE,
)


def could_matter(text: str) -> bool:
    """False for a module in which no finding can start. It is still read if another module needs its names."""
    if any(word in text for word in _WORDS):
        return True
    return any(word in text for word in _FRAMEWORKS) and _USE.search(text) is not None
