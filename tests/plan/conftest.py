import pytest

from tests.cli.harness import project
from tests.verify.conftest import _quiet_neighbour

pytest.importorskip("torch")
__all__ = ["_quiet_neighbour", "project"]
