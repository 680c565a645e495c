"""Our tables of torchvision's data sets and of transformers' checkpointing, against the libraries."""

from inspect import signature

import pytest

from gpulint.libraries.names import last_part
from gpulint.libraries.torchvision import DOWNLOADED_DATASETS
from gpulint.libraries.transformers import CHECKPOINTING


@pytest.mark.parametrize("name", sorted(DOWNLOADED_DATASETS))
def test_a_data_set_takes_its_folder_first(name):
    parameters = signature(getattr(pytest.importorskip("torchvision.datasets"), last_part(name))).parameters
    assert next(iter(parameters)) == "root"
    assert parameters["download"].default is False


def test_the_names_for_checkpointing():
    transformers = pytest.importorskip("transformers")
    arguments = signature(transformers.TrainingArguments).parameters
    known = [each for each in CHECKPOINTING if each in arguments]
    assert known
    for name in known:
        assert f"{name}_kwargs" in arguments
        assert f"{name}_kwargs" in signature(getattr(transformers.PreTrainedModel, f"{name}_enable")).parameters
