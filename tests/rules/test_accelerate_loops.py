"""The usual shapes of a training loop, each fault beside its correct twin."""

import pytest

from tests.rules.test_start_up_slips import LAUNCH, findings_of

PROGRAM = """\
import argparse
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from transformers import AutoModel, get_scheduler

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--shape", default="constant")
args = parser.parse_args()
accelerator = Accelerator()
model = AutoModel.from_pretrained("base")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model, optimizer = accelerator.prepare(model, optimizer)
data = TensorDataset(torch.zeros(64, 2))
loader = DataLoader(data, shuffle=True)
"""
STEP = "accelerator.backward(model(batch).sum()); optimizer.step()"
RECOUNT = "if unlimited:\n    args.steps = len(loader)"


@pytest.mark.parametrize(
    ("length", "recount", "flags", "is_faulty"),
    [
        ("args.steps", "", "--shape cosine", True),
        ("args.steps", RECOUNT, "--shape cosine --steps 90", True),
        ("args.steps", RECOUNT, "--shape cosine", False),
        ("args.steps", "args.steps = len(loader)", "--shape cosine --steps 90", False),
        ("args.steps", "", "--steps 90", False),
        ("args.steps * accelerator.num_processes", "", "--shape cosine", False),
    ],
)
def test_gpu503_limit_on_a_counter(length, recount, flags, is_faulty, tmp_path):
    program = f"""{PROGRAM}
unlimited = args.steps is None
schedule = get_scheduler(args.shape, optimizer, 0, {length})
loader, schedule = accelerator.prepare(loader, schedule)
{recount}
done = 0
for batch in loader:
    with accelerator.accumulate(model):
        {STEP}
        schedule.step()
    if accelerator.sync_gradients:
        done += 1
    if done >= args.steps:
        break"""
    assert bool(findings_of("GPU503", program, tmp_path, f"{LAUNCH} {flags}")) is is_faulty


@pytest.mark.parametrize(("loss", "is_faulty"), [("loss", True), ("accelerator.gather(loss)", False)])
def test_gpu411_batch_given_as_keywords(loss, is_faulty, tmp_path):
    program = f"""{PROGRAM}
eval_loader = accelerator.prepare(loader)
losses = []
for batch in eval_loader:
    with torch.no_grad():
        loss = model(**batch).loss
    losses.append({loss})
accelerator.log({{"eval_loss": torch.stack(losses).mean()}})"""
    assert bool(findings_of("GPU411", program, tmp_path)) is is_faulty


@pytest.mark.parametrize(("loader", "is_faulty"), [("loader", True), ("accelerator.prepare(loader)", False)])
def test_gpu402_batches_skipped_on_resuming(loader, is_faulty, tmp_path):
    program = f"{PROGRAM}for batch in accelerator.skip_first_batches({loader}, 3):\n    {STEP}"
    assert bool(findings_of("GPU402", program, tmp_path)) is is_faulty


@pytest.mark.parametrize(("given", "is_faulty"), [("", True), (", sampler=sampler", False)])
def test_gpu402_sampler_whose_type_is_tested(given, is_faulty, tmp_path):
    program = f"""{PROGRAM.replace("loader = DataLoader(data, shuffle=True)", "sampler = DistributedSampler(data)")}
torch.manual_seed(accelerator.process_index)
loader = DataLoader(data{given})
for epoch in range(3):
    if isinstance(sampler, DistributedSampler):
        sampler.set_epoch(epoch)
    for batch in loader:
        {STEP}"""
    assert bool(findings_of("GPU402", program, tmp_path)) is is_faulty
