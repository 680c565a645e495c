"""The estimates, against a real GPU's recorded peaks and against verify's on logical GPUs."""

import json

import pytest
import torch
from torch import nn

from gpulint.plan.estimating import copies
from gpulint.plan.estimating.strategies import Card
from gpulint.plan.measuring.workload import optimizer_of
from gpulint.plan.request import CannotPlan
from tests.plan.planning import FIXTURES, GIB, MIB, against_verify, planned, workload

MEASURED = json.loads((FIXTURES / "measured.json").read_text())["peaks"]


@pytest.mark.parametrize("row", MEASURED, ids=lambda row: f"{row['model']} {row['precision']}")
def test_one_gpu(row):
    load = workload(f"{row['model']}()", row["inputs"], row["precision"])
    (peak,) = copies.single(load.trace(load.batch), load.batch)
    assert sum(peak.values()) + Card(141 * GIB).workspace == pytest.approx(row["peak_bytes"], rel=0.1)


def test_several_gpus(project):
    """The same processes show that the code for an awkward model runs."""
    plan = planned("Quirky()", ["4x3x16"], GIB, checkpointing=True)
    assert "copy_outputs" in planned("Quirky()", ["4x3x16"], GIB)["fsdp"]["code"]
    ending = """
torch.manual_seed(0)
use_checkpointing(model := Quirky())
train(distribute(model), [torch.randn(4, 3, 16).add(torch.cuda.current_device()).cuda()])
"""
    others = [{each: plan[each]["code"] + ending for each in names} for names in (["dataparallel"], ["ddp", "fsdp"])]
    models = {"mlp": ("MLP(512, 4)", ["8x512"]), "unet": ("UNet(8, 2)", ["8x3x64x64"])}
    ratios = against_verify(project, models, others)
    assert all(0.85 <= each <= 1.15 for found in ratios.values() for each in found), ratios


def test_the_largest_batch_is_the_last_that_fits():
    largest = planned("MLP(256, 2)", ["64x256"], 32 * MIB)["single"]["max_batch"]
    fits = [planned("MLP(256, 2)", [f"{each}x256"], 32 * MIB)["single"]["fits"] for each in (largest, largest + 1)]
    assert fits == [True, False]


def test_checkpointing_trades_activations_away():
    plain, saving = (
        planned("ViT(128, 6)", ["64x3x224x224"], GIB, gpus=1, checkpointing=each) for each in (False, True)
    )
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


@pytest.mark.parametrize("size", [2, 4, 80])
def test_a_real_card_keeps_room_for_the_context(size):
    assert Card(size * GIB).usable == pytest.approx(0.95 * size * GIB - 600 * MIB)


def test_a_fused_optimizer_makes_no_temporaries():
    load = workload("nn.Linear(1024, 1024, False)", ["1x1024"])
    load.optimizers = lambda model: [optimizer_of(torch.optim.Adam, model.parameters(), fused=True)]
    assert copies.single(load.trace(1), 1)[0]["optimizer"] == 8 * MIB


def test_fsdp_does_not_divide_buffers():
    def masked():
        model = nn.Linear(8, 8)
        model.register_buffer("mask", torch.ones(MIB))
        return model

    assert planned(masked, ["2x8"], GIB)["fsdp"]["peaks"][0]["weights"] == pytest.approx(4 * MIB, rel=0.01)


def test_lazy_layers_get_their_sizes():
    assert planned("nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())", ["2x8"], GIB)["parameters"] == 44


def test_sparse_gradients_count_as_dense():
    assert "Sparse" in planned("nn.Embedding(9, 4, sparse=True)", ["2x3:long"], GIB)["notes"][0]


@pytest.mark.skipif(not hasattr(torch, "_grouped_mm"), reason="needs a newer torch")
def test_experts_in_float32():
    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.Parameter(torch.ones(2, 256, 512))

        def forward(self, x):
            return torch._grouped_mm(x, self.weights, torch.tensor([8, len(x)], dtype=torch.int32, device=x.device))

    assert planned(Experts, ["16x256"], GIB)["single"]["peaks"][0]["gradients"] == MIB


@pytest.mark.parametrize(("build", "batch"), [("nn.GRU(8, 8)", 4), ("nn.GRU(8, 8, batch_first=True)", 20)])
def test_the_batch_may_come_after_time(build, batch):
    assert planned(build, ["20x4x8"], GIB)["batch"] == batch


@pytest.mark.parametrize(("build", "shape", "cause"), [("MLP(8)", "0x8", "no samples"), ("nn.ReLU()", "2", "weights")])
def test_there_must_be_something_to_train(build, shape, cause):
    with pytest.raises(CannotPlan, match=cause):
        planned(build, [shape], GIB)
