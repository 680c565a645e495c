"""Fixes that look safe in one place, and that code elsewhere makes harmful."""

import json

import pytest

HEAD = "import os\nimport torch\nfrom torch import nn\n"
SCALED = f"""{HEAD}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = torch.linspace(0, 100000, 4)

    def forward(self, x):
        return x * self.steps
"""
CHILD = """import torch
from lib import Net

class Child(Net):
    def __init__(self):
        super().__init__()
        self.steps = [1.0, 2.0]
"""


def safety_of(code, project):
    findings = json.loads(project.run("check", "--output-format", "json").out)["findings"]
    return {finding["fix"] and finding["fix"]["safety"] for finding in findings if finding["code"] == code}


def fixes_of(code, project):
    findings = json.loads(project.run("check", "--output-format", "json").out)["findings"]
    return [(each["fix"]["safety"], each["fix"]["title"]) for each in findings if each["code"] == code]


def test_a_constant_is_moved_where_it_is_used_rather_than_made_a_buffer(project):
    project.write({"lib.py": SCALED})
    assert fixes_of("GPU104", project) == [("safe", "move it where it is used")]


def test_a_constant_that_a_subclass_replaces_has_no_safe_fix(project):
    project.write({"lib.py": SCALED, "other.py": CHILD})
    assert safety_of("GPU104", project) == {"unsafe"}


@pytest.mark.parametrize(("is_early", "fix"), [(False, "register it as a buffer"), (True, "move it where it is used")])
def test_no_buffer_is_registered_before_the_base_constructor(is_early, fix, project):
    base, changed = "        super().__init__()\n", SCALED.replace("x * self.steps", "x * self.steps.add_(1)")
    project.write({"lib.py": changed.replace(base, "").replace("4)\n", f"4)\n{base}") if is_early else changed})
    assert fixes_of("GPU104", project) == [("unsafe", fix)]


@pytest.mark.parametrize(
    ("other", "safety"),
    [
        ("args = parser.parse_args()\nprint(vars(args), getattr(nn, args.kind))", "safe"),
        ("class Settings:\n    def show(self): print(self.__dict__)", "safe"),
        ("def fields(anything): return vars(anything)", "unsafe"),
        ("def field(anything, name): return getattr(anything, name)", "unsafe"),
        ("from operator import attrgetter\nread = attrgetter(name)", "unsafe"),
        ("graph = torch.cuda.CUDAGraph()", "unsafe"),
    ],
)
def test_a_constant_is_left_on_the_cpu_only_if_all_its_uses_are_known(other, safety, project):
    project.write({"lib.py": SCALED.replace("4)\n", "4).cuda()\n"), "other.py": f"{HEAD}{other}\n"})
    assert safety_of("GPU101", project) == {safety}


LIGHTNING = f"""{HEAD}import lightning
class Lit(lightning.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net(x) + torch.randn(2).cuda()

    def validation_step(self, batch, index):
        return self.net(batch.cuda())
"""


@pytest.mark.parametrize(
    "use",
    [
        "nn.Sequential(Lit(nn.Linear(4, 2))).cuda()(torch.ones(4).cuda())",
        "Lit(nn.Linear(4, 2).cuda()).validation_step(torch.ones(4), 0)",
    ],
)
def test_a_lightning_module_may_not_know_where_its_weights_are(use, project):
    project.write({"main.py": f"{LIGHTNING}{use}\n"})
    assert safety_of("GPU501", project) == {"unsafe"}


@pytest.mark.parametrize(("first", "second", "safety"), [(7, 8, "safe"), (1, 2, "unsafe")])
def test_renumbering_must_not_merge_two_gpus(first, second, safety, project):
    moves = "".join(f"nn.Linear(4, 4).to('cuda:{gpu}')\n" for gpu in (first, second))
    project.write({"main.py": f"{HEAD}os.environ['CUDA_VISIBLE_DEVICES'] = '{first},{second}'\n{moves}"})
    assert safety_of("GPU301", project) == {safety}


