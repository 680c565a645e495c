"""What a program does before or beside its framework's set-up, each fault beside its correct twin."""

import pytest

from gpulint.diagnostics import Severity
from tests.rules.cases import findings_in

LAUNCH = "torchrun --nproc-per-node 2 train.py"
IMPORTS = """\
import argparse
import torch
import wandb
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader
from transformers import AutoModel, HfArgumentParser, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--track", action="store_true")
args = parser.parse_args()
"""
OPENED = "if accelerator.is_main_process:\n    wandb.init()"
FILLED = f"row = dict()\n{OPENED}\n    row['loss'] = 1"


def findings_of(code, program, folder, launch=LAUNCH):
    for name, text in {"gpulint.toml": "", "other.py": "import torch", "run.sh": launch, "train.py": program}.items():
        (folder / name).write_text(text + "\n")
    return [each for each in findings_in(folder) if each.code == code]


@pytest.mark.parametrize(
    ("opening", "use", "is_faulty"),
    [
        (OPENED, "wandb.log({})", True),
        (OPENED, "if args.track:\n    wandb.watch(nn.Linear(2, 2))", True),
        (OPENED, "for step in range(9):\n    if step % 3 == 0:\n        wandb.log({})", True),
        ("accelerator.init_trackers('runs')", "wandb.config.update({})", True),
        ("accelerator.init_trackers('runs')", "accelerator.log({})", False),
        (OPENED, "wandb.finish()", False),
        (OPENED, "if accelerator.is_main_process:\n    wandb.log({})", False),
        (OPENED, "if wandb.run is not None:\n    wandb.log({})", False),
        (OPENED, "if wandb.run:\n    wandb.log({})", False),
        (OPENED, "try:\n    wandb.log({})\nexcept wandb.Error:\n    pass", False),
        (OPENED, "args.track = args.track and accelerator.is_main_process\nif args.track:\n    wandb.log({})", False),
        (OPENED + "\nelse:\n    args.track = False", "if args.track:\n    wandb.log({})", False),
        (OPENED + "\nelse:\n    wandb.init(mode='disabled')", "wandb.log({})", False),
        (OPENED + "\nelse:\n    wandb.log = print", "wandb.log({})", False),
        (OPENED + "\nelse:\n    wandb = argparse.Namespace(log=print)", "wandb.log({})", False),
        (OPENED, "for each in accelerator.trackers:\n    if each.name == 'wandb':\n        wandb.log({})", False),
        (OPENED + "\n    args.every = 5\nelse:\n    args.every = -1", "if args.every > 0:\n    wandb.log({})", False),
        (FILLED, "for name in row:\n    wandb.log({name: 1})", False),
        (FILLED, "row['step'] = 1\nfor name in row:\n    wandb.log({name: 1})", True),
        (FILLED, "row.update(step=1)\nfor name in row:\n    wandb.log({name: 1})", True),
        (FILLED + "\nelse:\n    row['loss'] = 0", "for name in row:\n    wandb.log({name: 1})", True),
        ("wandb.init(group='job')", "wandb.log({})", False),
        ("", "wandb.log({})", False),
    ],
)
def test_gpu406_knows_which_ranks_have_a_run(opening, use, is_faulty, tmp_path):
    program = f"{IMPORTS}accelerator = Accelerator()\n{opening}\n{use}"
    assert len(findings_of("GPU406", program, tmp_path)) == is_faulty


def test_gpu406_points_at_further_uses_and_the_unguarded_call(tmp_path):
    program = """\
from accelerate import Accelerator

class Loop:
    def __init__(self):
        if Accelerator().is_main_process:
            self.history = []

    def report(self):
        print(self.history)
        print(len(self.history))

Loop().report()"""
    (finding,) = findings_of("GPU406", program, tmp_path)
    assert {10, 12} <= {each.location.line for each in finding.related}


LOADED = "model = AutoModel.from_pretrained('base')"
TRAINED = "Trainer(model, TrainingArguments('out')).train()"


@pytest.mark.parametrize(
    ("program", "is_faulty"),
    [
        (f"{LOADED}.cuda()\n{TRAINED}", True),
        (f"{LOADED}\nif torch.cuda.is_available():\n    model.to('cuda')\n{TRAINED}", True),
        ("net = nn.Linear(2, 2).cuda()\nAccelerator().prepare(net)", True),
        (f"{LOADED}\n{TRAINED}", False),
        (f"settings = TrainingArguments('out')\n{LOADED}.cuda()\nTrainer(model, settings).train()", False),
        (f"HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()\n{LOADED}.cuda()\n{TRAINED}", False),
        (f"class Own(TrainingArguments): ...\nOwn('out')\n{LOADED}.cuda()\n{TRAINED}", False),
        (f"torch.cuda.set_device(int(input()))\n{LOADED}.cuda()\n{TRAINED}", False),
        (f"from mmengine.dist import init_dist\ninit_dist('pytorch')\n{LOADED}.cuda()\n{TRAINED}", False),
        (f"{LOADED}\nif args.track:\n    model.cuda()\n{TRAINED}", False),
    ],
)
def test_gpu304_knows_when_a_framework_selects_the_gpu(program, is_faulty, tmp_path):
    assert [each.severity for each in findings_of("GPU304", IMPORTS + program, tmp_path)] == [
        Severity.WARNING
    ] * is_faulty


