"""The fixes that choose a GPU, a mask or a checkpoint's place, on programs that tempt them to do harm.

Each case gives the fix's safety, or None if there must be no fix, and a piece of the program after it.
"""

import inspect

import pytest

from gpulint.libraries import lightning

HEAD = "import argparse\nimport os\nimport torch\nimport torch.distributed as dist\nfrom torch import nn\n"
MASK = "os.environ['CUDA_VISIBLE_DEVICES'] = "
OPTION = "parser = argparse.ArgumentParser()\nparser.add_argument('--gpu', {})\nargs = parser.parse_args()\n"


def assert_fix(project, code, source, safety, fixed, others=None):
    project.write({"main.py": HEAD + source, **(others or {})})
    fixes = [each["fix"] for each in project.findings() if each["code"] == code]
    assert {each and each["safety"] for each in fixes} == {safety}
    project.run("fix", "--unsafe-fixes", "--select", code)
    assert fixed in project.read("main.py")


def cases(**named):
    return pytest.mark.parametrize(("source", "safety", "fixed"), named.values(), ids=list(named))


@cases(
    shared_constant=(
        f"{MASK}'3'\nGPU = 3\ndevice = torch.device('cuda', GPU)\nprint(29500 + GPU)\ntorch.ones(2).to(device)\n",
        "safe",
        "GPU = 3\ndevice = torch.device('cuda', 0)\nprint(29500 + GPU)",
    ),
    device_in_a_name=(
        f"{MASK}'3'\ndevice = torch.device('cuda', 3)\nprint(f'run_{{device}}')\n"
        "if input():\n    torch.ones(2).to(device)\n",
        "unsafe",
        "torch.device('cuda', 0)",
    ),
    constant_behind_the_mask=(
        f"GPU = 3\n{MASK}str(GPU)\ntorch.ones(2).cuda(GPU)\n",
        "safe",
        f"GPU = 3\n{MASK}str(GPU)\ntorch.ones(2).cuda(0)",
    ),
    constant_that_chooses=(f"{MASK}'2,3'\nGPU = 3\nprint(GPU)\ntorch.ones(2).cuda(GPU)\n", "unsafe", "GPU = 3\n"),
    shared_list=(
        f"{MASK}'4,5'\nIDS = [4, 5]\nprint(IDS)\nnn.DataParallel(nn.Linear(2, 2).cuda(IDS[0]), device_ids=IDS)\n",
        "safe",
        "[4, 5]\nprint(IDS)\nnn.DataParallel(nn.Linear(2, 2).cuda(0), device_ids=[0, 1])",
    ),
    list_of_devices_only=(
        f"{MASK}'4,5'\nids = [4, 5]\nsize = 8 * len(ids)\nnn.DataParallel(nn.Linear(2, 2).cuda(ids[0]), ids)\n",
        "safe",
        "ids = [0, 1]",
    ),
    choice_with_fallback=(
        f"{MASK}'3'\ngpu = torch.device('cuda:3' if torch.cuda.is_available() else 'cpu')\ntorch.ones(2).to(gpu)\n",
        "safe",
        "'cuda:0' if",
    ),
    parameter_default=(f"{MASK}'3'\ndef run(gpu=3):\n    torch.ones(2).cuda(gpu)\nrun()\n", None, "gpu=3"),
    argument=(f"{MASK}'3'\ndef run(gpu):\n    print(gpu)\n    torch.ones(2).cuda(gpu)\nrun(3)\n", None, "run(3)"),
    entry_of_settings=(f"{MASK}'3'\nCONFIG = {{'gpu': 3}}\ntorch.ones(2).cuda(CONFIG['gpu'])\n", None, "'gpu': 3"),
    field_of_settings=(f"{MASK}'3'\nclass Config:\n    gpu = 3\ntorch.ones(2).cuda(Config.gpu)\n", None, "gpu = 3"),
    name_used_twice=(
        f"{MASK}'3'\ngpu = 3\ntorch.ones(2).cuda(gpu)\nprint(gpu)\ndef put(x, gpu):\n    return x.cuda(gpu)\n",
        None,
        "x.cuda(gpu)",
    ),
    mask_on_one_path=(
        f"if os.path.exists('shared'):\n    {MASK}'3'\ntorch.ones(2).cuda(3)\n",
        "unsafe",
        ".cuda(0)",
    ),
    number_that_may_be_a_count=("nn.DataParallel(nn.Linear(2, 2), device_ids=2)\n", "unsafe", "device_ids=[2]"),
    first_gpu_from_a_parameter=(
        "def run(gpu=0):\n    nn.DataParallel(nn.Linear(2, 2).cuda(gpu), device_ids=[1, 2])\nrun()\n",
        None,
        ".cuda(gpu)",
    ),
)
def test_gpu_indices(source, safety, fixed, project):
    assert_fix(project, "GPU301", source, safety, fixed)