def test_a_device_string_is_safe_to_change_only_for_a_known_module(project):
    project.write({"main.py": f"{HEAD}nn.Linear(4, 4).to('gpu')\n"})
    assert safety_of("GPU108", project) == {"safe"}
    project.write({"main.py": f"{HEAD}import zoo\nmodel = zoo.load()\nmodel.to('gpu')\n"})
    assert safety_of("GPU108", project) == {"unsafe"}


def test_a_skip_connection_is_brought_to_the_gpu_where_the_work_goes_on(project):
    program = f"""{HEAD}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4).to("cuda:0")
        self.second = nn.Linear(4, 4).to("cuda:1")
        self.last = nn.Linear(4, 2).to("cuda:1")

    def forward(self, x):
        early = self.first(x)
        late = self.second(early.to("cuda:1"))
        return self.last(late + early)
"""
    project.write({"main.py": program})
    project.run("fix")
    assert "self.last(late + early.to(late.device))" in project.read("main.py")


def test_a_base_class_that_leaves_wrapping_to_its_subclasses_has_no_safe_fix(project):
    program = f"""{HEAD}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.width = 4
        self.fc = nn.Linear(4, 1)

    def forward(self, x):
        return self.fc(x)


class Trainer:
    def __init__(self, net: Net):
        self.net = net

    def setup(self):
        pass

    def run(self):
        self.net(torch.ones(4)).sum().backward()
        print(self.net.width)


class Parallel(Trainer):
    def setup(self):
        self.net = nn.parallel.DistributedDataParallel(self.net)


trainer = Parallel(Net())
trainer.setup()
trainer.run()
"""
    project.write({"main.py": program})
    assert safety_of("GPU202", project) == {"unsafe"}


RESUMES = f"""{HEAD}
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
net = nn.parallel.DistributedDataParallel(nn.Linear(4, 2).cuda())
optimizer = torch.optim.SGD(net.parameters(), 0.1)
if torch.distributed.get_rank() == 0:
    torch.save(optimizer.state_dict(), "resume.pt")
optimizer.load_state_dict(torch.load("resume.pt"))
"""


@pytest.mark.parametrize(("restored", "safety"), [("net", "safe"), ("optimizer", "unsafe")])
def test_only_a_module_copies_every_tensor_that_it_loads(restored, safety, project):
    program = RESUMES.replace("optimizer.state_dict", f"{restored}.state_dict")
    project.write({"main.py": program.replace("optimizer.load", f"{restored}.load")})
    assert safety_of("GPU305", project) == {safety}


@pytest.mark.parametrize(("field", "safety"), [("{net.in_features}", "safe"), ("{net.in_features = }", "unsafe")])
def test_a_fix_must_not_change_what_an_f_string_echoes(field, safety, project):
    project.write({"main.py": f"{HEAD}net = nn.DataParallel(nn.Linear(4, 2).cuda())\nprint(f'{field}')\n"})
    assert safety_of("GPU202", project) == {safety}


def test_a_misspelt_move_keeps_its_wrapper(project):
    project.write({"main.py": f"{HEAD}net = nn.DataParallel(nn.Linear(4, 2))\nnet = net.gpu(0)\n"})
    project.run("fix")
    assert "module" not in project.read("main.py")


@pytest.mark.parametrize(
    ("use", "safety"),
    [
        ("run(x)", "safe"),
        ("torch.func.jvp(run, (x,), (x,))", "unsafe"),
        ("torch.func.jacfwd(run)(x)", "unsafe"),
        ("from torch.func import vjp as pull\npull(run, x)", "unsafe"),
        ("with torch.autograd.forward_ad.dual_level(): run(x)", "unsafe"),
        ("from torch.utils.flop_counter import FlopCounterMode\nwith FlopCounterMode(): run(x)", "unsafe"),
        ("class Log(torch.overrides.TorchFunctionMode): pass\nwith Log(): run(x)", "unsafe"),
        ("with torch.autograd.graph.save_on_cpu(): run(x)", "unsafe"),
        ("torch.jit.trace(run, x)", "unsafe"),
    ],
)
def test_replicas_run_in_threads_that_a_transform_or_mode_does_not_reach(use, safety, project):
    setup = "net = nn.DataParallel(nn.Linear(4, 2).cuda())\nx = torch.randn(8, 4).cuda()\n"
    project.write({"main.py": f"{HEAD}{setup}def run(x):\n    return net.module(x)\nrun(x)\n{use}\n"})
    assert safety_of("GPU201", project) == {safety}


