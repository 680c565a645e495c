"""The fixes of GPU201 and GPU202 are safe only where their conditions are proved."""

import json

import pytest

HEAD = """import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
"""
WRAP = "net = nn.DataParallel(Net().cuda())\n"
CALL = "net.module(torch.randn(8, 4).cuda())"
IMAGES = "net.module(torch.randn(8, 3, 8, 8).cuda())"
SEQUENCES = "net.module(torch.randn(8, 5, 4).cuda())"


def model(forward="return self.fc(x)", fields="pass", parameters="x"):
    body = forward.replace("\n", "\n        ")
    return f"""{HEAD}
class Mixer(nn.Module):
    def forward(self, x):
        return x - x.mean(0)

def gate(x, dim):
    return x * x.softmax(dim)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.classes = 3
        self.fc = nn.Linear(4, 4)
        {fields}

    def forward(self, {parameters}):
        {body}

"""


def findings_of(code, project, files):
    project.write(files if isinstance(files, dict) else {"main.py": files})
    findings = json.loads(project.run("check", "--output-format", "json").out)["findings"]
    return [each for each in findings if each["code"] == code]


def safety_of(code, project, files):
    return {each["fix"] and each["fix"]["safety"] for each in findings_of(code, project, files)}


INDEPENDENT = [
    ("return F.log_softmax(self.fc(x).relu() + x, dim=-1)", "pass", CALL),
    ("return gate(x, 1)", "pass", f"with torch.no_grad():\n    {CALL}"),
    ("return self.fc(x).transpose(1, 2).contiguous()", "pass", SEQUENCES),
    ("for layer in self.all:\n    x = layer(x)\nreturn x", "self.all = nn.ModuleList([nn.ReLU(), nn.Tanh()])", CALL),
    ("return x * self.gain", "self.gain = nn.Parameter(torch.ones(4))", CALL),
    ("return self.drop(self.fc(x))", "self.drop = nn.Dropout()", f"net.eval()\n{CALL}"),
    ("y = self.conv(x)\nreturn self.fc(y.view(y.size(0), -1))", "self.conv = nn.Conv2d(3, 4, 8)", IMAGES),
    ("return F.interpolate(F.max_pool2d(x, 2), size=x.shape[2:]).mean((2, 3))", "pass", IMAGES),
    ("y, _ = self.rnn(x)\nreturn self.fc(y[:, -1])", "self.rnn = nn.GRU(4, 4, batch_first=True)", SEQUENCES),
    ("_, (h, c) = self.rnn(x.transpose(0, 1))\nreturn self.fc(h[-1])", "self.rnn = nn.LSTM(4, 4)", SEQUENCES),
    ("return (x @ x.transpose(-2, -1)).softmax(-1) @ x", "pass", SEQUENCES),
    ("return self.fc(x)", "pass", "for x, y in DataLoader(data, 8):\n    x = x.cuda()\n    net.module(x)"),
]
DEPENDENT = [
    *(
        (f"return {result}", "pass", CALL)
        for result in (
            *("x @ x.t()", "x.softmax(0)", "gate(x, -2)", "x - x.mean()", "x[0]", "x[1:] - x[:-1]", "x.flip(0)"),
            *("x.view(-1, 8)", "x.view(2, -1)", "x / x.size(0)", "x / len(x)", "torch.cat([x, x])", "x.squeeze()"),
            *("x[:, None] - x[None]", "x.sum(1) + x.sum(1, keepdim=True)", "x, 'done'", "x, self.fc.weight"),
            *("{'aux': {'loss': x.mean()}}", "x + torch.randn_like(x)", "F.dropout(x, 0.5, self.training)"),
            *("x.to(next(self.parameters()).dtype)", "x.mul_(2)", "x[x > 0]", "x.repeat(2, 1)", "x.to('cuda:0')"),
            *("x if x.size(0) > 4 else -x", "x + torch.arange(x.size(0)).cuda()[:, None]", "F.pad(x, (0, 0, 1, 1))"),
        )
    ),
    ("self.last = x\nreturn x", "pass", CALL),
    ("x += 1\nreturn x", "pass", CALL),
    ("self.seen.append(x)\nreturn x", "self.seen = []", CALL),
    ("self.count += 1\nreturn x", "self.register_buffer('count', torch.zeros(1))", CALL),
    ("return x + self.state", "self.register_buffer('state', torch.zeros(8, 4))", CALL),
    ("return x + self.shift", "self.shift = torch.zeros(4).cuda()", CALL),
    ("return self.body(x)", "self.body = nn.Sequential(nn.ReLU(), Mixer())", CALL),
    ("return self.body(x)", "self.body = nn.Sequential(*[nn.Softmax(1), nn.Softmax(0)])", CALL),
    ("return self.all[0](x)", "self.all = [nn.Linear(4, 4).cuda()]", CALL),
    ("return self.apply_fc(x)", "self.apply_fc = lambda x: self.fc(x)", CALL),
    ("return self.drop(self.fc(x))", "self.drop = nn.Dropout()", CALL),
    ("return self.drop(self.fc(x))", "self.drop = nn.Dropout()", f"net.eval()\nnet.train()\n{CALL}"),
    ("return self.drop(self.fc(x))", "self.drop = nn.Dropout()", f"net.eval()\nnet.apply(keep_dropout)\n{CALL}"),
    ("return self.fc(x)", "self.teacher = nn.Linear(4, 4)", f"net.module.teacher.cpu()\n{CALL}"),
    ("return x.reshape(-1, 40)", "pass", SEQUENCES),
    ("return self.fc(self.conv(x).view(-1, 4))", "self.conv = nn.Conv2d(3, 2, 8)", IMAGES),
    ("return x.view(-1, 2, 5, 4).mean(1)", "pass", SEQUENCES),
    ("return x.softmax(self.dim)", "self.dim = 1", f"for m in net.modules():\n    m.dim = 0\n{CALL}"),
    ("return self.rnn(x)[0]", "self.rnn = nn.GRU(4, 4)", SEQUENCES),
    ("return self.rnn(x)", "self.rnn = nn.GRU(4, 4, batch_first=True)", SEQUENCES),
    ("return self.conv(x)", "self.conv = nn.Conv2d(8, 4, 1)", SEQUENCES),
    ("return self.fc(x)", "pass", f"net.module.fc = Mixer()\n{CALL}"),
]
WRONG_CALLS = [
    "net.module(torch.randn(4).cuda())",
    "net.module(torch.eye(4).cuda())",
    "net.module(torch.randn(8, 4).cuda()[0])",
    "net.module([1.0, 2.0])",
    "x = torch.randn(8, 4).cuda()\nfor row in x:\n    net.module(row)",
    "for x, y in DataLoader(data, 8):\n    net.module(x[0].cuda())",
    "for x, y in DataLoader(data, 8):\n    for row in x:\n        net.module(row.cuda())",
    "for x in DataLoader(data, 8, collate_fn=pad):\n    net.module(x.cuda())",
    "for x in DataLoader(data, batch_size=None):\n    net.module(x.cuda())",
    "net.cpu()\nnet.module(torch.randn(8, 4))",
    "net.to('cuda:1')\nnet.module(torch.randn(8, 4).to('cuda:1'))",
    f"net.module.fc.register_forward_hook(print)\n{CALL}",
    f"with torch.autocast('cuda', dtype=torch.bfloat16):\n    {CALL}",
]


