"""Each case differs from a real fault in one point, which makes it a note or silences it."""

import pytest

from tests.rules.cases import findings_in
from tests.rules.test_severities import severities_of

START = "import os, torch\nimport torch.distributed as dist\nfrom torch import nn\n"
JOIN = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\ndist.init_process_group('nccl')\n"


@pytest.mark.parametrize(("given", "severity"), [("ids.to(device)", "note"), ("ids", "warning")])
def test_a_result_of_moved_data_is_there_already(given, severity, tmp_path):
    code = f"""\
def embed(net, ids, device):
    rows = net({given})[0]
    rows = rows.view(2, -1).repeat(1, 2)
    rows.to(device)
    return rows.sum()
"""
    assert severities_of("GPU106", START + code, tmp_path, {}) == [severity]


def test_a_buffer_has_moved_with_its_module(tmp_path):
    code = """\
class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer('gain', torch.ones(2))
    def forward(self, x):
        self.gain.to(x.device)
        return x * self.gain
"""
    assert severities_of("GPU106", START + code, tmp_path, {}) == ["note"]


@pytest.mark.parametrize(("other", "severity"), [("from train import above\nabove(scores)", "note"), ("", "error")])
def test_a_dummy_tensor_is_no_run_of_a_shared_function(other, severity, tmp_path):
    code = """\
def above(scores):
    return scores > torch.ones(3).cuda()
if __name__ == '__main__':
    above(torch.zeros(3))
"""
    assert severities_of("GPU107", START + code, tmp_path, {"other.py": other}) == [severity]


@pytest.mark.parametrize(("test", "severity"), [("torch.jit.is_tracing()", "note"), ("self.training", "warning")])
def test_a_branch_for_tracing_is_not_taken(test, severity, tmp_path):
    code = f"""\
class Shift(nn.Module):
    def forward(self, x):
        if {test}:
            return x + torch.arange(4)
        return x
"""
    assert severities_of("GPU103", START + code, tmp_path) == [severity]


@pytest.mark.parametrize(("picked", "is_note"), [("self.flags.gpu", True), ("self.flags.slot", False)])
def test_a_late_mask_is_redundant_if_its_setting_names_the_gpu(picked, is_note, tmp_path):
    code = f"""\
class Run:
    def place(self, net):
        torch.cuda.is_available()
        os.environ['CUDA_VISIBLE_DEVICES'] = self.flags.gpus if self.flags.many else str(self.flags.gpu)
        net.to(torch.device(f'cuda:{{{picked}}}'))
"""
    assert [each == "note" for each in severities_of("GPU302", START + code, tmp_path, {})] == [is_note]


@pytest.mark.parametrize(("use", "severity"), [("print", "note"), ("run_on", "error")])
def test_a_printed_count_uses_no_further_gpu(use, severity, tmp_path):
    code = f"torch.cuda.is_available()\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'\n{use}(torch.cuda.device_count())"
    assert severities_of("GPU302", START + code, tmp_path) == [severity]


@pytest.mark.parametrize(("before", "after", "count"), [("gpu = own()", "", 0), ("print(own())", "gpu = own()", 1)])
def test_there_is_no_job_wide_rank_before_the_group(before, after, count, tmp_path):
    code = f"""\
def own():
    if dist.is_initialized():
        return dist.get_rank()
    return settings.slot
{before}
dist.init_process_group('nccl')
{after}
torch.cuda.set_device(gpu)
"""
    assert len(severities_of("GPU303", START + code, tmp_path, {})) == count


@pytest.mark.parametrize(("choice", "count"), [(" if args.spread else {}", 0), ("", 1)])
def test_a_map_that_an_option_chooses_is_meant(choice, count, tmp_path):
    code = f"""\
from transformers import AutoModel
{JOIN}extra = {{'device_map': 'auto'}}{choice}
AutoModel.from_pretrained('tiny', **extra)
"""
    assert len(severities_of("GPU306", START + code, tmp_path)) == count


@pytest.mark.parametrize(("wrap", "count"), [("", 0), ("nn.parallel.DistributedDataParallel", 1)])
def test_a_sibling_without_a_wrapper_runs_on_one_gpu(wrap, count, tmp_path):
    code = f"""\
class Task:
    def __init__(self):
        self.net = self.build()
class Large(Task):
    def build(self):
        return nn.parallel.DistributedDataParallel(nn.Linear(2, 2).cuda())
class Small(Task):
    def build(self):
        return {wrap}(nn.Linear(2, 2).cuda(args.slot))
    def fit(self):
        self.net.load_state_dict(torch.load(args.resume))
        self.net(args.batch).sum().backward()
{JOIN}if args.large:
    task = Large()
else:
    task = Small()
    task.fit()
"""
    assert len(severities_of("GPU305", START + code, tmp_path)) == count


@pytest.mark.parametrize(("loss", "count"), [("own", 0), ("everyones.mean()", 1)])
def test_gathered_figures_beside_the_loss_are_for_the_log(loss, count, tmp_path):
    code = f"""\
def gather(rows):
    parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, rows)
    return torch.cat(parts)
def score(features):
    own = features.square().mean()
    everyones = gather(features)
    return {loss}, everyones.max()
def spread_loss(features):
    loss, largest = score(features)
    return loss, largest
"""
    assert len(severities_of("GPU409", START + code, tmp_path, {})) == count


