"""In a project, an error is a warning unless every step to it is shown."""

import pytest

from tests.rules.test_severities import severities_of

LAUNCH = {"other.py": "", "run.sh": "torchrun --nproc-per-node 2 train.py"}
HANG = """\
import sys

import torch.distributed as dist


def main():
    {start}
    {before}
    if {test}:
        dist.barrier()


{call}
"""
PROVED = {
    "start": "dist.init_process_group('gloo')",
    "before": "pass",
    "test": "dist.get_rank() == 0",
    "call": "main()",
}
OFFERED = "if sys.argv[1:]: dist.init_process_group('gloo')"


@pytest.mark.parametrize(
    ("change", "others", "severity"),
    [
        ({}, None, "error"),
        ({"call": ""}, None, "warning"),
        ({"call": ""}, {}, "error"),
        ({"call": "if __name__ == '__main__':\n    fire.Fire(main)"}, None, "error"),
        ({"before": "if sys.argv[1:]: return"}, None, "warning"),
        ({"before": "if sys.argv[1:]: raise ValueError"}, None, "error"),
        ({"test": "dist.get_rank() == 0 and sys.argv[1:]"}, None, "warning"),
        ({"start": OFFERED}, None, "note"),
        ({"start": OFFERED}, LAUNCH, "error"),
    ],
)
def test_the_line_must_be_reached_on_several_ranks(change, others, severity, tmp_path):
    assert severities_of("GPU401", HANG.format(**PROVED | change), tmp_path, others) == [severity]


@pytest.mark.parametrize(
    ("imported", "severity"), [("numpy", "error"), ("json", "error"), ("other", "error"), ("toolbox", "warning")]
)
def test_an_unknown_library_may_do_what_the_program_leaves_out(imported, severity, tmp_path):
    source = f"import torch, {imported}\ntorch.distributed.init_process_group('nccl')\nrows = torch.ones(1).cuda()\n"
    assert severities_of("GPU304", source + "torch.distributed.all_reduce(rows)", tmp_path) == [severity]


MODEL = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.ones(4)

    def {method}(self, x):
        return x.relu() + self.shift


{use}
"""


@pytest.mark.parametrize(
    ("method", "use", "severity"),
    [
        ("forward", "Net().cuda()(torch.ones(4).cuda()).sum().backward()", "error"),
        ("forward", "", "warning"),
        ("forward", "Net()(torch.ones(4)).sum().backward()", "note"),
        ("encode", "", "warning"),
    ],
)
def test_the_model_must_run_on_a_gpu(method, use, severity, tmp_path):
    assert severities_of("GPU104", MODEL.format(method=method, use=use), tmp_path) == [severity]


@pytest.mark.parametrize(("more", "severity"), [("", "note"), ("print(args.node_rank)", "warning")])
def test_several_machines_for_one_program_say_nothing_of_another(more, severity, tmp_path):
    source = f"import os, torch\ntorch.cuda.set_device(int(os.environ['RANK']))\nloss.backward()\n{more}\n"
    others = {"other.py": "", "run.sh": "torchrun --nnodes=4 other.py\n"}
    assert severities_of("GPU303", source, tmp_path, others) == [severity]


@pytest.mark.parametrize(("call", "severity"), [("start()", "warning"), ("", "note")])
def test_a_tested_folder_may_have_been_made_by_an_unseen_caller(call, severity, tmp_path):
    source = (
        "import os\nimport torch.distributed as dist\ndef start():\n    dist.init_process_group('gloo')\n"
        f"    if not os.path.exists('out'):\n        os.mkdir('out')\n{call}\n"
    )
    assert severities_of("GPU403", source, tmp_path) == [severity]


@pytest.mark.parametrize(
    ("labels", "severity"), [("torch.ones(2)", "note"), ("moved", "note"), ("other", "warning"), ("None", "error")]
)
def test_a_branch_for_a_missing_argument_needs_a_caller_that_leaves_it_out(labels, severity, tmp_path):
    source = (
        "import torch\ndef width(net, labels):\n    if labels is None:\n        return net.out_features\n"
        "for moved, other in batches():\n    moved = moved.to(device)\n"
        f"    width(torch.nn.DataParallel(torch.nn.Linear(2, 2).cuda()), {labels})\n"
    )
    assert severities_of("GPU202", source, tmp_path) == [severity]


@pytest.mark.parametrize(("saved", "severity"), [("tokenizer", "note"), ("model", "warning")])
def test_a_tokenizer_that_every_rank_saves_is_alike_on_all(saved, severity, tmp_path):
    source = (
        "import torch\ntorch.distributed.init_process_group('gloo')\nloss.backward()\n"
        f"{saved}.save_pretrained(output_name + '/last')\n"
    )
    assert severities_of("GPU403", source, tmp_path, {**LAUNCH, "requirements.txt": "transformers==4.40"}) == [severity]
