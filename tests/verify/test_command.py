"""`gpulint verify -- COMMAND`: launchers, `--steps`, and what the report says."""

import os
import re

import pytest

from tests.verify.running import PYTHON, TORCHRUN, assert_passes, forked, found, physical_gpus, verify

MISMATCH = """\
import torch
from torch import nn


class Net(nn.Module):
    def forward(self, x):
        pad = torch.zeros(256).cuda()
        x = x + pad
        if x.dim() > 3:
            x = x + torch.ones(1).cuda()
        return x


Net()(torch.ones(1024, 256, device="cuda:1"))
"""
JOB = """\
import os
import torch
import torch.distributed as dist
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
"""
ENDLESS = """\
import torch
net = torch.nn.Linear(2, 2).cuda()
optimizer = torch.optim.SGD(net.parameters())
def step():
    net(torch.ones(2).cuda()).sum().backward()
    optimizer.step()
"""


def test_the_report_of_a_mismatch(project):
    project.write({"train.py": MISMATCH})
    run = project.run("verify", "--backend", "cpu", "--", PYTHON, "train.py")
    assert run.status == 1
    for part in (
        "error[GPU101]: `add` got tensors on cuda:1 and cuda:0\n    --> train.py:8 (hardcoded-cuda)",
        "--> train.py:14: cuda:1: placed here\n",
        "--> train.py:7: cuda:0: placed here, on the GPU that was current\n",
        "1 of the 2 lines that `gpulint check` flags ran\n  train.py:7:15: GPU101\n",
        "Failed on 2 logical GPUs over the CPU (back end cpu, torch 2.",
    ):
        assert part in run.out
    assert re.search(r"^0 .* 1\.0 KiB\n1 .* 1\.0 MiB$", run.out, re.MULTILINE)


def test_the_json_report_with_more_gpus_and_an_odd_file_name(project):
    name = os.fsdecode(b"caf\xe9 1.py") if os.uname().sysname == "Linux" else "café 1.py"
    model, call = MISMATCH.replace("cuda:1", "cuda:2").split("Net()")
    project.write({"model.py": model, name: f"from model import *\nNet(){call}"})
    report = verify(project, "--gpus", "3", "--", PYTHON, name)
    (finding,) = report["findings"]
    assert (finding["name"], finding["line"]) == ("hardcoded-cuda", 8)
    assert [related["line"] for related in finding["related"]] == [2, 7]
    assert [gpu["peak_bytes"] for gpu in report["gpus"]] == [1024, 0, 2**20]
    assert [(line["line"], line["ran"]) for line in report["flagged"]] == [(7, True), (10, False)]
    assert report["backend"]["name"] == (
        "multi-gpu" if physical_gpus() > 2 else "one-gpu" if physical_gpus() else "cpu"
    )


def test_a_missing_data_set_is_no_device_failure(project):
    """The crash follows replication, so a second run has to clear DataParallel."""
    project.write(
        {"train.py": "import torch\ntorch.nn.DataParallel(torch.nn.ReLU())(torch.ones(2, 2))\nopen('cifar.bin')\n"}
    )
    report = verify(project, "--", PYTHON, "train.py")
    assert (report["status"], report["findings"], report["checks"][0]["line"]) == ("not-run", [], 3)
    assert "other than devices: FileNotFoundError" in report["checks"][0]["reason"]


def test_steps_stop_the_program_through_its_finally_blocks(project):
    project.write({"train.py": ENDLESS + "try:\n    while True: step()\nfinally:\n    open('closed', 'w').close()\n"})
    report = verify(project, "--steps", "3", "--", PYTHON, "train.py")
    assert_passes(report)
    assert report["steps"] == 3
    assert (project.root / "closed").exists()


def test_steps_stop_a_program_that_swallows_every_exception(project):
    project.write({"train.py": ENDLESS + "while True:\n    try: step()\n    except: pass\n"})
    assert_passes(verify(project, "--steps", "2", "--timeout", "inf", "--", PYTHON, "train.py"))


def test_ranks_in_different_collectives_under_torchrun(project):
    split = "if dist.get_rank():\n    dist.barrier()\nelse:\n    dist.all_reduce(torch.ones(1).cuda())\n"
    project.write({"train.py": JOB + split})
    (finding,) = verify(project, "--", *TORCHRUN, "train.py")["findings"]
    assert finding["code"] == "GPU401"
    assert [(related["line"], related["message"][:6]) for related in finding["related"]] == [
        (9, "rank 0"),
        (7, "rank 1"),
    ]


def test_ranks_that_wait_for_each_other(project):
    project.write({"train.py": JOB + "dist.recv(torch.ones(1).cuda(), 1 - dist.get_rank())\n"})
    assert found(verify(project, "--", *forked("--ranks", "2", "train.py"))) == {("train.py", 6, "GPU401")}


def test_one_ranks_crash_is_not_taken_for_a_hang(project):
    project.write({"train.py": JOB + "if not dist.get_rank():\n    open('missing')\ndist.barrier()\n"})
    report = verify(project, "--", *forked("--ranks", "2", "train.py"))
    assert (report["status"], report["checks"][0]["line"]) == ("not-run", 7)


def test_spawned_ranks_on_one_gpu(project):
    script = """\
import torch
import torch.distributed as dist

def work(rank):
    dist.init_process_group("nccl", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    dist.all_reduce(torch.ones(1).cuda())

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""
    project.write({"train.py": script})
    assert found(verify(project, "--", PYTHON, "train.py")) == {("train.py", 6, "GPU304")}


def test_pytest_reports_the_test_that_mixes_devices(project):
    tests = """\
import pytest, torch
def test_expected():
    with pytest.raises(RuntimeError):
        torch.ones(2).cuda() + torch.ones(2)
def test_broken():
    torch.ones(2).cuda() + torch.ones(2)
"""
    project.write({"test_model.py": tests})
    report = verify(project, "--", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", PYTHON, "-m", "pytest", "-q")
    assert found(report) == {("test_model.py", 6, "GPU103")}
    assert report["findings"][0]["test"] == "test_model.py::test_broken"


def test_a_refused_local_rank_flag(project):
    project.write({"train.py": "import argparse\nargparse.ArgumentParser().parse_args()\n"})
    assert found(verify(project, "--", PYTHON, "train.py", "--local-rank=0")) == {("train.py", 2, "GPU405")}


@pytest.mark.skipif(physical_gpus() > 1, reason="needs fewer than two GPUs")
def test_a_back_end_that_the_machine_lacks(project):
    run = project.run("verify", "--backend", "multi-gpu", "--", PYTHON, "-c", "import torch")
    assert (run.status, run.out) == (2, "")
    assert "--backend multi-gpu needs 2 GPUs" in run.err
