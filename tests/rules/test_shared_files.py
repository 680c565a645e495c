"""How grave GPU403 takes a use of the disk to be."""

import pytest

from tests.rules.test_severities import severities_of

LAUNCH = {"run.sh": "torchrun --nproc-per-node 2 train.py\n"}
GROUP = "import json\nimport torch.distributed as dist\ndist.init_process_group('gloo')\n"
WRITE = "with open('settings.json', 'w') as file:\n    json.dump({}, file)\n"
READ = "settings = json.load(open('settings.json'))\n"


@pytest.mark.parametrize(
    ("steps", "severity"),
    [(WRITE, "note"), (WRITE + READ, "warning"), (READ + WRITE, "warning"), (f"{WRITE}dist.barrier()\n{READ}", "note")],
)
def test_a_small_file_matters_if_a_rank_may_read_it_meanwhile(steps, severity, tmp_path):
    assert severities_of("GPU403", GROUP + steps, tmp_path, LAUNCH) == [severity]


@pytest.mark.parametrize(("source", "severity"), [("trainer.predict(rows)", "note"), ("guess(rows)", "warning")])
def test_the_trainers_predictions_are_alike_on_all_ranks(source, severity, tmp_path):
    program = (
        f"from transformers import Trainer\ntrainer = Trainer()\ntrainer.train()\nanswers = {source}\n"
        "with open('predictions.txt', 'w') as file:\n    file.write(str(answers))\n"
    )
    assert severities_of("GPU403", program, tmp_path, LAUNCH) == [severity]


def test_a_path_that_each_rank_clears_first_clashes_by_timing(tmp_path):
    steps = "import shutil\nshutil.rmtree('copy', ignore_errors=True)\nshutil.copytree('runs', 'copy')\n"
    assert severities_of("GPU403", GROUP + steps, tmp_path, LAUNCH) == ["warning"]


def test_a_processor_is_no_model_though_it_has_a_training_mode(tmp_path):
    source = (
        "import torch.distributed as dist\nfrom diffusers import AutoProcessor\ndist.init_process_group('gloo')\n"
        "processor = AutoProcessor.from_pretrained('a')\nprocessor.train()\nprocessor.save_pretrained('out')\n"
    )
    assert severities_of("GPU403", source, tmp_path) == ["note"]
    assert severities_of("GPU403", source.replace("processor", "painter"), tmp_path) == ["warning"]
