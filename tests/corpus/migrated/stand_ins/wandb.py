"""Stands in for wandb, offline. Like it, `log` fails before `init`, and a disabled run writes nothing."""

import os

run = None


class Run:
    def __init__(self, disabled):
        self.config = {}
        self.path = os.devnull if disabled else f"wandb.{os.getpid()}.log"
        self.log({})

    def log(self, values, **options):
        with open(self.path, "a") as log:
            print(*values, file=log)

    def finish(self):
        pass


def init(mode=None, **options):
    global run
    run = Run((mode or os.environ.get("WANDB_MODE")) == "disabled")
    return run


def log(values, **options):
    run.log(values)


def finish():
    pass


class Image:
    def __init__(self, data, **options):
        self.data = data


Histogram = Image
