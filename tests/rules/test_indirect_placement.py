"""A device is chosen out of sight of the line that needs it. Each correct form stands beside its faulty twin."""

import pytest

from tests.rules.cases import findings_in

START = "import contextlib, os, torch\nimport torch.distributed as dist\nfrom torch import nn\n"
JOIN = """\
rank = int(os.environ['LOCAL_RANK'])
torch.cuda.set_device(rank)
dist.init_process_group('nccl')
device = torch.device('cuda', rank)
"""
RUN = "nn.parallel.DistributedDataParallel(net, device_ids=[rank])(torch.ones(2, 4, device=device)).sum().backward()\n"


def is_reported(code, folder, **files):
    (folder / "gpulint.toml").touch()
    for name, text in files.items():
        (folder / f"{name}.py").write_text(START + text)
    return any(each.code == code and each.severity.name != "NOTE" for each in findings_in(folder))


def model(setup, result, rest=""):
    return f"""\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        {setup}
    def forward(self, x):
        return {result}
{rest}"""


@pytest.mark.parametrize("made", ["Net()", "nn.Sequential(Net())"])
@pytest.mark.parametrize(("block", "is_faulty"), [("device", False), ("torch.device('cpu')", True)])
def test_a_model_is_built_under_a_default_device(made, block, is_faulty, tmp_path):
    train = f"from layers import Net\n{JOIN}with {block}:\n    net = {made}\nnet.to(device)\n{RUN}"
    layers = model("self.gain = torch.ones(4)", "self.fc(x) * self.gain")
    assert is_reported("GPU104", tmp_path, train=train, layers=layers) == is_faulty


@pytest.mark.parametrize("loop", ["name in ('shift', '{}')", "name, _ in {{'shift': 0, '{}': 1}}.items()"])
@pytest.mark.parametrize(("name", "is_faulty"), [("gain", False), ("other", True)])
def test_buffers_are_registered_in_a_loop(loop, name, is_faulty, tmp_path):
    setup = f"for {loop.format(name)}: self.register_buffer(name, torch.zeros(4))\n        self.gain = torch.ones(4)"
    train = model(setup, "self.fc(x) * self.gain") + f"{JOIN}net = Net().to(device)\n{RUN}"
    assert is_reported("GPU104", tmp_path, train=train) == is_faulty


@pytest.mark.parametrize(
    ("lines", "is_faulty"),
    [
        ("for key in state: state[key] = state[key].cpu()", False),
        ("for key, value in state.items(): state[key] = value.detach().to('cpu')", False),
        ("for key in state: state[key] = state[key].half()", True),
        ("state = fetch(state)", False),
        ("state = torch.utils._pytree.tree_map(lambda each: each.cpu(), state)", False),
        ("state = torch.utils._pytree.tree_map(lambda each: each.half(), state)", True),
        ("state = {'net': fetch(net.state_dict()), 'step': 3}", False),
        ("state = {'net': fetch(net.state_dict()), 'copy': net.state_dict()}", True),
    ],
)
def test_a_state_is_copied_to_the_cpu_before_it_is_saved(lines, is_faulty, tmp_path):
    train = f"""\
def fetch(tree):
    if isinstance(tree, dict):
        return {{key: fetch(each) for key, each in tree.items()}}
    return tree.cpu() if torch.is_tensor(tree) else tree
{JOIN}
def store(net):
    state = net.state_dict()
    {lines}
    torch.save(state, 'weights.pt')
net = nn.Linear(4, 4).to(device)
store(net)
net.load_state_dict(torch.load('weights.pt'))
"""
    assert is_reported("GPU305", tmp_path, train=train) == is_faulty


@pytest.mark.parametrize(
    ("line", "is_faulty"),
    [
        ("accelerate.dispatch_model(net, {'first': 0, 'last': 1})", False),
        ("accelerate.cpu_offload(net, execution_device=0)", False),
        ("net.last.register_forward_pre_hook(lambda layer, given: given[0].to('cuda:1'))", False),
        ("for each in net.children(): each.register_forward_pre_hook(follow)", False),
        ("net.last.register_forward_pre_hook(lambda layer, given: print(given))", True),
        ("pass", True),
    ],
)
def test_a_hook_hands_the_input_over(line, is_faulty, tmp_path):
    layers = model(
        "self.first, self.last = nn.Linear(4, 4).cuda(0), nn.Linear(4, 4).cuda(1)", "self.last(self.first(x))"
    )
    train = f"""\
import accelerate
from layers import Net
def follow(layer, given):
    return given[0].to(layer.weight.device)
net = Net()
{line}
net(torch.ones(2, 4).cuda(0))
"""
    assert is_reported("GPU107", tmp_path, train=train, layers=layers) == is_faulty


@pytest.mark.parametrize(
    ("before", "after", "is_faulty"), [("net.cuda()", "net.cpu()", False), ("net.eval()", "net.train()", True)]
)
def test_a_context_manager_moves_the_model(before, after, is_faulty, tmp_path):
    train = f"""\
@contextlib.contextmanager
def borrowed(net):
    {before}
    yield
    {after}
net = nn.Linear(4, 4).cpu()
for _ in range(2):
    with borrowed(net):
        net(torch.ones(2, 4).cuda())
"""
    assert is_reported("GPU107", tmp_path, train=train) == is_faulty


