"""The first things that a newcomer types, with and without their imports."""

import pytest

IMPORTS = "import os\nimport torch\nimport torch.nn as nn\n\n"
with_and_without_imports = pytest.mark.parametrize("imports", [IMPORTS, ""], ids=["whole", "snippet"])

FORWARD = "def forward(self, input):\n    var = torch.zeros(10).cuda()\n    return input + var\n"
WRAP = "net = nn.DataParallel(net)\n"
MASK = "os.environ['CUDA_VISIBLE_DEVICES'] = '7,8'\nnet = nn.DataParallel(net, device_ids=[7, 8])\n"
CHUNKS = "for gpu_id, tensor in enumerate(torch.randn(4, 3).chunk(2)):\n    part = tensor.gpu(gpu_id)\n"
SPLIT = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4, 4).cuda(0)
        self.b = nn.Linear(4, 4).cuda(1)
        self.c = nn.Linear(4, 4).cuda(2)

    def forward(self, x):
        x = self.a(x.cuda(0))
        x = self.b(x.cuda(1))
        return self.c(x.cuda(2))
"""


@with_and_without_imports
@pytest.mark.parametrize(
    ("source", "code", "old", "new"),
    [
        (FORWARD, "GPU101", ".cuda()", ".to(input.device)"),
        (WRAP + "output = net.module(input)\nprint(net.module.n_channels)\n", "GPU201", "net.module(", "net("),
        ("def run(net, input):\n    return net.module(input)\n" + WRAP + "run(net, x)\n", "GPU201", ".module(", "("),
        (WRAP + "print(net.n_channels)\n", "GPU202", "net.n_channels", "net.module.n_channels"),
        (MASK, "GPU301", "[7, 8]", "[0, 1]"),
        (CHUNKS, "GPU108", ".gpu(", ".cuda("),
    ],
)
def test_a_bug_is_reported_and_fixed(imports, source, code, old, new, project):
    project.write({"main.py": imports + source})
    assert project.found() == [f"main.py {code}"]
    assert project.run("fix").status == 0
    assert project.read("main.py") == imports + source.replace(old, new)


@with_and_without_imports
def test_a_bypass_in_another_file(imports, project):
    step = "def step(net, input):\n    return net.module(input)\n"
    project.write({"main.py": imports + "from step import step\n" + WRAP + "step(net, x)\n", "step.py": step})
    assert project.found() == ["step.py GPU201"]
    project.run("fix")
    assert project.read("step.py") == step.replace(".module", "")


@with_and_without_imports
def test_ids_without_brackets_get_the_list_as_help(imports, project):
    project.write({"main.py": imports + "net = nn.DataParallel(net, device_ids=0,1)\n"})
    (finding,) = project.findings()
    assert finding["code"] == "GPU001"
    assert "device_ids=[0, 1]" in finding["help"]


@with_and_without_imports
def test_a_model_split_by_hand_is_left_alone(imports, project):
    project.write({"main.py": imports + SPLIT})
    assert project.found() == []
    project.run("fix", "--unsafe-fixes")
    assert project.read("main.py") == imports + SPLIT