BUILDS = "\n    def __init__(self):\n        super().__init__()\n        "
HALF_MOVED = f"""{HEAD}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4, 4).cuda()
        self.b = nn.Linear(4, 2)

    def forward(self, x):
        return self.b(self.a(x))
"""


@pytest.mark.parametrize(
    ("before", "after", "is_dropped"),
    [
        ("pass", "print(next(net.parameters()).device)", True),
        ("print(next(net.parameters()).device)", "pass", False),
        ("for each in net.parameters(): print(len(each))", "pass", True),
        ("for each in net.parameters(): fill(each)", "pass", False),
        ("for each in net.parameters(): FILLS[fill](each.data)", "pass", False),
        ("for each in net.children(): getattr(nn.init, fill)(each.weight)", "pass", False),
        ("net.load_state_dict(fill)\n    net.eval()", "pass", True),
        ("if fill: net = nn.DataParallel(net)", "pass", True),
        ("net.load_state_dict(fill, assign=True)", "pass", False),
        ("fill(net)", "pass", False),
        ("other = net\n    fill(other)", "pass", False),
        ("kept = [net]", "pass", False),
        ("state = net.state_dict()", "pass", False),
        ("optimizer = torch.optim.Adam(net.parameters())", "pass", False),
        ("if fill: return net", "pass", False),
        ("draw = FILLS[fill]\n    for each in net.parameters(): draw(each)", "pass", False),
    ],
)
def test_a_constructor_keeps_a_move_that_code_before_the_models_own_relies_on(before, after, is_dropped, project):
    body = "\n    ".join(["net = Net()", before, "net.cuda()", after, "return net"])
    project.write({"main.py": f"{HALF_MOVED}\ndef build(fill):\n    {body}\n"})
    project.run("fix")
    assert ("nn.Linear(4, 4).cuda()" not in project.read("main.py")) is is_dropped


@pytest.mark.parametrize(
    ("other", "is_dropped"),
    [
        ("class Big(Net): pass\nBig().cuda()", True),
        ("class Big(Net): pass\nprobe(Big())", False),
        (f"class Big(Net):{BUILDS}self.forward(x)\nBig().cuda()", False),
        (f"class Outer(nn.Module):{BUILDS}self.all = nn.Sequential(*[Net()])\nOuter().cuda()", True),
        (f"def seen(m):\n    probe(m)\n    return m\nclass Outer(nn.Module):{BUILDS}self.net = seen(Net())", False),
        ("MODELS = {'net': Net}", False),
        ("import importlib\nlib = importlib.import_module(name)\nprobe(getattr(lib, kind)())", False),
    ],
)
def test_a_constructor_keeps_its_move_unless_every_instance_is_in_sight(other, is_dropped, project):
    project.write({"lib.py": HALF_MOVED, "main.py": f"{HEAD}from lib import Net\nNet().cuda()\n{other}\n"})
    project.run("fix")
    assert (".cuda()" not in project.read("lib.py")) is is_dropped


@pytest.mark.parametrize(("use", "safety"), [("pass", "safe"), ("child.cpu()", "unsafe")])
def test_a_wrapper_cannot_run_a_model_whose_parts_have_left_its_gpu(use, safety, project):
    setup = f"net = nn.DataParallel(Net().cuda())\nfor child in parts:\n    {use}\n"
    project.write({"main.py": f"{HALF_MOVED}{setup}with torch.no_grad():\n    net.module(torch.randn(8, 4))\n"})
    assert safety_of("GPU201", project) == {safety}


def bypass(forward="self.body(x)", before="", given="torch.randn(8, 5, 4)", model="Net()"):
    return f"""{HEAD}
def layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Softmax(1))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = layers()

    def forward(self, x):
        return {forward}

inner = {model}
net = nn.DataParallel(inner.cuda())
net.eval()
{before}
with torch.no_grad():
    out = net.module({given}.cuda())
"""