@pytest.mark.parametrize(("forward", "fields", "call"), INDEPENDENT)
def test_a_model_that_treats_samples_alone_gets_its_wrapper(forward, fields, call, project):
    assert safety_of("GPU201", project, f"{model(forward, fields)}{WRAP}{call}\n") == {"safe"}


@pytest.mark.parametrize(("forward", "fields", "call"), DEPENDENT)
def test_any_other_model_may_not_survive_replication(forward, fields, call, project):
    assert safety_of("GPU201", project, f"{model(forward, fields)}{WRAP}{call}\n") == {"unsafe"}


@pytest.mark.parametrize(
    ("call", "safety"),
    [
        (f"{IMAGES}.sum().backward()", "safe"),
        (f"net.eval()\nwith torch.no_grad():\n    {IMAGES}", "safe"),
        (f"with torch.no_grad():\n    {IMAGES}", "unsafe"),
    ],
)
def test_batch_norm_may_take_its_own_statistics_on_each_gpu_only_to_train(call, safety, project):
    source = model("return self.fc(x)", "self.fc = nn.BatchNorm2d(3)")
    assert safety_of("GPU201", project, f"{source}{WRAP}{call}\n") == {safety}


@pytest.mark.parametrize(
    ("call", "safety"),
    [
        (f"with torch.autocast('cuda'):\n    y = {CALL}\ny.sum().backward()", "unsafe"),
        (f"from torch.cuda.amp import autocast as mixed\nwith mixed():\n    {CALL}.sum().backward()", "unsafe"),
        ("net.half()\nnet.module(torch.randn(8, 4).cuda().half()).sum().backward()", "unsafe"),
        (f"torch.set_default_dtype(torch.float16)\n{CALL}.sum().backward()", "unsafe"),
        (f"with torch.no_grad(), torch.autocast('cuda'):\n    {CALL}", "safe"),
    ],
)
def test_gradients_in_half_precision_depend_on_the_split(call, safety, project):
    assert safety_of("GPU201", project, f"{model()}{WRAP}{call}\n") == {safety}


