import pytest

from tests.cli.harness import project

__all__ = ["project"]


@pytest.fixture(autouse=True)
def _quiet_neighbour(monkeypatch):
    """Each inner run takes one core, and loads only the plugins that it names."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