@pytest.mark.parametrize("model", ["Net()", "layers()", "nn.Sequential(nn.Linear(4, 4), nn.Dropout())"])
def test_an_untouched_model_gets_its_wrapper(model, project):
    project.write({"main.py": bypass(model=model, before="torch.backends.cudnn.benchmark = True")})
    assert safety_of("GPU201", project) == {"safe"}


@pytest.mark.parametrize(
    "change",
    [
        "inner.body[2].dim = 0",
        "inner.body[2] = nn.Softmax(0)",
        "inner.body.append(nn.Softmax(0))",
        "inner.body[1].training = True",
        "[setattr(each, name, 0) for each in found]",
        "vars(layer).update(dim=0)",
        "unseen(inner.body)",
        "unseen(getattr(inner, 'body'))",
        "for each in inner.modules(): unseen(each)",
        "nn.Softmax.forward = unseen",
        "from sampling import enable\nenable(inner)",
        "from sampling import HOOKS\nfor hook in HOOKS: hook(inner)",
    ],
)
def test_a_model_that_other_code_changes_may_not_survive_its_wrapper(change, project):
    sampling = "import torch\ndef enable(model): switch(model)\ndef switch(model): model.train()\nHOOKS = [enable]\n"
    project.write({"main.py": bypass(before=change), "sampling.py": sampling})
    assert safety_of("GPU201", project) == {"unsafe"}


@pytest.mark.parametrize(
    "change",
    [
        "inner[2] = nn.Softmax(0)",
        "net.module[2] = nn.Softmax(0)",
        "inner.insert(1, nn.Softmax(0))",
        "inner += nn.Sequential(nn.Softmax(0))",
        "other = inner\nother[2] = nn.Softmax(0)",
        "unseen(inner)",
    ],
)
def test_a_sequential_that_other_code_changes_may_not_survive_its_wrapper(change, project):
    project.write({"main.py": bypass(before=f"{change}\nnet.eval()", model="layers()")})
    assert safety_of("GPU201", project) == {"unsafe"}


@pytest.mark.parametrize(
    ("forward", "given"),
    [
        ("self.body(x).transpose(1, 2).relu()", "torch.randn(8, 5, 4)"),
        ("self.body(x)[:, :2]", "torch.randn(8, 5, 4)"),
        ("self.body(x).chunk(2, 1)[0]", "torch.randn(8, 6, 4)"),
        ("x.relu()", "torch.randn(8, 5, 4).permute(0, 2, 1)"),
        ("x.contiguous()", "torch.randn(8, 5, 4)"),
        ("x.relu().flatten(2)", "torch.randn(8, 3, 4, 4).to(memory_format=torch.channels_last)"),
        ("[self.body(x), self.body(x)]", "torch.randn(8, 5, 4)"),
    ],
)
def test_a_gather_changes_the_strides_of_an_output_and_what_it_shares(forward, given, project):
    project.write({"main.py": bypass(forward, given=given)})
    assert safety_of("GPU201", project) == {"unsafe"}


def layer(body):
    return f"{HEAD}class Net(nn.Module):{BUILDS}self.fc = nn.Linear(4, 4)\n    def forward(self, x):\n        {body}\n"


@pytest.mark.parametrize(
    ("code", "result", "safety"),
    [
        ("GPU102", "self.fc(x) + torch.randn(4, device='cuda:0')", "safe"),
        ("GPU102", "self.fc(x) + torch.randn(4, device='cuda:0').to(x.device)", "unsafe"),
        ("GPU102", "self.fc(x) + torch.randn_like(torch.ones(4).cuda(0)).to(x.device)", "unsafe"),
        ("GPU101", "self.fc(x) + torch.randn(4, device='cuda')", "safe"),
        ("GPU101", "self.fc(x) + torch.randn(4, device='cuda').to(x.device)", "unsafe"),
    ],
)
def test_noise_keeps_its_random_stream(code, result, safety, project):
    project.write({"lib.py": layer(f"return {result}")})
    assert safety_of(code, project) == {safety}