DATASETS = """import numpy as np
from torch.utils.data import Dataset, TensorDataset, random_split

class Pairs(Dataset):
    def __init__(self, inputs):
        self.inputs = inputs

    def __getitem__(self, i):
        return self.inputs[i], 0

rows, flat = torch.randn(16, 4), torch.randn(16)
"""


@pytest.mark.parametrize(
    ("target", "dataset", "safety"),
    [
        ("x, y", "TensorDataset(rows, flat)", "safe"),
        ("y, x", "TensorDataset(rows, flat)", "unsafe"),
        ("*_, x", "TensorDataset(rows, flat)", "unsafe"),
        ("(x,)", "TensorDataset(flat.view(-1, 4))", "safe"),
        ("(x,)", "TensorDataset(rows.flatten())", "unsafe"),
        ("(x,)", "TensorDataset(torch.from_numpy(np.sin(np.arange(16) / 2)).float())", "unsafe"),
        ("(x,)", "random_split(TensorDataset(flat), [8, 8])[0]", "unsafe"),
        ("x", "rows", "safe"),
        ("x", "flat[:8]", "unsafe"),
        ("x", "[0.5, 1.0, 1.5, 2.0]", "unsafe"),
        ("x, y", "list(zip(rows, flat))", "safe"),
        ("x, y", "list(zip(flat, rows))", "unsafe"),
        ("x, y", "Pairs(rows)", "safe"),
        ("x, y", "Pairs(flat)", "unsafe"),
    ],
)
def test_a_loader_of_numbers_yields_one_sample_for_a_linear_layer(target, dataset, safety, project):
    loop = f"for {target} in DataLoader({dataset}, 4):\n    x = x.cuda()\n    net.module(x)\n"
    assert safety_of("GPU201", project, f"{model()}{DATASETS}{WRAP}{loop}") == {safety}


@pytest.mark.parametrize(("size", "safety"), [("16, 4, 8, 8", "safe"), ("16, 8, 8", "unsafe")])
def test_a_loader_of_planes_yields_one_image_for_a_convolution(size, safety, project):
    loop = (
        f"for batch in DataLoader(TensorDataset(torch.randn({size})), 4):\n    x = batch[0].cuda()\n    net.module(x)\n"
    )
    source = model(fields="self.fc = nn.Conv2d(4, 2, 1)")
    assert safety_of("GPU201", project, f"{source}{DATASETS}{WRAP}{loop}") == {safety}