@pytest.mark.parametrize(("weight", "is_faulty"), [("loss.weight.cuda()", False), ("torch.rand(4)", True)])
def test_the_weights_of_a_loss_are_replaced(weight, is_faulty, tmp_path):
    train = f"""\
loss = nn.CrossEntropyLoss(weight=torch.ones(4))
loss.weight = {weight}
loss(torch.ones(2, 4).cuda(), torch.ones(2, 4).cuda())
"""
    assert is_reported("GPU107", tmp_path, train=train) == is_faulty


def lightning(setup, result, devices, rest=""):
    layers = model(setup, result, rest).replace("nn.Module", "L.LightningModule")
    layers = layers.replace("forward(self, x)", "training_step(self, x, index)")
    train = "from layers import Net\nif __name__ == '__main__':\n"
    train += "".join(f"    L.Trainer(accelerator='gpu', devices={each}).fit(Net())\n" for each in devices)
    return {"layers": f"import lightning as L\n{layers}", "train": f"import lightning as L\n{train}"}


@pytest.mark.parametrize(
    ("result", "devices", "is_faulty"),
    [
        ("self.fc(x.to('cuda:0'))", [1], False),
        ("self.fc(x.to('cuda:1'))", [[1]], False),
        ("self.fc(x.to('cuda:1').exp().to(self.device))", [1], False),
        ("self.fc(x.to('cuda:1'))", [1], True),
        ("self.fc(x.to('cuda:0'))", [2], True),
        ("self.fc(x.to('cuda:0'))", [1, 2], True),
    ],
)
def test_a_trainer_has_one_device(result, devices, is_faulty, tmp_path):
    assert is_reported("GPU501", tmp_path, **lightning("pass", result, devices)) == is_faulty


@pytest.mark.parametrize(
    ("data", "result", "rest", "is_faulty"),
    [
        ("[1.0]", "x * self.gain.type_as(x)", "", False),
        ("[1.0]", "x * self.gain.to(self.device)", "", False),
        ("[1.0]", "x * self.gain", "    def on_fit_start(self): self.gain = self.gain.to(self.device)\n", False),
        ("1.0", "x * self.gain", "", False),
        ("1.0", "torch.stack([x.sum(), self.gain])", "", True),
        ("[1.0]", "x * self.gain.to(torch.float16)", "", True),
        ("[1.0]", "x * self.gain.to(x.device) + self.gain", "", True),
    ],
)
def test_a_tensor_of_the_constructor_may_start_on_the_cpu(data, result, rest, is_faulty, tmp_path):
    files = lightning(f"self.gain = torch.tensor({data}, device=self.device)", result, [2], rest)
    assert is_reported("GPU501", tmp_path, **files) == is_faulty


@pytest.mark.parametrize(
    ("used", "line", "is_faulty"),
    [
        ("settings.GPU", "settings.choose(rank)", False),
        ("settings.GPU", "settings.GPU = device", False),
        ("self.gpu", "net.gpu = device", False),
        ("settings.GPU", "net.gpu = device", True),
        ("self.gpu", "settings.choose(rank)", True),
    ],
)
def test_a_default_device_is_replaced(used, line, is_faulty, tmp_path):
    settings = (
        "GPU = torch.device('cuda:0')\ndef choose(index):\n    global GPU\n    GPU = torch.device('cuda', index)\n"
    )
    layers = "import settings\n" + model(
        "self.gpu = torch.device('cuda:0')", f"self.fc(x + torch.ones(4, device={used}))"
    )
    train = f"import settings\nfrom layers import Net\n{JOIN}net = Net().to(device)\n{line}\n{RUN}"
    assert is_reported("GPU102", tmp_path, train=train, layers=layers, settings=settings) == is_faulty


@pytest.mark.parametrize(("variable", "is_faulty"), [("LOCAL_RANK", False), ("GPUS", True)])
def test_each_rank_has_a_mask_of_its_own(variable, is_faulty, tmp_path):
    train = f"os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['{variable}']\n"
    train += model("pass", "self.fc(x + torch.ones(4, device='cuda:0'))")
    assert is_reported("GPU102", tmp_path, train=train) == is_faulty


@pytest.mark.parametrize(("block", "is_faulty"), [("torch.cuda.device(1)", False), ("torch.no_grad()", True)])
def test_a_block_selects_the_first_gpu_of_data_parallel(block, is_faulty, tmp_path):
    train = f"with {block}:\n    net = nn.DataParallel(nn.Linear(4, 4).cuda(), [1, 2])\nnet(torch.ones(2, 4))\n"
    assert is_reported("GPU301", tmp_path, train=train) == is_faulty


@pytest.mark.parametrize(("state", "is_faulty"), [("fetch(sgd.state_dict())", False), ("sgd.state_dict()", True)])
def test_an_optimizer_is_resumed_from_a_copy_on_the_cpu(state, is_faulty, tmp_path):
    train = f"""\
def fetch(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda each: each.cpu(), tree)
def resume(optimizer):
    optimizer.load_state_dict(torch.load('last.pt')['sgd'])
{JOIN}
net = nn.Linear(4, 4).to(device)
sgd = torch.optim.SGD(net.parameters())
resume(sgd)
torch.save({{'net': fetch(net.state_dict()), 'sgd': {state}}}, 'last.pt')
"""
    assert is_reported("GPU305", tmp_path, train=train) == is_faulty
