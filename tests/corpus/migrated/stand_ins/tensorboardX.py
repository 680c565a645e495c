"""Stands in for tensorboardX and torch.utils.tensorboard. Like them, a writer makes its folder and a file in it."""

import os
from pathlib import Path


class SummaryWriter:
    def __init__(self, log_dir=None, comment="", logdir=None, **options):
        self.log_dir = self.logdir = str(log_dir or logdir or f"runs/tiny{comment}")
        os.makedirs(self.log_dir, exist_ok=True)
        self.events = Path(self.log_dir, f"events.{os.getpid()}")
        self.events.touch()

    def _add(self, tag, *values, **options):
        with self.events.open("a") as events:
            print(tag if isinstance(tag, str) else "graph", file=events)

    add_scalar = add_scalars = add_histogram = add_image = add_images = add_text = add_graph = _add

    def flush(self):
        pass

    close = flush