def test_a_constant_that_another_module_imports_is_shared(project):
    others = {"report.py": "from main import GPU\nprint(GPU)\n"}
    source = f"{MASK}'3'\nGPU = 3\ntorch.ones(2).cuda(GPU)\n"
    assert_fix(project, "GPU301", source, "safe", "GPU = 3\ntorch.ones(2).cuda(0)", others)


def test_a_function_may_be_imported_without_the_mask(project):
    source = f"def make():\n    return torch.ones(2).cuda(3)\nif __name__ == '__main__':\n    {MASK}'3'\n    make()\n"
    assert_fix(project, "GPU301", source, "unsafe", ".cuda(0)", {"serve.py": "from main import make\nmake()\n"})


@cases(
    option_in_a_list=(OPTION.format("type=int, default=0") + f"{MASK}[args.gpu]\n", "safe", "map(str, [args.gpu])"),
    option_as_a_list=(
        OPTION.format("type=int, nargs='+', default=[0, 1]") + f"{MASK}args.gpu\n",
        "safe",
        '= ",".join(map(str, args.gpu))',
    ),
    option_as_a_number=(OPTION.format("type=int, default=0") + f"{MASK}args.gpu\n", "safe", "= str(args.gpu)"),
    constants_in_a_tuple=(f"A, B = 2, 3\n{MASK}A, B\n", "safe", '= ",".join(map(str, [A, B]))'),
    shared_list=(f"GPUS = [2, 3]\n{MASK}GPUS\n", "safe", f'GPUS = [2, 3]\n{MASK}",".join(map(str, GPUS))'),
    also_assigned_to_a_name=(f"GPUS = {MASK}[2, 3]\n", None, "[2, 3]"),
    result_is_kept=("old = os.environ.setdefault('CUDA_VISIBLE_DEVICES', 0)\n", None, "old = os.environ"),
    text_from_another_caller=(f"def use(gpus):\n    {MASK}gpus\nuse('0,1')\nuse([0, 1])\n", "unsafe", "join"),
    names_of_devices=(f"GPUS = ['cuda:0', 'cuda:1']\n{MASK}GPUS\n", "unsafe", "join"),
    map_is_a_metric=(f"map = 0.0\nGPUS = [2, 3]\n{MASK}GPUS\n", None, "= GPUS"),
    malformed_constant=(f"DEVICE = 'cuda:1'\n{MASK}DEVICE\n", None, "DEVICE = 'cuda:1'"),
)
def test_masks(source, safety, fixed, project):
    assert_fix(project, "GPU302", source, safety, fixed)


GROUP = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\ndist.init_process_group('nccl')\n"
RESUME = "model.load_state_dict(torch.load('last.pt'))\n"
KEEPER = "class Average:\n    def load_state_dict(self, state):\n        self.shadow = state\n"


def with_child(method):
    child = f"class Child(nn.Module):\n    def {method}\n"
    return f"{child}model = nn.Sequential(nn.Linear(2, 2), Child()).cuda()\n{RESUME}"