@pytest.mark.parametrize(
    ("code", "source"),
    [
        ("GPU108", "nn.Module.gpu = nn.Module.cpu\nNet().gpu()"),
        ("GPU202", "def size(model): return model.fc\ntry: size(net)\nexcept AttributeError: pass\nif flag: size(net)"),
        (
            "GPU202",
            f"class Coach:{BUILDS}self.net = nn.DataParallel(Net())\n"
            "    @property\n    def head(self): return self.net.fc",
        ),
        ("GPU301", "try: nn.DataParallel(Net(), device_ids=[7, 8])\nexcept AssertionError: pass"),
    ],
)
def test_a_crash_that_the_program_may_survive_is_not_repaired(code, source, project):
    start = "os.environ['CUDA_VISIBLE_DEVICES'] = '7,8'\nnet = nn.DataParallel(Net().cuda())"
    project.write({"main.py": f"{layer('return self.fc(x)')}{start}\n{source}\n"})
    assert safety_of(code, project) == {"unsafe"}


def test_an_input_that_meets_no_weight_does_not_say_where_the_weights_are(project):
    source = layer("if x.is_cuda:\n            return x.to(next(self.parameters()).device)")
    project.write({"main.py": f"{source}nn.DataParallel(Net().cuda())(torch.ones(8, 4).cuda())\n"})
    project.run("fix")
    assert "x.to(x.device)" not in project.read("main.py")


@pytest.mark.parametrize(("move", "safety"), [(".cuda()", "safe"), ("", "unsafe")])
def test_ddp_would_move_an_only_argument_to_its_gpu(move, safety, project):
    script = f"""net = nn.parallel.DistributedDataParallel(Net().cuda(), device_ids=[local_rank])
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net.module(torch.randn(8, 4){move}).sum().backward()
optimizer.step()
"""
    project.write({"main.py": layer("return self.fc((x + torch.randn_like(x)).cuda())") + script})
    assert safety_of("GPU201", project) == {safety}


FED = f"""{HEAD}class Block(nn.Module):{BUILDS}self.inner = nn.Linear(4, 4)
    def forward(self, x): return self.inner(x)
class Net(nn.Module):{BUILDS}self.fc = {{built}}
    def forward(self, x):
        offset = torch.ones(x.size(0), 4).cuda()
        return self.fc(x) + offset
    {{method}}
"""
LINEAR, STACK = "nn.Linear(4, 4)", "nn.Sequential(nn.Linear(4, 4))"


@pytest.mark.parametrize(
    ("built", "method", "other"),
    [
        (LINEAR, "", "net.fc = nn.DataParallel(net.fc)"),
        (LINEAR, "", "net.fc = wrap(net.fc)"),
        (LINEAR, "", "setattr(net, 'fc', wrap(net.fc))"),
        (LINEAR, "", "setattr(net, name, wrap(getattr(net, name)))"),
        (LINEAR, "", "net.add_module('fc', wrap(net.fc))"),
        (LINEAR, "", "net._modules[name] = wrap(net.fc)"),
        (LINEAR, "", "net.fc.register_forward_pre_hook(name)"),
        (LINEAR, "", "net.fc.forward = name"),
        (LINEAR, "", "from accelerate import dispatch_model as spread; spread(net, name)"),
        (LINEAR, "", "torch.distributed.fsdp.fully_shard(net.fc)"),
        (LINEAR, "def spread(self): self.fc = wrap(self.fc)", "pass"),
        (STACK, "", "net.fc[0] = wrap(net.fc[0])"),
        (STACK, "", "stack = net.fc; stack[0] = wrap(stack[0])"),
        (STACK, "", "net.fc.insert(0, name)"),
        ("Block()", "", "net.fc.inner = wrap(net.fc.inner)"),
        (f"nn.DataParallel({LINEAR})", "", "pass"),
        (f"nn.parallel.DistributedDataParallel({LINEAR}, device_ids=[0])", "", "pass"),
    ],
)
def test_a_layer_that_may_take_a_cpu_batch_gives_no_anchor(built, method, other, project):
    source = FED.format(built=built, method=method)
    project.write({"lib.py": source, "other.py": f"{HEAD}def change(net, name):\n    {other}\n"})
    assert "safe" not in safety_of("GPU101", project)


