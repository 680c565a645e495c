"""What is recommended, and that the printed code for a split works."""

from types import SimpleNamespace

import pytest
from torch import nn

from tests.plan.planning import GIB, MIB, planned, verify_scripts
from tests.verify.running import assert_passes


@pytest.mark.parametrize(
    ("build", "shape", "memory", "name"),
    [
        ("MLP(1024, 4)", "64x1024", GIB, "single"),
        ("MLP(256, 4)", "65536x256", GIB, "ddp"),
        ("MLP(2048, 16)", "8x2048", GIB, "fsdp"),
        ("MLP(2048, 16)", "1x2048", GIB, "split"),
        ("nn.Linear(8192, 8192)", "8x8192", GIB, "split"),
        ("nn.Embedding(65536, 1024)", "8x4:long", GIB, "split"),
    ],
)
def test_the_simplest_that_fits(build, shape, memory, name):
    assert planned(build, [shape], memory)["recommended"] == name


def test_fsdp_names_the_blocks_and_leaves_tied_weights_together():
    code = planned("GPT(128, 4, 8000)", ["2x16:long"], GIB)["fsdp"]["code"]
    assert 'f"blocks.{n}" for n in range(4)' in code
    assert '"embed"' not in code


def test_if_nothing_fits_it_says_what_would():
    plan = planned("ViT(128, 3)", ["256x3x224x224"], 600 * MIB)
    assert (plan["recommended"], plan["code"]) == (None, None)
    remedies = " | ".join(plan["would_fit"])
    assert all(each in remedies for each in ("accumulated", "--checkpointing", "fsdp on", "on GPUs of")), remedies


LIMIT = 16
SPLITS = {
    "encoder_decoder": ("EncoderDecoder(208, 300)", ["1x6:long", "1x6:long"], '"decoder"'),
    "unet": ("UNet(8, 3)", ["1x3x184x184"], "to meet others"),
    "stacked": ("StackedLSTM(176, 4)", ["1x6:long"], "StackedRNN("),
    "oversized": ("nn.LSTM(64, 480, batch_first=True)", ["1x5x64"], "SlicedLSTM("),
    "linear": ("nn.Sequential(nn.Embedding(9, 1000), nn.Linear(1000, 1000))", ["1x5:long"], "SlicedLinear("),
    "embedding": ("nn.Embedding(8000, 128)", ["1x5:long"], "SlicedEmbedding("),
    "tied": ("Tied(8000, 112)", ["1x3:long"], "TiedLinear("),
    "two_way": ("nn.LSTM(8, 336, batch_first=True, bidirectional=True)", ["1x3x8"], "SlicedLSTM("),
    "asking": ("Asking(176)", ["1x3x176"], "StackedRNN("),
}


def test_the_printed_code_computes_the_same_and_fits(project):
    scripts, originals = {}, {}
    for name, (build, shapes, sign) in SPLITS.items():
        plan = planned(build, shapes, LIMIT * MIB)
        assert (name, plan["recommended"], sign in plan["code"]) == (name, "split", True), plan["strategies"]
        scripts[name] = f"{plan['code']}\ncompare_and_train(lambda: {build}, distribute, {shapes})\n"
        originals[f"whole_{name}"] = f"assert runs_out(lambda: {build}, {shapes})\n"
    assert_passes(verify_scripts(project, scripts, f"{LIMIT}MB"))
    assert project.found(*(f"{name}.py" for name in SPLITS)) == []
    last = {"last": "open('done', 'w')\ntrain(nn.Linear(1200, 1200).to(0), [torch.ones(1200).to(0)])\n"}
    (finding,) = verify_scripts(project, originals | last, f"{LIMIT}MB")["findings"]
    assert (project.root / "done").exists()
    assert f"cuda:0 runs out of its {LIMIT}.0 MiB" in finding["message"]
    assert ("of weights" in finding["message"], finding["path"]) == (True, "training.py")


def test_a_stand_in_that_fails_leaves_a_note():
    class Prying(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(1200, 1200)

        def forward(self, x):
            return self.layer(x.to(self.layer.weight.dtype))

    assert "`layer` was not taken apart" in planned(Prying, ["1x1200"], LIMIT * MIB)["notes"][0]


def test_more_gpus_than_samples_need_a_larger_batch():
    assert any("one sample for each" in each for each in planned("MLP(512, 12)", ["2x512"], LIMIT * MIB)["would_fit"])


def test_checkpointing_turns_a_cache_off():
    def caching():
        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
        model.config = SimpleNamespace(use_cache=True)
        return model

    names, model = {}, caching()
    exec(planned(caching, ["2x8"], GIB, checkpointing=True)["code"], names)
    names["use_checkpointing"](model)
    assert not model.config.use_cache
