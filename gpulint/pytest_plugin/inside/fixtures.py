"""The fixtures that only a test on ranks gets."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import pytest

from gpulint.pytest_plugin.exchange import Order
from gpulint.verify.harness import ranks

ORDER: pytest.StashKey[Order] = pytest.StashKey()


@pytest.fixture(scope="session", autouse=True)
def _gpulint_process_group(pytestconfig: pytest.Config) -> Iterator[None]:
    """It comes before the user's fixtures of any scope, and after their module has chosen its GPUs."""
    order = pytestconfig.stash[ORDER]
    with ranks.process_group(os.path.join(order.answers, "store")) if order.process_group else nullcontext():
        yield


@pytest.fixture
def tmp_path(pytestconfig: pytest.Config) -> Path:
    """One folder for all ranks, as a job has for its checkpoints."""
    folder = Path(pytestconfig.stash[ORDER].scratch, "shared")
    folder.mkdir(exist_ok=True)
    return folder