@pytest.mark.parametrize("other", ["net.head = wrap(net.head)", "setattr(args, name, net)", "nn.DataParallel(net)"])
def test_a_layer_that_is_left_alone_gives_an_anchor(other, project):
    source = FED.format(built=LINEAR, method="")
    project.write({"lib.py": source, "other.py": f"{HEAD}def change(net, name):\n    {other}\n"})
    assert safety_of("GPU101", project) == {"safe"}


NOISE = "import torch\n__all__ = ['noise']\ndef noise(n):\n    return torch.randn(n, 4).cuda()\n"
NOISY = f"""{HEAD}{{imported}}
class Net(nn.Module):
    def forward(self, x):
        return x + {{callee}}(x.size(0))
"""


def write_noisy(project, change, imported="import draws", callee="draws.noise"):
    head = "import draws, lib\nfrom unittest import mock\n"
    other = f"{head}def change(monkeypatch, name, fake):\n    {change}\n"
    project.write({"draws.py": NOISE, "lib.py": NOISY.format(imported=imported, callee=callee), "other.py": other})


@pytest.mark.parametrize(
    "change",
    [
        "mock.patch('draws.noise', fake).start()",
        "mock.patch(f'{name}.noise', fake).start()",
        "mock.patch.object(draws, 'noise', fake).start()",
        "mock.patch.object(draws, name, fake).start()",
        "mock.patch.multiple(draws, noise=fake).start()",
        "monkeypatch.setattr('draws.noise', fake)",
        "monkeypatch.setattr(draws, 'noise', fake)",
        "setattr(draws, name, fake)",
        "vars(draws)[name] = fake",
        "draws.__dict__.update(fake)",
    ],
)
def test_a_helper_that_may_be_replaced_gains_no_parameter(change, project):
    write_noisy(project, change)
    assert safety_of("GPU101", project) == {"unsafe"}


def test_a_helper_may_be_replaced_under_its_alias(project):
    write_noisy(project, "mock.patch('lib.draw', fake).start()", "from draws import noise as draw", "draw")
    assert "safe" not in safety_of("GPU101", project)


@pytest.mark.parametrize("change", ["mock.patch('draws.seed', fake).start()", "setattr(fake, name, 0)"])
def test_a_helper_that_is_left_alone_gains_a_parameter(change, project):
    write_noisy(project, change)
    assert safety_of("GPU101", project) == {"safe"}


@pytest.mark.parametrize(
    "parse",
    [
        "args = parser.parse_args(); args.__dict__.update(load())",
        "args = parser.parse_args(); vars(args).update(load())",
        "args = parser.parse_args(); setattr(args, *load())",
        "args = parser.parse_args(); load(args)",
        "parser.set_defaults(**load()); args = parser.parse_args()",
        "args = parser.parse_args(namespace=load())",
    ],
)
def test_a_mask_that_settings_may_have_made_a_string_is_not_split(parse, project):
    head = f"{HEAD}import argparse\nfrom settings import load\nparser = argparse.ArgumentParser()\n"
    option = "parser.add_argument('--cards', type=int, nargs='+', default=[0])\n"
    project.write({"main.py": f"{head}{option}{parse}\nos.environ['CUDA_VISIBLE_DEVICES'] = args.cards\n"})
    project.run("fix")
    assert project.read("main.py").rpartition("'] = ")[2] in (
        "args.cards\n",
        'args.cards if isinstance(args.cards, str) else ",".join(map(str, args.cards))\n',
    )


