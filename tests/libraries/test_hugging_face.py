"""Our tables of Accelerate's plugins, trainers and schedules, against the libraries where they are installed."""

from inspect import signature

import pytest

from gpulint.libraries import accelerate, transformers
from gpulint.libraries.names import last_part
from gpulint.libraries.schedules import SCHEDULES

MOVED_TO_EXPERIMENTS = ("ORPO", "CPO", "BCO", "GKD", "OnlineDPO")


def real(name):
    home, _, member = name.rpartition(".")
    return getattr(pytest.importorskip(home), member)


def test_the_accelerators_methods_and_settings():
    accelerator, utils = real(accelerate.ACCELERATOR), pytest.importorskip("accelerate.utils")
    assert {*accelerate.COLLECTIVE_IF_SHARDED, *accelerate.GOES_FIRST} <= set(dir(accelerator))
    assert set(signature(accelerator).parameters) >= accelerate.STEPS_ONCE
    for name in (accelerate.DEEPSPEED_PLUGIN, accelerate.FSDP_PLUGIN, accelerate.PROJECT_CONFIGURATION):
        assert hasattr(utils, last_part(name))


def test_the_trainers_members():
    methods = {*transformers.TRAINER_COLLECTIVES, *transformers.TRAINER_SAVERS, *transformers.LOOPS["train"]}
    methods |= {transformers.LOADER_MAKER, transformers.SAMPLER_MAKER, *transformers.MAIN_TESTS[transformers.STATE]}
    assert methods <= set(dir(real(transformers.TRAINER)))
    for owner, tests in transformers.MAIN_TESTS.items():
        assert set(tests) <= set(dir(real(owner)))
    assert {*transformers.RANKS, *transformers.FOR_SEVERAL_RANKS} <= set(dir(real(transformers.ARGUMENTS)))


@pytest.mark.parametrize("name", sorted(transformers.TRAINERS | transformers.ARGUMENT_CLASSES))
def test_trainers_and_their_arguments_extend_those_of_transformers(name):
    if last_part(name).startswith(MOVED_TO_EXPERIMENTS):
        pytest.skip("only older releases of TRL export it")
    assert issubclass(
        real(name), real(transformers.TRAINER if name in transformers.TRAINERS else transformers.ARGUMENTS)
    )


@pytest.mark.parametrize("name", SCHEDULES)
def test_where_a_schedule_takes_its_length(name):
    parameters, schedule = list(signature(real(name)).parameters), SCHEDULES[name]
    for position, wanted in filter(None, (*schedule.lengths, schedule.warm_up)):
        assert parameters[position] == wanted
