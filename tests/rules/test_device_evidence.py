"""In a project, a slip with a device is a warning only where something shows its harm."""

import pytest

from tests.rules.test_severities import severities_of

START = "import os, torch, transformers\nimport torch.distributed as dist\nfrom torch import nn\n"
SELECT = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\n"
JOIN = "dist.init_process_group('nccl')\n"
LAUNCHED = {"other.py": "", "run.sh": "torchrun --nproc-per-node 2 train.py"}
LOOP = """\
net = nn.Linear(2, 2).cuda()
for rows, labels in torch.utils.data.DataLoader(load()):
"""


@pytest.mark.parametrize(
    ("code", "severity"),
    [
        (f"{LOOP}    rows.to('cuda')\n    net(rows)", "warning"),
        (f"{LOOP}    rows.to('cuda')\n    nn.DataParallel(net)(rows)", "note"),
        (f"{LOOP}    mask = torch.ones_like(rows)\n    mask.to(rows.device)\n    print(mask * rows)", "note"),
        ("rows = torch.ones(2)\nrows.cuda()\nprint(rows * 2)", "warning"),
        ("rows = torch.ones(2)\nrows.cuda()\nprint(2)", "note"),
        ("rows = torch.ones(2).cuda(0)\nrows.to('cuda:1')\nprint(rows * 2)", "warning"),
        ("rows = torch.ones(2).cuda()\nrows.to(pick(), torch.half)\nprint(rows * 2)", "note"),
        ("rows = torch.ones(2).cuda()\nrows.to('cpu')\nprint(rows.numpy())", "warning"),
    ],
)
def test_a_discarded_move_is_missed_only_from_another_device(code, severity, tmp_path):
    assert severities_of("GPU106", START + code, tmp_path) == [severity]


@pytest.mark.parametrize(
    ("body", "severity"),
    [
        ("return x + self.grid.to(x.device)", "note"),
        ("where = x.device; return x + self.grid.to(where)", "note"),
        ("self.grid = self.grid.to(x.device); return self.shift(x)", "note"),
        ("x = x + self.grid; self.grid = self.grid.to(x.device); return x", "warning"),
        ("return x + self.grid.to(torch.half)", "warning"),
        ("return x + self.grid.to(x.device) + self.grid", "warning"),
    ],
)
def test_a_pinned_field_that_is_moved_before_use_does_not_fail(body, severity, tmp_path):
    helper = "    def shift(self, x):\n        return x + self.grid\n" if "shift" in body else ""
    code = f"""\
class Grid(nn.Module):
    def __init__(self):
        super().__init__()
        self.grid = torch.ones(2).to('cuda:0')
{helper}    def forward(self, x):
        {body}
"""
    assert severities_of("GPU102", START + code, tmp_path, {}) == [severity]


@pytest.mark.parametrize(
    ("made", "given", "severity"),
    [
        ("torch.ones(2)", "'cuda'", "warning"),
        ("torch.ones(2)", "pick()", "warning"),
        ("torch.ones(2)", "", "note"),
        ("torch.empty(0)", "'cuda'", "note"),
        ("torch.ones(2), requires_grad=False", "'cuda'", "note"),
    ],
)
def test_a_moved_parameter_matters_if_it_should_be_trained(made, given, severity, tmp_path):
    model = f"""\
class Gain(nn.Module):
    def __init__(self, device=None):
        super().__init__()
        self.gain = nn.Parameter({made}).to(device)
    def forward(self, x):
        return x * self.gain
"""
    code = f"from model import Gain\nGain({given})(load()).backward()"
    assert severities_of("GPU104", START + code, tmp_path, {"model.py": START + model}) == [severity]


@pytest.mark.parametrize(("moved", "is_note"), [("", True), (".cuda()", False)])
def test_a_module_that_takes_a_device_may_be_tried_on_the_cpu(moved, is_note, tmp_path):
    code = f"""\
class Weigh(nn.Module):
    def __init__(self, device='cpu'):
        super().__init__()
        self.weights = torch.ones(2).to(device)
    def forward(self, x):
        return self.weights.gather(0, x.data.view(-1))
Weigh(){moved}(torch.LongTensor([1, 0]){moved})
"""
    assert [each == "note" for each in severities_of("GPU104", START + code, tmp_path)] == [is_note]