def test_gpu304_only_notes_an_early_move_without_a_launch(tmp_path):
    (finding,) = findings_of("GPU304", f"{IMPORTS}{LOADED}.cuda()\n{TRAINED}", tmp_path, launch="")
    assert finding.severity is Severity.NOTE


@pytest.mark.parametrize(
    ("given", "is_faulty"), [("accelerator.process_index, accelerator.num_processes", True), ("0, 1", False)]
)
def test_gpu402_notes_an_own_sampler_that_is_divided_again(given, is_faulty, tmp_path):
    program = f"""{IMPORTS}
class Stripes:
    def __init__(self, start, step):
        self.order = range(start, 64, step)

    def __iter__(self):
        return iter(self.order)

accelerator = Accelerator()
loader = accelerator.prepare(DataLoader(torch.rand(64, 4), sampler=Stripes({given})))"""
    assert [each.severity for each in findings_of("GPU402", program, tmp_path)] == [Severity.NOTE] * is_faulty


@pytest.mark.parametrize(("beside", "is_faulty"), [("world_size", True), ("lora_alpha", False)])
def test_a_rank_beside_the_world_size_is_no_matrix_rank(beside, is_faulty, tmp_path):
    program = f"""\
import torch.distributed as dist

def finish(rank, {beside}, lora_dropout):
    if rank == 0:
        dist.barrier()"""
    assert len(findings_of("GPU401", program, tmp_path, launch="")) == is_faulty


@pytest.mark.parametrize(
    ("loader", "is_faulty"),
    [
        ("DataLoader(data, 8)", True),
        ("DataLoader(data, 8, sampler=sampler)", False),
        ("DataLoader(torch.utils.data.Subset(data, list(sampler)), 8)", False),
        ("Accelerator().prepare(DataLoader(data, 8))", False),
    ],
)
def test_gpu402_sees_a_sampler_that_no_loader_gets(loader, is_faulty, tmp_path):
    program = f"""{IMPORTS}
torch.distributed.init_process_group("nccl")
data = torch.load("data.pt")
sampler = torch.utils.data.DistributedSampler(data)
loader = {loader}
for epoch in range(3):
    sampler.set_epoch(epoch)
    print(next(iter(loader)))"""
    assert len(findings_of("GPU402", program, tmp_path)) == is_faulty


@pytest.mark.parametrize(
    ("exchange", "is_faulty"),
    [
        ("dist.all_reduce(loss)", True),
        ("for weight in net.parameters():\n    dist.broadcast(weight.data, 0)", False),
        ("for weight in net.parameters():\n    dist.all_reduce(weight.data)", False),
    ],
)
def test_gpu406_asks_what_is_exchanged_after_a_load(exchange, is_faulty, tmp_path):
    program = f"""{IMPORTS}
import torch.distributed as dist
dist.init_process_group("nccl")
net = nn.parallel.DistributedDataParallel(nn.Linear(2, 2).cuda())
if dist.get_rank() == 0:
    net.module.load_state_dict(torch.load("last.pt"))
loss = net(torch.rand(4, 2).cuda()).sum()
{exchange}
loss.backward()"""
    assert len(findings_of("GPU406", program, tmp_path)) == is_faulty


@pytest.mark.parametrize(("test", "severity"), [("args.track", Severity.NOTE), ("True", Severity.WARNING)])
def test_gpu306_doubts_an_untrained_model_behind_an_option(test, severity, tmp_path):
    program = (
        f"{IMPORTS}if {test}:\n    judge = AutoModel.from_pretrained('judge', device_map='auto')\n{LOADED}\n{TRAINED}"
    )
    assert [each.severity for each in findings_of("GPU306", program, tmp_path)] == [severity]


@pytest.mark.parametrize(("given", "severity"), [("", Severity.NOTE), ("Keeper()", Severity.WARNING)])
def test_a_namesake_elsewhere_is_no_use_of_a_local_class(given, severity, tmp_path):
    program = f"""{IMPORTS}
from transformers import TrainerCallback

def main():
    class Keeper(TrainerCallback):
        def on_save(self, args, state, control, model):
            print(state.is_world_process_zero)
            torch.save(model.state_dict(), "model.pt")

    {LOADED}
    Trainer(model, TrainingArguments("out"), callbacks=[{given}]).train()

main()"""
    (tmp_path / "twin.py").write_text("class Keeper: ...\nKeeper()\n")
    assert [each.severity for each in findings_of("GPU403", program, tmp_path)] == [severity]
