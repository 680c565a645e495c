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
TRAINS = "import torch\nfor x in accelerator.prepare(torch.utils.data.DataLoader([])):\n    net(x).backward()\n"
TORCHRUN = {"run.sh": "torchrun --nproc-per-node 2 train.py --ddp\n"}
BOTH_WAYS = {**TORCHRUN, "README.md": "On one GPU, run `python train.py`."}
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
        (BEHIND_A_FLAG, "print(net.module.bias, net.module if args.ddp else net)", TORCHRUN, "note"),
        (BEHIND_A_FLAG, "print(net.module.bias, net.module if args.ddp else net)", BOTH_WAYS, "warning"),
        (PREPARED, "print(net.bias)", {}, "note"),
        (PREPARED, "print(net.bias)", TORCHRUN, "warning"),
        (PREPARED, "print(net.bias, accelerator.num_processes)", {}, "note"),
        (PREPARED, f"{TRAINS}print(net.bias)", {}, "note"),
        (PREPARED, f"{TRAINS}print(net.bias, accelerator.num_processes)", {}, "warning"),
        (PREPARED, f"{TRAINS}print(net.bias, accelerator.num_processes)", DEEPSPEED, "note"),
        (BEHIND_A_FLAG, "if args.lr > 1:\n    net.thin_out()", TORCHRUN, "note"),
        (BEHIND_A_FLAG, "if args.lr > 1:\n    net.thin_out()", {**TORCHRUN, "a.py": "def thin_out(): ..."}, "warning"),
    ],
)
def test_a_read_is_a_warning_only_in_a_run_that_the_project_shows(program, use, others, severity, tmp_path):
    assert [each.severity.value for each in findings_of(program.format(use=use), others, tmp_path)] == [severity]


def launch(command):
    return {"run.sh": f"{command}\n"}


OF_ANOTHER = {**DEEPSPEED, **launch("accelerate launch --config_file zero.yaml other.py"), "other.py": "import train"}


@pytest.mark.parametrize(
    ("others", "severity"),
    [
        (OF_ANOTHER, "note"),
        ({**OF_ANOTHER, "one.yaml": "distributed_type: 'NO'\n"}, "note"),
        ({**OF_ANOTHER, "ddp.yaml": "distributed_type: MULTI_GPU\n"}, "warning"),
        ({**DEEPSPEED, **launch("accelerate launch --config_file $1 train.py")}, "note"),
        ({**DEEPSPEED, **TORCHRUN}, "warning"),
    ],
)
def test_files_that_all_shard_show_no_ddp(others, severity, tmp_path):
    source = PREPARED.format(use=f"{TRAINS}print(net.bias, accelerator.num_processes)")
    assert [each.severity.value for each in findings_of(source, others, tmp_path)] == [severity]


ONE_PROCESS = "torchrun --nproc-per-node 1 train.py"


@pytest.mark.parametrize(
    ("test", "others", "severity"),
    [
        ("args.local_rank != -1", launch(ONE_PROCESS), "note"),
        ("args.local_rank != -1", launch("python -m torch.distributed.launch --nproc_per_node=1 train.py"), "note"),
        ("args.local_rank != -1", {"README.md": f"```sh\n{ONE_PROCESS}\n```\n"}, "note"),
        ("args.local_rank != -1", launch(f"{ONE_PROCESS}\npython train.py"), "warning"),
        ("args.local_rank != -1", launch("accelerate launch --num_processes 1 train.py"), "warning"),
        ("args.world_size > 1", launch(ONE_PROCESS), "warning"),
        ("args.distributed", launch(ONE_PROCESS), "warning"),
    ],
)
def test_a_launchers_only_process_is_wrapped_unless_the_test_counts(test, others, severity, tmp_path):
    source = BEHIND_A_FLAG.replace("if args.ddp:", f"args.distributed = args.world_size > 1\nif {test}:")
    found = findings_of(source.format(use="print(net.module.bias)"), others, tmp_path)
    assert [each.severity.value for each in found] == [severity]


def test_a_guide_launches_the_copy_below_its_own_folder(tmp_path):
    source = BEHIND_A_FLAG.format(use="print(net.module.bias)")
    for copy in ("first", "second"):
        (tmp_path / copy / "tools").mkdir(parents=True)
        (tmp_path / copy / "tools/fit.py").write_text(source)
    guides = {
        "first/README.md": "`torchrun --nproc-per-node 2 ../tools/fit.py --ddp`\n",
        "second/README.md": "`python tools/fit.py`\n",
    }
    assert [each.severity.value for each in findings_of("", guides, tmp_path)] == ["note", "warning"]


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


SHARED_SET_UP = """\
import torch.distributed as dist
from torch import nn


def build():
    net = nn.Linear(4, 4)
    if dist.is_initialized():
        net = nn.parallel.DistributedDataParallel(net)
    return net
"""
GROUP = "import torch.distributed as dist\n\ndist.init_process_group('gloo')\n"