@pytest.mark.parametrize(
    ("run", "is_note"),
    [
        ("Ramp()(load())", True),
        ("nn.Linear(2, 2).cuda()\nRamp()(load())", True),
        ("Ramp().to(pick())(load())", False),
        ("Ramp()(load().to(pick()))", False),
        ("nn.Sequential(Ramp()).cuda()(load())", False),
    ],
)
def test_a_cpu_tensor_crashes_only_in_a_model_on_a_gpu(run, is_note, tmp_path):
    code = f"""\
class Ramp(nn.Module):
    def forward(self, x):
        return x.softmax(0) + torch.arange(4)
{run}
"""
    found = severities_of("GPU103", START + code, tmp_path, {"other.py": "", "run.sh": "python train.py"})
    assert [each == "note" for each in found] == [is_note]


@pytest.mark.parametrize(("early", "count"), [("pass", 0), ("self.stem.cuda()", 1), ("self.cuda()", 1)])
def test_a_probe_in_a_constructor_runs_before_the_model_moves(early, count, tmp_path):
    code = f"""\
class Eye(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(4, 4)
        {early}
        self.width = self.stem(torch.zeros(1, 4)).shape[1]
    def forward(self, x):
        return self.stem(x)
class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.eye = Eye()
    def forward(self, x):
        return self.eye(x)
Agent().cuda()(torch.ones(1, 4).cuda())
"""
    assert len(severities_of("GPU107", START + code, tmp_path)) == count


@pytest.mark.parametrize(("line", "severity"), [("print(graph.nodes)", "note"), ("add_argument('--nodes')", "warning")])
def test_the_nodes_of_a_graph_are_no_machines(line, severity, tmp_path):
    code = f"{JOIN}torch.cuda.set_device(dist.get_rank())\n{line}"
    assert severities_of("GPU303", START + code, tmp_path) == [severity]


@pytest.mark.parametrize(
    ("rest", "others", "severity"),
    [("", None, "note"), ("", LAUNCHED, "warning"), ("dist.all_reduce(count)", LAUNCHED, "error")],
)
def test_ranks_on_one_gpu_hang_only_at_a_collective(rest, others, severity, tmp_path):
    code = f"import torch\nimport torch.distributed as dist\n{JOIN}count = torch.ones(1).cuda()\n{rest}"
    assert severities_of("GPU304", code, tmp_path, others) == [severity]


@pytest.mark.parametrize(
    ("choice", "found"),
    [(f"{SELECT}place = 'cuda'", ["warning"]), ("place = 'cuda'", ["note"]), ("place = xm.xla_device()", [])],
)
def test_a_load_crowds_the_first_gpu_only_if_ranks_have_others(choice, found, tmp_path):
    code = f"{JOIN}{choice}\nnet = nn.Linear(2, 2).to(place)\nnet.load_state_dict(torch.load(args.resume))"
    assert severities_of("GPU305", START + code, tmp_path, LAUNCHED) == found


@pytest.mark.parametrize(
    ("config", "severity"), [("'zero.json'", "note"), ("None", "warning"), ("'z.json' if big else None", "warning")]
)
def test_deepspeed_saves_an_adapter_from_the_cpu(config, severity, tmp_path):
    code = f"""\
{JOIN}net = build()
set_peft_model_state_dict(net, torch.load(args.resume))
transformers.Trainer(net, transformers.TrainingArguments(deepspeed={config})).train()
"""
    assert severities_of("GPU305", START + code, tmp_path, LAUNCHED) == [severity]


@pytest.mark.parametrize(("rest", "severity"), [("", "note"), ("files.store(net, pick())", "warning")])
def test_a_save_that_nothing_calls_has_written_no_file(rest, severity, tmp_path):
    files = """\
import torch
def fetch(model, path):
    model.load_state_dict(torch.load(path), strict=False)
def store(model, path):
    torch.save(model.state_dict(), path)
"""
    code = f"import files\n{SELECT}{JOIN}net = build().cuda()\nfiles.fetch(net, pick())\n{rest}"
    assert severities_of("GPU305", START + code, tmp_path, {**LAUNCHED, "files.py": files}) == [severity]


@pytest.mark.parametrize(("launcher", "is_note"), [("python", True), ("accelerate launch", False)])
def test_a_fixed_gpu_under_accelerate_needs_several_ranks(launcher, is_note, tmp_path):
    code = """\
from accelerate import Accelerator
net, batches = Accelerator().prepare(nn.Linear(2, 2), torch.utils.data.DataLoader(load()))
for rows in batches:
    net(rows.to('cuda:0')).sum().backward()
"""
    found = severities_of("GPU501", START + code, tmp_path, {"other.py": "", "run.sh": f"{launcher} train.py"})
    assert [each == "note" for each in found] == [is_note]
