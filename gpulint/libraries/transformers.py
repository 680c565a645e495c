"""Hugging Face's transformers."""

from gpulint.libraries.words import words

SAVER = "save_pretrained"
SAVES_ON_ONE_RANK_SINCE = "5.0"


SAVE_ON_EVERY_RANK = words("peft diffusers")
"""Their own `save_pretrained` does not look at the rank."""