@pytest.mark.parametrize("call", WRONG_CALLS)
def test_the_call_must_suit_the_wrapper(call, project):
    assert safety_of("GPU201", project, f"{model()}{WRAP}{call}\n") == {"unsafe"}


@pytest.mark.parametrize(
    ("second", "safety"),
    [("torch.ones(6, 4)", "safe"), ("2", "safe"), ("torch.ones(1, 4)", "unsafe"), ("y=2", "unsafe")],
)
def test_several_arguments_must_be_split_alike(second, safety, project):
    source = f"{model('return self.fc(x) * y', parameters='x, y')}{WRAP}net.module(torch.ones(6, 4), {second})\n"
    assert safety_of("GPU201", project, source) == {safety}


@pytest.mark.parametrize(
    ("forward", "option", "backward", "safety"),
    [
        ("return self.head(self.fc(x).relu())", "", "", "safe"),
        ("return self.fc(x)", ", find_unused_parameters=True", "", "safe"),
        ("h = self.fc(x)\nreturn h if self.classes else self.head(h)", "", "", "unsafe"),
        ("return self.head(self.fc(x).detach())", "", "", "unsafe"),
        ("return self.fc(x), self.head(x)", "", "", "unsafe"),
        ("return self.head(self.fc(x))", "", "retain_graph=True", "unsafe"),
    ],
)
def test_ddp_needs_every_gradient_once(forward, option, backward, safety, project):
    source = f"""{model(forward, "self.head = nn.Linear(4, 2)")}
net = nn.parallel.DistributedDataParallel(Net(){option})
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net.module(torch.randn(8, 4))[0].sum().backward({backward})
optimizer.step()
"""
    assert safety_of("GPU201", project, source) == {safety}


HELPERS = f"""{model()}
def describe(model):
    print(model.classes)

class Coach:
    def __init__(self, model):
        print(f"{{model.classes}}")
"""


def script(line):
    return f"{HEAD}from lib import Coach, Net, describe\n\nif __name__ == '__main__':\n    {line}\n"


@pytest.mark.parametrize(("helper", "quoted"), [("describe", '"module"'), ("Coach", "'module'")])
@pytest.mark.parametrize("is_shared", [False, True])
def test_module_is_inserted_only_while_every_caller_passes_a_wrapper(helper, quoted, is_shared, project):
    project.write({"lib.py": HELPERS, "train.py": script(f"{helper}(nn.DataParallel(Net().cuda()))")})
    project.write({"evaluate.py": script(f"{helper}(Net())")} if is_shared else {})
    project.run("fix")
    assert (f"getattr(model, {quoted}, model).classes" if is_shared else "model.module.classes") in project.read(
        "lib.py"
    )


@pytest.mark.parametrize(("fields", "safety"), [("pass", "safe"), ("self.module = nn.ReLU()", "unsafe")])
def test_a_model_that_is_sometimes_wrapped_must_have_no_module(fields, safety, project):
    wrap = "net = Net()\nif torch.cuda.device_count() > 1:\n    net = nn.DataParallel(net)\n"
    assert safety_of("GPU202", project, f"{model(fields=fields)}{wrap}print(net.classes)\n") == {safety}


@pytest.mark.parametrize(
    "store", ["net.__dict__.update(classes=7)", "vars(net)['classes'] = 7", "object.__setattr__(net, 'classes', 7)"]
)
def test_a_field_of_the_wrapper_is_left_alone(store, project):
    assert "safe" not in safety_of("GPU202", project, f"{model()}{WRAP}{store}\nprint(net.classes)\n")


@pytest.mark.parametrize(("move", "severity"), [("x = torch.ones(4).cuda()", "note"), ("", "warning")])
def test_a_cuda_flag_is_no_choice_in_a_script_that_needs_cuda(move, severity, project):
    wrap = "net = Net()\nif args.cuda:\n    net = nn.DataParallel(net).cuda()\n"
    source = f"{model()}{wrap}{move}\nprint(net.module.classes)\n"
    assert [each["severity"] for each in findings_of("GPU202", project, source)] == [severity]
