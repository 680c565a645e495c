import gc
import os

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and torch reads this when collection imports it


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports torch and builds thousands of tests. They all stay, so scanning them is wasted."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