@pytest.mark.parametrize(
    ("source", "safety"),
    [
        (with_child("forward(self, x):\n        return x"), "safe"),
        (with_child("set_extra_state(self, state):\n        self.shadow = state"), "unsafe"),
        (with_child("_load_from_state_dict(self, state, prefix, *rest):\n        self.t = state[prefix]"), "unsafe"),
        (
            with_child(
                "_load_from_state_dict(self, state, prefix, *rest):\n        if prefix in state:\n"
                "            del state[prefix]\n        super()._load_from_state_dict(state, prefix, *rest)"
            ),
            "safe",
        ),
        (with_child("hook(self):\n        self._register_load_state_dict_pre_hook(keep)"), "unsafe"),
        ("model = nn.Linear(2, 2)\nmodel.load_state_dict(torch.load('last.pt'), True, True)\n", "unsafe"),
        ("model = nn.Linear(2, 2)\nmodel.load_state_dict(torch.load('last.pt'), **options)\n", "unsafe"),
        ("model = nn.Linear(2, 2)\nmodel.load_state_dict(torch.load('last.pt'), assign=False)\n", "safe"),
        (f"{KEEPER}model = Average()\n{RESUME}", "unsafe"),
        (f"{KEEPER}model = Average() if os.path.exists('ema') else nn.Linear(2, 2)\n{RESUME}", "unsafe"),
        (f"{KEEPER}model = nn.Linear(2, 2)\n{RESUME}", "safe"),
        (f"from averages import Average\nmodel = Average(nn.Linear(2, 2))\n{RESUME}", "unsafe"),
        (
            "class Net(nn.Module):\n    def load_state_dict(self, state):\n"
            f"        super().load_state_dict(state, assign=True)\nmodel = Net()\n{RESUME}",
            "unsafe",
        ),
        (
            f"{KEEPER}model = nn.Linear(2, 2)\noptimizer = torch.optim.SGD(model.parameters())\n"
            "state = torch.load('last.pt')\nmodel.load_state_dict(state['model'])\n"
            "if 'optimizer' in state:\n    optimizer.load_state_dict(state['optimizer'])\ndel state\n",
            "unsafe",
        ),
        (
            "model = nn.Linear(2, 2)\nstate = torch.load('last.pt')\n"
            "if 'model' in state:\n    model.load_state_dict(state['model'])\ndel state\n",
            "safe",
        ),
        (
            f"{KEEPER}state = torch.load('last.pt')\nparts = {{'a': nn.Linear(2, 2), 'b': Average()}}\n"
            "for key, model in parts.items():\n    model.load_state_dict(state[key])\n",
            "unsafe",
        ),
        (
            "model = nn.Linear(2, 2)\nstate = torch.load('last.pt')\nmodel.load_state_dict(state['model'])\n"
            "def centre():\n    return state['centre']\n",
            "unsafe",
        ),
    ],
)
def test_checkpoints(source, safety, project):
    assert_fix(project, "GPU305", GROUP + source, safety, 'map_location="cpu"')


def split(second, forward="return self.b(self.a(x))", after="", base="nn.Module"):
    return (
        f"class Net({base}):\n    def __init__(self, wide=True):\n        super().__init__()\n"
        f"        self.a = nn.Linear(4, 4).to('cuda:0')\n        self.b = {second}.to('cuda:1')\n"
        f"    def forward(self, x):\n        {forward}\n{after}"
    )


LINEAR = "nn.Linear(4, 4)"
ADD = "def add(a, b):\n    return a + b\nadd(torch.ones(2, device='cuda:0'), torch.ones(2, device='cuda:1'))\n"


@cases(
    gathered_later=(
        split(LINEAR, after="net = Net()\nfor child in net.children():\n    child.to('cuda:0')\n"),
        "safe",
        "self.b(self.a(x).to(self.b.weight.device))",
    ),
    sequential=(split(f"nn.Sequential(nn.ReLU(), {LINEAR})"), "safe", ".to(self.b[1].weight.device)"),
    recurrent=(split("nn.GRU(4, 4)"), "safe", ".to(self.b.weight_ih_l0.device)"),
    no_weight=(split("nn.BatchNorm1d(4, affine=False)"), "unsafe", '.to("cuda:1"))'),
    reparametrized=(split(LINEAR, after="nn.utils.weight_norm(Net().b)\n"), "unsafe", "self.b.weight"),
    layer_replaced=(split(LINEAR, after="net = Net()\nnet.b = nn.Identity()\n"), "unsafe", "self.b.weight"),
    layers_swapped_by_name=(
        split(LINEAR, after="def adapt(net):\n    for n, c in net.named_children():\n        setattr(net, n, f(c))\n"),
        "unsafe",
        "self.b.weight",
    ),
    sequential_rearranged=(
        split(f"nn.Sequential({LINEAR})", after="net = Net()\nnet.b.insert(0, nn.Tanh())\n"),
        "unsafe",
        "self.b[0].weight",
    ),
    method_that_a_subclass_may_replace=(
        split(
            LINEAR,
            "shift = self.shift(x)\n        return self.a(x) + shift",
            "    def shift(self, x):\n        return self.b(x.to('cuda:1'))\n",
        ),
        "unsafe",
        ".to(shift.device)",
    ),
    two_layers=(
        split(LINEAR, "return self.a(x) + self.b(x.to('cuda:1'))"),
        "safe",
        "self.a(x).to(self.b.weight.device) + ",
    ),
    skip_connection=(
        split(LINEAR, "h = self.a(x)\n        y = self.b(h.to('cuda:1'))\n        return h + y"),
        "safe",
        "h.to(y.device) + y",
    ),
    helper_also_adds_numbers=(ADD + "add(1, 2)\n", "unsafe", "a.to(b.device) + b"),
    sum_that_starts_as_a_number=(
        "total = 0\nfor gpu in range(2):\n    total = torch.ones(2, device='cuda:0')\n"
        "part = torch.ones(2, device='cuda:1')\ntotal = torch.ones(2, device='cuda:0')\nprint(total + part)\n",
        "unsafe",
        "total.to(part.device)",
    ),
    split_inside_a_sequential=(
        f"net = nn.Sequential({LINEAR}.cuda(0), {LINEAR}.cuda(1))\nnet(torch.ones(4).cuda(0))\n",
        None,
        "net(torch.ones(4).cuda(0))",
    ),
    lightning=("import lightning as L\n" + split(LINEAR, base="L.LightningModule"), None, "self.b(self.a(x))"),
)
def test_hand_offs(source, safety, fixed, project):
    assert_fix(project, "GPU107", source, safety, fixed)