@pytest.mark.parametrize(
    ("before", "test", "is_safe"),
    [
        ("", "torch.cuda.device_count() > 1", False),
        ("many = torch.cuda.device_count() > 1", "many", False),
        ("from torch.cuda import device_count as count", "count() > 1", False),
        ("from cards import has_two", "has_two()", False),
        ("from cards import COUNT", "COUNT > 1", False),
        ("", "',' in os.environ['CUDA_VISIBLE_DEVICES']", False),
        ("print(torch.cuda.device_count())", "torch.cuda.is_available()", True),
    ],
)
def test_an_index_behind_a_count_of_gpus_is_not_renumbered(before, test, is_safe, project):
    cards = "import torch\nCOUNT = torch.cuda.device_count()\ndef has_two():\n    return COUNT > 1\n"
    use = f"spare = torch.device('cuda:1') if {test} else torch.device('cpu')\ntorch.ones(2).to(spare)\n"
    project.write({"cards.py": cards, "main.py": f"{HEAD}os.environ['CUDA_VISIBLE_DEVICES'] = '1'\n{before}\n{use}"})
    assert ("safe" in safety_of("GPU301", project)) == is_safe


@pytest.mark.parametrize(
    ("later", "is_safe"),
    [
        ("del os.environ['CUDA_VISIBLE_DEVICES']", False),
        ("os.environ.pop('CUDA_VISIBLE_DEVICES', None)", False),
        ("os.environ.clear()", False),
        ("os.unsetenv('CUDA_VISIBLE_DEVICES')", False),
        ("os.environ.update(saved)", False),
        ("os.environ[name] = '0,1'", False),
        ("from os import environ as env\nenv.clear()", False),
        ("env = os.environ\nenv.clear()", False),
        ("import unmask", False),
        ("os.environ['SEED'] = '1'\nos.environ.pop('DEBUG', None)\nenv = os.environ.copy()", True),
    ],
)
def test_an_index_is_renumbered_only_under_a_mask_that_stays(later, is_safe, project):
    main = f"{HEAD}os.environ['CUDA_VISIBLE_DEVICES'] = '1'\n{later}\ntorch.ones(2).to('cuda:1')\n"
    project.write({"unmask.py": "import os\ndel os.environ['CUDA_VISIBLE_DEVICES']\n", "main.py": main})
    assert ("safe" in safety_of("GPU301", project)) == is_safe


@pytest.mark.parametrize("store", ["self.gain = nn.Parameter({})", "self.register_buffer('gain', {})"])
@pytest.mark.parametrize(
    ("before", "value", "is_dropped"),
    [
        ("pass", "torch.ones(3, 2)", True),
        ("pass", "torch.ones(1, 2).repeat(3, 1).float()", True),
        ("start = torch.ones(3, 2); start[0] = 2", "start", True),
        ("pass", "torch.ones(1, 2).expand(3, 2)", False),
        ("pass", "torch.ones(1, 2).expand(3, 2).float()", False),
        ("pass", "torch.ones(3, 4)[:, ::2]", False),
        ("pass", "torch.ones(4).unfold(0, 2, 1)", False),
        ("start = torch.ones(3, 2); self.first = start", "start", False),
        ("start, _ = torch.meshgrid(torch.ones(3), torch.ones(2))", "start", False),
    ],
)
def test_a_constructor_keeps_its_copy_of_a_tensor_that_is_not_new_and_dense(store, before, value, is_dropped, project):
    source = SCALED.replace("self.steps = torch.linspace(0, 100000, 4)", f"{before}\n        {store}")
    source = source.replace("self.steps", "self.gain") + "\nNet().cuda()(torch.ones(3, 2).cuda())\n"
    project.write({"main.py": source.format(f"{value}.cuda()")})
    project.run("fix")
    assert (store.format(value) in project.read("main.py")) == is_dropped


