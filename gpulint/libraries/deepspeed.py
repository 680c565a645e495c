"""DeepSpeed."""

from gpulint.libraries.words import words

GROUP_STARTERS = words("deepspeed.init_distributed torch.distributed.init_distributed")
"""The second is `deepspeed.comm`'s, which mirrors `torch.distributed`. Both also select the GPU."""
