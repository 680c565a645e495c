"""Adapts libraries as they are imported, so that old programs run unedited and download nothing."""

import sys
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path


def declare_missing_operators(extension):
    """A CUDA build of torchvision cannot load its operators into a CPU build of torch, yet refers to these."""
    import torch

    if not extension._has_ops():
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")


def replace_downloads(datasets):
    import synthetic_images

    for name in synthetic_images.__all__:
        setattr(datasets, name, getattr(synthetic_images, name))


def restore_load_lua(serialization):
    serialization.load_lua = None


def restore_default_loader(yaml):
    load = yaml.load
    yaml.load = lambda stream, Loader=yaml.SafeLoader: load(stream, Loader)


ADAPTERS = {
    "torch.utils.serialization": restore_load_lua,
    "torchvision.datasets": replace_downloads,
    "torchvision.extension": declare_missing_operators,
    "yaml": restore_default_loader,
}


def execute_and_adapt(execute, adapt, module):
    execute(module)
    adapt(module)


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "torch.utils.tensorboard":
            return spec_from_file_location(name, Path(__file__).with_name("tensorboardX.py"))
        if name in ADAPTERS and (spec := PathFinder.find_spec(name, path)):
            spec.loader.exec_module = partial(execute_and_adapt, spec.loader.exec_module, ADAPTERS[name])
            return spec
        return None


sys.meta_path.insert(0, Finder)
