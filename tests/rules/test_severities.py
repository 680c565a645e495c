"""Findings whose severity depends on whether the fault can matter."""

import pytest

from tests.rules.cases import findings_in

LATE_MASK = """\
import os

import torch
from torch import nn

torch.cuda.is_available()
os.environ["CUDA_VISIBLE_DEVICES"] = "{mask}"
net = {model}
"""


def severities_of(code, source, folder):
    (folder / "gpulint.toml").touch()
    (folder / "train.py").write_text(source)
    return [finding.severity.value for finding in findings_in(folder) if finding.code == code]


@pytest.mark.parametrize(
    ("mask", "model", "severity"),
    [
        ("0,1", "nn.Linear(2, 2).cuda()", "note"),
        ("1", "nn.Linear(2, 2).cuda()", "error"),
        ("0,1", "nn.DataParallel(nn.Linear(2, 2).cuda())", "error"),
    ],
)
def test_a_late_mask_is_a_note_where_the_same_gpu_is_used_without_it(mask, model, severity, tmp_path):
    assert severities_of("GPU302", LATE_MASK.format(mask=mask, model=model), tmp_path) == [severity]
