"""A finding is judged by how its own notebook or program runs."""

import json

import pytest

from tests.rules.cases import findings_in

START = "import os, torch\n"
USE = START + "torch.zeros(1).cuda()\n"
MASK = "os.environ['CUDA_VISIBLE_DEVICES'] = '2'\n"


def notebook(*sources, counts=()):
    cells = [{"cell_type": "code", "source": each} for each in sources]
    for cell, count in zip(cells, counts, strict=False):
        cell["execution_count"] = count
    return json.dumps({"cells": cells})


def severities(code, folder, files):
    for name, text in {"gpulint.toml": "", "other.py": "import torch\n", **files}.items():
        (folder / name).write_text(text)
    return [each.severity.value for each in findings_in(folder) if each.code == code]


@pytest.mark.parametrize(
    ("cells", "counts", "severity"),
    [
        ([START, USE + MASK], [5, 1], "error"),
        ([USE, MASK], [1, 2], "warning"),
        ([USE, MASK], ["7", None], "warning"),
        ([USE, MASK], [7, 1], "note"),
        ([USE, MASK, "pass"], [7, None, 2], "note"),
        ([USE, MASK, START], [], "note"),
        ([USE, MASK, START], [1, 2, 3], "warning"),
    ],
)
def test_a_mask_in_a_later_cell(cells, counts, severity, tmp_path):
    assert severities("GPU302", tmp_path, {"a.ipynb": notebook(*cells, counts=counts)}) == [severity]


@pytest.mark.parametrize(
    ("listed", "is_note"),
    [
        ("map(str, range(size))", True),
        ("str(i) for i in range(int(os.environ['WORLD_SIZE']))", True),
        ("str(i + 4) for i in range(size)", False),
        ("map(str, range(1, size))", False),
        ("map(str, range(2))", False),
    ],
)
def test_a_mask_of_the_ranks_own_gpus(listed, is_note, tmp_path):
    code = f"{USE}size = int(os.environ['WORLD_SIZE'])\nos.environ['CUDA_VISIBLE_DEVICES'] = ','.join({listed})\n"
    (severity,) = severities("GPU302", tmp_path, {"train.py": code})
    assert (severity == "note") is is_note


@pytest.mark.parametrize(("last", "is_note"), [("pass", True), ("Net().cuda()(torch.ones(3).cuda())", False)])
def test_a_notebook_without_a_gpu(last, is_note, tmp_path):
    model = "class Net(torch.nn.Module):\n    def forward(self, x):\n        return x + torch.ones(3)\n"
    (severity,) = severities("GPU103", tmp_path, {"a.ipynb": notebook(START, model, last)})
    assert (severity == "note") is is_note


@pytest.mark.parametrize(("ranks", "severity"), [(1, "note"), (2, "error")])
def test_one_gpu_for_a_single_process(ranks, severity, tmp_path):
    code = f"""{START}torch.distributed.init_process_group('nccl')
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).cuda(), device_ids=[0])
"""
    files = {"score.py": code, "README.md": f"```\ntorchrun --nproc_per_node={ranks} score.py\n```\n"}
    assert severities("GPU301", tmp_path, files) == [severity]


TASK = """import lightning as L
import torch.nn.functional as F
class Task(L.LightningModule):
    def validation_step(self, batch, number):
        self.log('error', F.mse_loss(self(batch), batch))
"""
FIT = "import lightning as L\nL.Trainer(devices={}, callbacks=[L.pytorch.callbacks.ModelCheckpoint(monitor='{}')])\n"
USES_TASK = "from task import Task\nTask()\n"
RAY = "from ray.train.lightning import RayDDPStrategy\nRayDDPStrategy()\n"


@pytest.mark.parametrize(
    ("own", "program", "expected"),
    [
        ("", "", ["warning"]),
        (FIT.format(2, "error"), "", ["warning"]),
        (FIT.format(1, "error"), "", []),
        (FIT.format(2, "accuracy"), "", []),
        (FIT.format(1, "error"), USES_TASK, ["warning"]),
        ("", USES_TASK + RAY, ["note"]),
    ],
)
def test_the_trainer_that_runs_a_module(own, program, expected, tmp_path):
    files = {"task.py": TASK + own, "train.py": program + FIT.format(8, "error")}
    assert severities("GPU411", tmp_path, files) == expected