def test_an_unreduced_score_is_reported_outside_the_logger(tmp_path):
    logger = "import torch, wandb\ndef show(accuracy):\n    if torch.distributed.get_rank() == 0:\n"
    logger += "        wandb.log({'accuracy': accuracy})\n"
    code = f"""\
from logs import show
@torch.no_grad()
def validate(net, data):
    hits = 0
    for batch in torch.utils.data.DataLoader(data, sampler=torch.utils.data.DistributedSampler(data)):
        hits += net(batch).sum()
    return hits
{JOIN}show(validate(net, data))
"""
    severities_of("GPU411", START + code, tmp_path, {"logs.py": logger})
    (found,) = (each for each in findings_in(tmp_path) if each.code == "GPU411")
    assert found.message.startswith("`show(")
    assert found.help.endswith("before the test of the rank")


@pytest.mark.parametrize(("method", "count"), [("host_copy", 0), ("state_dict", 1)])
def test_a_file_that_was_just_saved_holds_what_was_put_in(method, count, tmp_path):
    code = f"""\
from accelerate import Accelerator
def check(accelerator, net, spare):
    path = 'latest.pt'
    if accelerator.is_main_process:
        accelerator.save(accelerator.unwrap_model(net).{method}(), path)
    accelerator.wait_for_everyone()
    spare.load_state_dict(torch.load(path))
{JOIN}check(Accelerator(), net, nn.Linear(2, 2))
"""
    assert len(severities_of("GPU305", START + code, tmp_path)) == count


@pytest.mark.parametrize(("use", "severity"), [("rows.sum()", "note"), ("rows.numpy()", "warning")])
def test_a_lost_move_to_the_cpu_matters_where_the_cpu_is_needed(use, severity, tmp_path):
    code = f"rows = torch.ones(3).cuda()\nrows.to('cpu')\nprint({use})\n"
    assert severities_of("GPU106", START + code, tmp_path, {"other.py": "import torch\n"}) == [severity]


@pytest.mark.parametrize(("call", "severity"), [("", "note"), ("total(torch.ones(3), 'cuda')\n", "warning")])
def test_a_lost_move_needs_a_tensor_from_elsewhere(call, severity, tmp_path):
    code = "def total(rows: torch.Tensor, device):\n    rows.to(device)\n    return rows.sum()\n"
    assert severities_of("GPU106", START + code + call, tmp_path, {"other.py": "import torch\n"}) == [severity]


@pytest.mark.parametrize(("test", "is_note"), [("% 2 == 1", True), ("% 2 != 0", True), ("% 2 == 0", False)])
def test_padding_for_a_size_that_does_not_divide(test, is_note, tmp_path):
    code = f"""\
class Pad(nn.Module):
    def forward(self, x):
        if x.shape[1] {test}:
            x = torch.cat([x, torch.zeros(4, 1)], 1)
        return x
"""
    (severity,) = severities_of("GPU103", START + code, tmp_path, {"other.py": "import torch\n"})
    assert (severity == "note") is is_note


@pytest.mark.parametrize(("method", "is_note"), [("rank", True), ("score", False)])
def test_a_method_that_the_model_lacks_too(method, is_note, tmp_path):
    code = f"""\
class Judge(nn.Module):
    def score(self, x):
        return x
nn.DataParallel(Judge()).{method}(1)
"""
    (severity,) = severities_of("GPU202", START + code, tmp_path, {"other.py": "import torch\n"})
    assert (severity == "note") is is_note


def test_the_save_that_is_shown_is_the_nearest(tmp_path):
    save = "torch.save(nn.Linear(2, 2).cuda().state_dict(), 'stage.pt')\n"
    programs = {"a/train.py": save, "b/train.py": save, "b/score.py": JOIN + "torch.load('stage.pt')\n"}
    (tmp_path / "gpulint.toml").touch()
    for name, code in programs.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(START + code)
    (load,) = (each for each in findings_in(tmp_path) if each.code == "GPU305")
    assert "b/train.py" in repr(load.related)
    assert "a/train.py" not in repr(load.related)


@pytest.mark.parametrize(
    ("command", "severities"),
    [
        ("srun --ntasks 8 --gpus-per-task=1 python", []),
        ("torchrun --nnodes 4 --nproc_per_node 1", []),
        ("srun --ntasks-per-node=1 torchrun --nproc_per_node 8", ["error"]),
    ],
)
def test_ranks_with_one_gpu_each_need_not_select_it(command, severities, tmp_path):
    code = "dist.init_process_group('nccl')\ntorch.ones(1).cuda()\n"
    assert severities_of("GPU304", START + code, tmp_path, {"run.sh": f"{command} train.py"}) == severities


def test_a_dropped_copy_of_what_the_model_computed_is_a_note(tmp_path):
    source = (
        "import torch\nclass Net(torch.nn.Linear):\n    def forward(self, x):\n"
        "        y = torch.ones(2, device=self.weight.device)\n"
        "        y.to(x)\n        return y + x\nNet(2, 2).cuda()(torch.ones(2).cuda())\n"
    )
    assert severities_of("GPU106", source, tmp_path, {"other.py": ""}) == ["note"]


@pytest.mark.parametrize(("launch", "severity"), [("torchrun other.py", "warning"), ("python train.py", "error")])
def test_a_late_mask_is_no_error_in_a_tool_that_the_scripts_leave_out(launch, severity, tmp_path):
    source = (
        "import os, torch\ntorch.cuda.is_available()\nos.environ['CUDA_VISIBLE_DEVICES'] = '1'\ntorch.ones(1).cuda()\n"
    )
    assert severities_of("GPU302", source, tmp_path, {"other.py": "", "go.sh": launch}) == [severity]
