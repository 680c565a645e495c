"""Our tables, against Accelerate and Lightning where they are installed."""

from inspect import signature

import pytest

from gpulint.libraries import accelerate, lightning
from gpulint.libraries.names import last_part


def test_the_accelerators_members_and_plugins():
    real = pytest.importorskip("accelerate")
    members = {*accelerate.PREPARERS, *accelerate.ACCELERATOR_COLLECTIVES, *accelerate.RANKS, *accelerate.MAIN_TESTS}
    assert members | accelerate.STATE_METHODS <= set(dir(real.Accelerator))
    assert set(signature(real.Accelerator).parameters) >= accelerate.SHARDING_PLUGINS


def test_accelerates_functions_and_states():
    utils, state = pytest.importorskip("accelerate.utils"), pytest.importorskip("accelerate.state")
    assert set(map(last_part, accelerate.COLLECTIVE_FUNCTIONS)) <= set(dir(utils))
    assert set(map(last_part, accelerate.STATES)) <= {"Accelerator", *dir(state)}


@pytest.fixture
def pl():
    return pytest.importorskip("pytorch_lightning", minversion="2")


@pytest.mark.parametrize("owner", lightning.LIGHTNING_COLLECTIVES)
def test_lightnings_collective_methods(owner, pl):
    homes = {lightning.FABRIC: pytest.importorskip("lightning_fabric"), lightning.STRATEGY: pl.strategies}
    assert set(lightning.LIGHTNING_COLLECTIVES[owner]) <= set(dir(getattr(homes.get(owner, pl), last_part(owner))))


def test_lightnings_ranks_and_hooks(pl):
    assert {*lightning.RANKS, *lightning.MAIN_TESTS} <= set(dir(pl.Trainer))
    assert {*lightning.RANKS, *lightning.STEP_HOOKS} <= set(dir(pl.LightningModule))


def test_what_lightning_removed_is_gone_and_its_successors_are_there(pl):
    arguments = {
        *lightning.REMOVED_DEVICE_ARGUMENTS,
        *lightning.ARGUMENTS_WITHOUT_EQUIVALENT,
        *lightning.OTHER_REMOVED_ARGUMENTS,
    }
    assert arguments.isdisjoint(signature(pl.Trainer).parameters)
    strategies = set(pl.strategies.StrategyRegistry.available_strategies())
    assert strategies.isdisjoint({*lightning.RENAMED_STRATEGIES, *lightning.DROPPED_STRATEGIES})
    assert strategies >= set(lightning.STRATEGY_SUCCESSORS.values())
    assert set(map(last_part, lightning.REMOVED_PLUGINS)).isdisjoint(dir(pl.plugins))
    assert set(lightning.REMOVED_PLUGINS.values()) <= set(dir(pl.strategies))
