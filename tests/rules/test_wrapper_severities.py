"""Findings about wrappers are warnings only for a way of running that the project shows."""

import pytest

from tests.rules.cases import findings_in

PREPARED = """\
from accelerate import Accelerator
from torch import nn

accelerator = Accelerator()
net = accelerator.prepare(nn.Linear(4, 4))
{use}
"""
BEHIND_A_FLAG = """\
import argparse

import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--ddp", action="store_true")
parser.add_argument("--prune", action="store_true")
args = parser.parse_args()
net = nn.Linear(4, 4).cuda()
if args.ddp:
    dist.init_process_group("nccl")
    net = nn.parallel.DistributedDataParallel(net)
{use}
"""
TORCHRUN = {"run.sh": "torchrun --nproc-per-node 2 train.py --ddp\n"}
DEEPSPEED = {"zero.yaml": "compute_environment: LOCAL_MACHINE\ndistributed_type: DEEPSPEED\n"}


def findings_of(source, others, folder):
    for name, text in {"gpulint.toml": "", "train.py": source, "other.py": "", **others}.items():
        (folder / name).write_text(text)
    return [each for each in findings_in(folder) if each.code in ("GPU202", "GPU206")]


@pytest.mark.parametrize(
    ("program", "use", "others", "severity"),
    [
        (PREPARED, "print(net.module.bias)", TORCHRUN, "note"),
        (PREPARED, "print(net.module.bias, net.module if hasattr(net, 'module') else net)", {}, "warning"),
        (BEHIND_A_FLAG, "print(net.module.bias)", {}, "warning"),
        (BEHIND_A_FLAG, "print(net.module.bias)", TORCHRUN, "note"),
        (BEHIND_A_FLAG, "print(net.module.bias)\ndist.barrier()", {}, "note"),
        (BEHIND_A_FLAG, "print(net.module.bias, net.module if args.ddp else net)", TORCHRUN, "warning"),
        (PREPARED, "print(net.bias)", {}, "note"),
        (PREPARED, "print(net.bias)", TORCHRUN, "warning"),
        (PREPARED, "print(net.bias, accelerator.num_processes)", {}, "warning"),
        (PREPARED, "print(net.bias, accelerator.num_processes)", DEEPSPEED, "note"),
        (BEHIND_A_FLAG, "if args.prune:\n    net.thin_out()", TORCHRUN, "note"),
        (BEHIND_A_FLAG, "if args.prune:\n    net.thin_out()", {**TORCHRUN, "a.py": "def thin_out(): ..."}, "warning"),
    ],
)
def test_a_read_is_a_warning_only_in_a_run_that_the_project_shows(program, use, others, severity, tmp_path):
    assert [each.severity.value for each in findings_of(program.format(use=use), others, tmp_path)] == [severity]


@pytest.mark.parametrize(
    ("use", "advice"),
    [("print(net.bias)", 'getattr(net, "module", net).bias'), ("net = net.merge_and_unload()", "wrap it again")],
)
def test_the_advice_fits_the_line(use, advice, tmp_path):
    [finding] = findings_of(BEHIND_A_FLAG.format(use=use), TORCHRUN, tmp_path)
    assert advice in finding.help


def test_a_lenient_load_is_said_to_load_nothing(tmp_path):
    use = "nn.Linear(4, 4).load_state_dict(net.state_dict(), strict=False)"
    [finding] = findings_of(BEHIND_A_FLAG.format(use=use), TORCHRUN, tmp_path)
    assert "loads nothing" in finding.message
    assert finding.help.startswith("Save the model itself")