@pytest.mark.parametrize(("start", "severity"), [("", "note"), (GROUP, "warning")])
def test_a_program_without_a_group_is_not_wrapped(start, severity, tmp_path):
    source = f"{start}from shared import build\n\nif __name__ == '__main__':\n    print(build().bias)\n"
    others = {"shared.py": SHARED_SET_UP, "other.py": GROUP}
    assert [each.severity.value for each in findings_of(source, others, tmp_path)] == [severity]


SET_UP_THEN_PREPARED = """\
from accelerate import Accelerator


class Job:
    def __init__(self, parts):
        self.accelerator = Accelerator()
        self.parts = parts

    def load(self):
        {freeze}
        print(self.accelerator.num_processes)

    def prepare(self):
        self.parts.vae = self.accelerator.prepare(self.parts.vae)
        print(self.parts.vae.config)
"""


@pytest.mark.parametrize(("frozen", "is_warned"), [("vae", False), ("unet", True)])
def test_a_model_that_its_file_freezes_may_stay_unwrapped(frozen, is_warned, tmp_path):
    source = SET_UP_THEN_PREPARED.format(freeze=f"{frozen} = find()\n        {frozen}.requires_grad_(False)")
    found = findings_of(source + "\n\nJob(collect()).prepare()\n", TORCHRUN, tmp_path)
    assert any(each.severity.value == "warning" for each in found) is is_warned


HOOKED_JOB = """\
from torch import nn


class Base:
    def __init__(self):
        self.net = nn.Linear(4, 4)

    def wrap_model(self):
        self.net = nn.DataParallel(self.net)

    def run(self):
        {first}
        {second}


class Job(Base):
    def describe(self):
        return "job"
"""


@pytest.mark.parametrize("wraps_first", [True, False])
def test_a_read_before_the_call_that_wraps_is_no_warning(wraps_first, tmp_path):
    steps = ["print(self.net.bias)", "self.wrap_model()"]
    first, second = reversed(steps) if wraps_first else steps
    source = HOOKED_JOB.format(first=first, second=second)
    found = findings_of(source, {"other.py": "from train import Job\n\nJob().run()\n"}, tmp_path)
    assert any(each.severity.value != "note" for each in found) is wraps_first


OWN_TRAINER = """\
from transformers import Trainer


class Scaled(Trainer):
    def __init__(self, *given, **options):
        super().__init__(*given, **options)

    def compute_loss(self, model, inputs, **options):
        return model(**inputs).loss * model.config.scale


class Replaced(Scaled):
    def compute_loss(self, model, inputs, **options):
        return model(**inputs).loss


class Extended(Scaled):
    def compute_loss(self, model, inputs, **options):
        return super().compute_loss(model, inputs) * 2
"""
TRAINER_PROGRAM = """\
from transformers import AutoModel, Trainer, TrainingArguments

from other import Extended, Replaced, Scaled

if __name__ == "__main__":
    settings = TrainingArguments("runs"{options})
    {cls}(model=AutoModel.from_pretrained("base"), args=settings).train()
"""


@pytest.mark.parametrize(
    ("cls", "options", "launch", "severities"),
    [
        ("Scaled", "", TORCHRUN, ["warning"]),
        ("Extended", "", TORCHRUN, ["warning"]),
        ("Replaced", "", TORCHRUN, ["note"]),
        ("Trainer", "", TORCHRUN, ["note"]),
        ("Scaled", "", {}, ["note"]),
        ("Scaled", "", {"run.sh": "deepspeed --num_gpus 2 train.py\n"}, ["note"]),
        ("Scaled", ", **{'fsdp': 'full_shard'}", TORCHRUN, []),
        ("Scaled", ", deepspeed='zero.json'", TORCHRUN, []),
    ],
)
def test_a_trainers_step_is_a_warning_only_if_ddp_runs_it(cls, options, launch, severities, tmp_path):
    found = findings_of(TRAINER_PROGRAM.format(cls=cls, options=options), {"other.py": OWN_TRAINER, **launch}, tmp_path)
    assert [each.severity.value for each in found] == severities


def test_a_bundled_trainers_step_is_a_note(tmp_path):
    bundled = tmp_path / "third_party" / "tuner"
    bundled.mkdir(parents=True)
    program = TRAINER_PROGRAM.format(cls="Scaled", options="")
    for name, text in {"LICENSE": "", "train.py": program, "other.py": OWN_TRAINER, **TORCHRUN}.items():
        (bundled / name).write_text(text)
    assert [each.severity.value for each in findings_of("", {}, tmp_path)] == ["note"]


CONVERTED_LATE = """\
import torch
from apex.parallel import convert_syncbn_model
from torch import nn
{imports}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), {layer})


net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net = convert_syncbn_model(net)
"""


