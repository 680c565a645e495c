"""What is recommended, and that the printed code for a split works."""

import shutil

import pytest

from tests.plan.planning import FIXTURES, GIB, MIB, planned
from tests.verify.running import assert_passes, forked, verify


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
    plan = planned("ViT(128, 6)", ["256x3x224x224"], 700 * MIB)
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
}


def test_the_printed_code_computes_the_same_and_fits(project):
    for name in ("models.py", "training.py"):
        shutil.copy(FIXTURES / name, ".")
    imports = "import sys\nsys.path.append('.')\nfrom models import *\nfrom training import *\n"
    for name, (build, shapes, sign) in SPLITS.items():
        plan = planned(build, shapes, LIMIT * MIB)
        assert (name, plan["recommended"], sign in plan["code"]) == (name, "split", True), plan["strategies"]
        project.write(
            {
                f"{name}.py": f"{imports}{plan['code']}\ncompare_and_train(lambda: {build}, distribute, {shapes})\n",
                f"whole_{name}.py": f"{imports}train({build}.to(0), [x.to(0) for x in batch_for({shapes})])\n",
            }
        )
    assert project.found(*(f"{name}.py" for name in SPLITS)) == []
    limit = ("--gpu-memory", f"{LIMIT}MB", "--")
    assert_passes(verify(project, *limit, *forked(*(f"{name}.py" for name in SPLITS))))
    for name in SPLITS:
        project.write({f"whole_{name}.py": project.read(f"whole_{name}.py") + f"open('{name}.done', 'w')\n"})
    report = verify(project, *limit, *forked(*(f"whole_{name}.py" for name in SPLITS)))
    assert list(project.root.glob("*.done")) == []
    assert report["findings"]
    assert all(f"cuda:0 runs out of its {LIMIT}.0 MiB" in each["message"] for each in report["findings"])
    assert any("of weights" in each["message"] and each["path"] == "training.py" for each in report["findings"])