@pytest.mark.parametrize(
    ("layer", "is_anchor"),
    [
        ("nn.MaxPool2d(2)", True),
        ("nn.MaxPool2d(2, return_indices=False)", True),
        ("nn.MaxPool2d(2, return_indices=True)", False),
        ("nn.MaxPool1d(2, 2, 0, 1, True)", False),
        ("nn.AdaptiveMaxPool2d(2, True)", False),
        ("nn.FractionalMaxPool2d(2, 2, None, True)", False),
        ("nn.MaxPool2d(2, return_indices=options.unpool)", False),
        ("nn.MaxPool2d(2, **options)", False),
        ("nn.MaxPool2d(2); self.last.return_indices = True", False),
        ("nn.Sequential(nn.ReLU(), nn.MaxPool2d(2, return_indices=True))", False),
        (f"nn.Sequential({'nn.ReLU(), ' * 30}nn.MaxPool2d(2, return_indices=True))", False),
        ("nn.Sequential(*[nn.ReLU() for _ in options], nn.MaxPool2d(2, return_indices=True))", False),
        ("nn.AdaptiveLogSoftmaxWithLoss(4, 4, [2])", False),
        ("lambda y: nn.functional.max_pool2d(y, 2, return_indices=True)", False),
    ],
)
def test_a_layer_that_may_return_a_tuple_gives_no_anchor(layer, is_anchor, project):
    source = f"""{HEAD}
class Net(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.last = {layer}

    def forward(self, x):
        x = self.last(self.fc(x))
        return x, torch.ones(4).cuda()
"""
    project.write({"lib.py": source})
    project.run("fix")
    assert ("x.device" in project.read("lib.py")) == is_anchor


@pytest.mark.parametrize(("use", "is_fixed"), [("Net()", True), ("torch.fx.symbolic_trace(Net())", False)])
def test_a_constant_of_a_traced_model_is_left_alone(use, is_fixed, project):
    net = "class Net(nn.Module):\n    def forward(self, x):\n        return x + torch.ones(3)\n"
    project.write({"lib.py": f"{HEAD}\n{net}", "main.py": f"import torch\nfrom lib import Net\n{use}\n"})
    project.run("fix")
    assert ("x.device" in project.read("lib.py")) == is_fixed


@pytest.mark.parametrize(
    ("use", "is_followed"),
    [
        ("if self.conditional:\n            z = z + self.embed(y)", False),
        ("z = z + self.embed(y) if self.conditional else z", False),
        ("z = z + self.embed(y)", True),
        ("z = z + self.embed(y) if self.conditional else z * self.embed(y)", True),
    ],
)
def test_an_argument_that_only_one_branch_computes_with_may_be_on_the_cpu(use, is_followed, project):
    source = f"""{HEAD}
class Generator(nn.Module):
    def __init__(self, conditional=False):
        super().__init__()
        self.conditional = conditional
        self.embed = nn.Embedding(3, 4)
        self.fc = nn.Linear(4, 2)

    def forward(self, y):
        z = torch.randn(len(y), 4).cuda()
        {use}
        return self.fc(z)
"""
    caller = "" if is_followed else "Generator().cuda()(torch.randint(3, (3,)))\n"
    project.write({"lib.py": source + caller})
    assert (".to(y.device)" in project.run("fix", "--diff").out) is is_followed


LOGS = f"""{HEAD}
torch.distributed.init_process_group("gloo")
with open("out/log.txt", "w") as file:
    for step in range(3):
        file.write(str(step))
"""


@pytest.mark.parametrize(
    ("later", "safety"),
    [
        ("", "unsafe"),
        ("step = 0\nprint(step)", "unsafe"),
        ("for step in range(2):\n    print(step)", "unsafe"),
        ("print(file.name)", None),
        ("print(step)", None),
        ("step += 1", None),
        ("step = step + 1", None),
    ],
)
def test_a_write_is_not_guarded_if_every_rank_reads_its_variables(later, safety, project):
    project.write({"main.py": f"{LOGS}{later}\n"})
    assert safety_of("GPU403", project) == {safety}


@pytest.mark.parametrize("arguments", ["0, *rest", "*rest", "**dict(rest)"])
def test_a_move_keeps_the_arguments_that_it_unpacks(arguments, project):
    method = f"def forward(self, x, *rest):\n        return x + torch.ones(4).cuda({arguments})"
    source = f"{HEAD}class Net(nn.Module):\n    {method}\nNet()(torch.ones(4).cuda())\n"
    project.write({"main.py": source})
    assert "GPU001" not in project.run("fix", "--unsafe-fixes").out
    assert f".cuda({arguments})" in project.read("main.py")