@pytest.mark.parametrize("others", [{}, {"other.py": ""}])
@pytest.mark.parametrize(
    ("imports", "layer", "severity"),
    [
        ("", "nn.BatchNorm1d(4)", "warning"),
        ("from torchvision.models import resnet18", "resnet18()", "warning"),
        ("", "nn.BatchNorm1d(4, affine=False)", "note"),
        ("from torchvision import transforms", "transforms.Resize(4)", "note"),
        ("from blocks import block", "block()", "note"),
    ],
)
def test_a_late_conversion_is_a_note_with_no_batch_norm_in_sight(imports, layer, severity, others, tmp_path):
    source = CONVERTED_LATE.format(imports=imports, layer=layer)
    for name, text in {"gpulint.toml": "", "train.py": source, **others}.items():
        (tmp_path / name).write_text(text)
    assert [each.severity.value for each in findings_in(tmp_path) if each.code == "GPU601"] == [severity]


HOLDER = """\
import toolbox
import torch
from accelerate import Accelerator


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.t5 = toolbox.Seq2Seq()
        self.width = 4


net, accelerator = Net(), Accelerator()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
{use}
"""


@pytest.mark.parametrize(
    ("use", "severities"),
    [
        ("net, optimizer = accelerator.prepare(net, optimizer)\nprint(net.width)", ["warning"]),
        ("net, optimizer = accelerator.prepare(net, optimizer)\nprint(net.module.width)", ["note"]),
        ("net = accelerator.prepare(net)\nprint(net.module.width)", []),
        ("print(net.module.width)", ["warning"]),
    ],
)
def test_prepare_may_wrap_a_model_whose_weights_are_out_of_sight(use, severities, tmp_path):
    assert [each.severity.value for each in findings_of(HOLDER.format(use=use), TORCHRUN, tmp_path)] == severities


UNWRAPS_IN_LOOP = """\
import sys

import toolbox
import torch

torch.distributed.init_process_group("nccl")
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).cuda())
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
total_steps = max_steps = int(sys.argv[1])
for step in range(total_steps + 1):
    net(torch.ones(2, 4).cuda()).sum().backward()
    optimizer.step()
    if {test}:
        net = net.module
"""


@pytest.mark.parametrize(
    ("test", "severities"),
    [
        ("step == total_steps", []),
        ("step + 1 >= max_steps", []),
        ("step == 3", ["warning"]),
        ("step >= toolbox.num_steps_warmup", ["warning"]),
        ("step % max_steps == 0", ["warning"]),
        ("step != total_steps", ["warning"]),
    ],
)
def test_unwrapping_in_the_last_pass_ends_the_training(test, severities, tmp_path):
    findings_of(UNWRAPS_IN_LOOP.format(test=test), TORCHRUN, tmp_path)
    assert [each.severity.value for each in findings_in(tmp_path) if each.code == "GPU201"] == severities


@pytest.mark.parametrize(
    ("save", "severity"),
    [
        ("net.save_checkpoint('deepspeed_run')", "note"),
        ("if accelerator.distributed_type == 'DEEPSPEED':\n    net.save_checkpoint('deepspeed')", "warning"),
        ("net.save_checkpoint('out')", "warning"),
    ],
)
def test_a_program_that_needs_an_engine_has_no_ddp(save, severity, tmp_path):
    found = findings_of(PREPARED.format(use=f"print(net.bias)\n{save}"), TORCHRUN, tmp_path)
    assert found[0].severity.value == severity


SAVES_PREPARED = f"{TRAINS}print(accelerator.num_processes)\ntorch.save(net.state_dict(), 'net.pt')"
LOADS = "import torch\nnet = torch.nn.Linear(4, 4)\nnet.load_state_dict(torch.load('net.pt'))\n"


@pytest.mark.parametrize(("command", "severity"), [("accelerate launch", "warning"), ("python", "note")])
def test_a_prepared_models_keys_need_a_run_on_several_ranks(command, severity, tmp_path):
    others = {**launch(f"{command} train.py"), "other.py": LOADS}
    found = findings_of(PREPARED.format(use=SAVES_PREPARED), others, tmp_path)
    assert [each.severity.value for each in found if "load_state_dict" in each.message] == [severity]


ONE_SAMPLE = """\
import os
import sys

import torch

{mask}
net = torch.nn.DataParallel(torch.nn.Linear(4, 4)).cuda()
for batch in torch.utils.data.DataLoader(torch.ones(8, 4), batch_size=1):
    net(batch).sum().backward()
"""


@pytest.mark.parametrize(
    ("mask", "severity"), [("", "warning"), ("os.environ['CUDA_VISIBLE_DEVICES'] = sys.argv[1]", "note")]
)
def test_no_gpu_is_idle_if_the_run_shows_only_one(mask, severity, tmp_path):
    findings_of(ONE_SAMPLE.format(mask=mask), {}, tmp_path)
    assert [each.severity.value for each in findings_in(tmp_path) if each.code == "GPU207"] == [severity]
