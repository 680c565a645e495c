"""The estimates, against a real GPU's recorded peaks and against verify's on logical GPUs."""

import json

import pytest
import torch
from torch import nn

from gpulint.plan.estimating import copies
from gpulint.plan.estimating.strategies import Card
from tests.plan.planning import FIXTURES, GIB, MIB, against_verify, planned, workload

MEASURED = json.loads((FIXTURES / "measured.json").read_text())["peaks"]


@pytest.mark.parametrize("row", MEASURED, ids=lambda row: f"{row['model']} {row['precision']}")
def test_one_gpu(row):
    load = workload(f"{row['model']}()", row["inputs"], row["precision"])
    (peak,) = copies.single(load.trace(load.batch), load.batch)
    assert sum(peak.values()) + Card(141 * GIB).workspace == pytest.approx(row["peak_bytes"], rel=0.1)


def test_several_gpus(project):
    ratios = against_verify(project, {"mlp": ("MLP(512, 6)", ["8x512"]), "unet": ("UNet(8, 3)", ["8x3x64x64"])})
    assert all(0.85 <= each <= 1.15 for found in ratios.values() for each in found), ratios


def test_the_largest_batch_is_the_last_that_fits():
    largest = planned("MLP(256, 2)", ["64x256"], 32 * MIB)["single"]["max_batch"]
    fits = [planned("MLP(256, 2)", [f"{each}x256"], 32 * MIB)["single"]["fits"] for each in (largest, largest + 1)]
    assert fits == [True, False]


def test_checkpointing_trades_activations_away():
    plain, saving = (planned("ViT(128, 6)", ["64x3x224x224"], GIB, checkpointing=each) for each in (False, True))
    assert saving["single"]["peak_bytes"][0] < 0.4 * plain["single"]["peak_bytes"][0]
    assert 'f"blocks.{n}" for n in range(6)' in saving["single"]["code"]


class Choosy(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.linspace(0, 1, 3)[1].item()
        self.embed, self.rnn = nn.Embedding(9, 8), nn.GRU(8, 8, batch_first=True)

    def forward(self, tokens):
        lengths = (tokens >= 0).sum(1).tolist()
        states = self.rnn(nn.utils.rnn.pack_padded_sequence(self.embed(tokens.cuda()), lengths, True))[0].data
        assert not states.isnan().any()
        return states[states[:, 0] > self.rate]


def test_a_model_may_read_values():
    plan = planned(Choosy, ["4x6:long"], GIB)
    assert plan["recommended"] == "single"
    assert "masks" in plan["notes"][0]