@cases(
    compared_elsewhere=("KIND = 'gpu'\nif KIND == 'gpu':\n    torch.ones(2).to(KIND)\n", None, "KIND = 'gpu'"),
    only_a_device=("kind = 'gpu'\ntorch.ones(2).to(kind)\n", "safe", "kind = 'cuda'"),
    known_by_name=("import zoo\nmodel = zoo.load()\nmodel.gpu()\n", "unsafe", "model.cuda()"),
    base_from_a_library=(
        "import zoo\nclass Net(zoo.Model):\n    def forward(self, x):\n        return x\nNet().gpu()\n",
        "unsafe",
        "Net().cuda()",
    ),
    other_arguments=("torch.ones(2).gpu(index=1)\n", "unsafe", ".cuda(index=1)"),
)
def test_invalid_moves(source, safety, fixed, project):
    assert_fix(project, "GPU108", source, safety, fixed)


DDP, SPAWN = 'strategy="ddp_find_unused_parameters_true"', 'strategy="ddp_spawn_find_unused_parameters_true"'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('gpus=2, accelerator="ddp"', f'accelerator="gpu", devices=2, {DDP}'),
        ('gpus=2, strategy="ddp"', f'{DDP}, accelerator="gpu", devices=2'),
        ("gpus=2", f'accelerator="gpu", devices=2, {SPAWN}'),
        ("gpus=[1]", 'accelerator="gpu", devices=[1]'),
        ("gpus=[]", 'accelerator="cpu"'),
        ('gpus=1, accelerator="cpu"', 'accelerator="cpu"'),
        ('gpus=1, accelerator="auto"', 'accelerator="auto", devices=1'),
        ('distributed_backend="ddp"', f'accelerator="cpu", {DDP}'),
        ('accelerator="ddp_cpu", num_processes=2', f'accelerator="cpu", devices=2, {SPAWN}'),
        ('accelerator="gpu", strategy=None, devices=1', 'accelerator="gpu", devices=1'),
        ('gpus=2, accelerator="dp"', None),
        ('gpus=2, accelerator="ddp_sharded_find_unused_parameters_false"', None),
        ('gpus="1"', None),
        ("gpus=args.gpus", None),
        ("gpus=2, accelerator=args.accelerator", None),
        ("gpus=1 if torch.cuda.is_available() else 0", None),
        ("gpus=[0, 1] if torch.cuda.is_available() else None", None),
        ('gpus=2, accelerator="ddp" if args.several else None', None),
        ("gpus=1, weights_summary=None", None),
    ],
)
def test_trainer_arguments(old, new, project):
    source = f"import lightning as L\nL.Trainer({old})\n"
    assert_fix(project, "GPU502", source, new and "unsafe", f"L.Trainer({new or old})")


def test_a_pinned_lightning_1_is_not_told_the_names_of_lightning_2(project):
    source = 'import pytorch_lightning as pl\npl.Trainer(gpus=2, accelerator="ddp")\n'
    project.write({"main.py": source, "requirements.txt": "pytorch-lightning==1.8.6\n"})
    assert [each["help"] for each in project.findings()] == [
        "Name the strategy with `strategy=`, not with `accelerator=`"
    ]


def test_the_tables_match_an_installed_lightning():
    installed = pytest.importorskip("pytorch_lightning")
    known = set(installed.strategies.StrategyRegistry)
    assert set(lightning.STRATEGY_SUCCESSORS.values()) <= known
    assert known.isdisjoint([*lightning.DROPPED_STRATEGIES, *lightning.RENAMED_STRATEGIES])
    arguments = set(inspect.signature(installed.Trainer.__init__).parameters)
    assert set(lightning.RENAMED_ARGUMENTS.values()) <= arguments
    assert arguments.isdisjoint([*lightning.OTHER_REMOVED_ARGUMENTS, *lightning.ARGUMENTS_WITHOUT_EQUIVALENT])
