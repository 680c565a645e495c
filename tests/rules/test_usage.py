"""A finding in code that the project does not evidently run is a note, and says why."""

import pytest

from tests.rules.cases import findings_in
from tests.rules.test_severities import severities_of

HANG = """\
import torch.distributed as dist


def meet():
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        dist.barrier()
"""
PROGRAM = f'{HANG}\n\nif __name__ == "__main__":\n    meet()\n'
CALLER = 'from {} import meet\nif __name__ == "__main__":\n    meet()\n'
OWN = {"main.py": 'import torch\nif __name__ == "__main__":\n    print(1)\n', "README.md": "Run `python main.py`."}
UNNAMED = "no script or guide names the program that leads here"
BUNDLED = "only a bundled project's own code leads here"
UNCALLED = "none of the project's programs is seen to get here"


def doubts_in(folder, files):
    for name, text in {"gpulint.toml": "", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    found = [each for each in findings_in(folder) if each.code == "GPU401"]
    doubts = [each.help.partition("This is only a note, since ")[2] or None for each in found]
    assert [each.severity.value == "note" for each in found] == [each is not None for each in doubts]
    return doubts


@pytest.mark.parametrize(
    ("path", "others", "doubt"),
    [
        ("old/runs/fit.py", {}, UNNAMED),
        ("fit.py", {}, None),
        ("tools/fit.py", {}, None),
        ("src/tools/fit.py", {}, None),
        ("old/runs/fit.py", {"README.md": "No commands."}, None),
        ("old/runs/fit.py", {"docs/training.md": "See [this](../old/runs/fit.py)."}, None),
        ("old/runs/fit.py", {"old/runs/README.md": "Start fit.py."}, None),
        ("old/runs/fit.py", {"go.sh": "torchrun -m old.runs.fit"}, None),
        ("old/runs/fit.py", {"go.sh": "torchrun /home/me/checkout/old/runs/fit.py"}, None),
        ("old/runs/main.py", {"README.md": "python main.py, or\ncd old/runs\npython main.py"}, None),
        ("old/runs/main.py", {}, UNNAMED),
        ("old/runs/fit.py", {"main.py": "print('downloading')"}, None),
        ("old/runs/fit.py", {"README.md": "python setup.py install", "setup.py": "import torch"}, None),
        ("old/runs/fit.py", {"go.sh": "python old/$1/fit.py"}, None),
        ("old/runs/fit.py", {"go.sh": "python old/${KIND}s/fit.py"}, None),
        ("old/runs/fit.py", {"Dockerfile": 'CMD ["torchrun", "-m", "old.runs.fit"]'}, None),
        ("old/runs/fit.py", {"job.yaml": "run: torchrun old/runs/fit.py"}, None),
        ("old/runs/fit.py", {"docs/source/use.rst": "Start ``old/runs/fit.py``."}, None),
        ("old/runs/fit.py", {"pyproject.toml": '[project.scripts]\nfit = "old.runs.fit:meet"'}, None),
        ("old/runs/fit.py", {"old/runs/test.py": "", "go.sh": "python old/runs/test.py"}, None),
        ("old/runs/fit.py", {"menu.py": 'import os\nos.system("python old/runs/fit.py")'}, None),
        ("old/runs/fit.py", {"menu.py": 'import os\nos.system(f"{os.sep}python old/runs/fit.py -x")'}, None),
        ("old/runs/fit.py", {"menu.py": '"Unlike fit.py"\n# see fit.py'}, UNNAMED),
        ("fit.py", {"use.py": "import fit"}, None),
        ("nets/fit.py", {"use.py": "import nets.fit"}, UNNAMED),
        ("nets/train.py", {"use.py": "import nets.train"}, None),
        ("nets/fit.py", {"use.py": "import nets.fit", "README.md": "No commands."}, None),
        ("nets/fit.py", {"use.py": "import nets.fit", "go.sh": "torchrun nets/fit.py"}, None),
        ("nets/fit.py", {"nets/score.py": "import nets.fit", "go.sh": "python nets/score.py"}, None),
        ("nets/fit.py", {"use.py": CALLER.format("nets.fit")}, None),
    ],
)
def test_a_program_out_of_the_way_must_be_named(path, others, doubt, tmp_path):
    assert doubts_in(tmp_path, {**OWN, path: PROGRAM, **others}) == [doubt]


BORROWED = {
    "base/fit.py": PROGRAM,
    "base/README.md": "torchrun fit.py",
    "base/requirements.txt": "torch",
    "base/LICENSE": "",
    "base/layers.py": "",
}
BARE = {"trl/fit.py": PROGRAM, "trl/__init__.py": "", "model.py": "import trl"}
USES_IT = {"model.py": "from base import layers"}


@pytest.mark.parametrize(
    ("files", "doubt"),
    [
        (BORROWED, None),
        (BORROWED | USES_IT, BUNDLED),
        ({path: text for path, text in BORROWED.items() if path != "base/LICENSE"} | USES_IT, None),
        (BORROWED | {"twin/layers.py": "", "model.py": "import layers"}, None),
        (BORROWED | USES_IT | {"go.sh": "torchrun base/fit.py"}, None),
        (BORROWED | {"base/src/peft/__init__.py": ""}, BUNDLED),
        (BORROWED | {"base/pyproject.toml": ""}, None),
        (BORROWED | {"base/pyproject.toml": "", "base/src/peft/__init__.py": ""}, BUNDLED),
        ({"fit.py": PROGRAM, "setup.py": "", "src/peft/__init__.py": ""}, None),
        ({"trl/fit.py": PROGRAM, "trl/trl/__init__.py": ""}, BUNDLED),
        ({"trl/fit.py": PROGRAM, "trl/__init__.py": ""}, None),
        (
            {"a/b/c/fit.py": PROGRAM, "a/b/c/requirements.txt": "", "a/b/c/net.py": "", "m.py": "import a.b.c.net"},
            BUNDLED,
        ),
        (BARE, BUNDLED),
        (BARE | {"__init__.py": "", "requirements.txt": "torch"}, BUNDLED),
        (BARE | {"setup.py": "setup(name='trl')"}, None),
        (BARE | {"setup.py": "NAME = 'trl'\nsetup(name=NAME)"}, None),
        (BARE | {"setup.cfg": "[metadata]\nname = trl"}, None),
        (BARE | {"pyproject.toml": '[project]\nname = "TRL"'}, None),
        (BARE | {"pyproject.toml": '[project]\nname = "robot"\ndependencies = ["trl"]'}, BUNDLED),
        (BARE | {"setup.py": "setup(name='robot')"}, BUNDLED),
        (BARE | {"go.sh": "torchrun trl/fit.py"}, None),
        ({"verl/fit.py": PROGRAM, "verl/__init__.py": "", "model.py": "import verl"}, None),
        ({"kit/__init__.py": "", "kit/trl/__init__.py": HANG, "fit.py": CALLER.format("kit.trl")}, None),
        ({"third_party/fit.py": PROGRAM}, BUNDLED),
        ({"third_party/ranks.py": HANG, "fit.py": "import torch\nfrom third_party.ranks import meet\nmeet()"}, None),
    ],
)
def test_a_bundled_project_counts_where_the_outer_one_runs_it(files, doubt, tmp_path):
    assert doubts_in(tmp_path, OWN | files) == [doubt]


TRAINER = """\
import torch.distributed as dist
import toolbox


{decorator}
class Runner({base}):
    def save(self):
        if dist.get_rank() == 0:
            dist.barrier()
"""
PLAIN = {"decorator": "", "base": ""}
EXPORTED = {"kit/parts/__init__.py": "from ..runner import Runner"}
LAUNCHED = {"go.sh": "torchrun --nproc-per-node 2 main.py"}
BUILDS = {"build.py": "from kit.runner import Runner\ndef build():\n    return Runner()"}


@pytest.mark.parametrize(
    ("change", "others", "doubt"),
    [
        ({}, {"other.py": ""}, None),
        ({}, OWN, UNCALLED),
        ({}, {"tools/release.py": 'if __name__ == "__main__":\n    print(1)'}, None),
        ({}, OWN | BUILDS, UNCALLED),
        ({}, OWN | EXPORTED, None),
        ({}, OWN | EXPORTED | LAUNCHED, UNCALLED),
        ({}, OWN | LAUNCHED | {"kit/__init__.py": "from .runner import Runner"}, None),
        ({}, OWN | EXPORTED | LAUNCHED | BUILDS, None),
        ({"base": "toolbox.Hook"}, OWN | EXPORTED | LAUNCHED, None),
        ({}, OWN | {"run.yaml": "_target_: kit.runner.Runner"}, None),
        ({"decorator": "@toolbox.register()"}, OWN, None),
        ({"base": "toolbox.Hook"}, OWN | BUILDS, None),
        ({"base": "toolbox.Hook"}, OWN | {"kit/all.py": "from .runner import Runner"}, UNCALLED),
    ],
)
def test_in_an_application_something_must_call_it_or_be_able_to(change, others, doubt, tmp_path):
    assert doubts_in(tmp_path, {"kit/runner.py": TRAINER.format(**PLAIN | change), **others}) == [doubt]


@pytest.mark.parametrize(("last_line", "doubt"), [("toolbox.submit({'a': run})", None), ("print(1)", UNCALLED)])
def test_a_program_may_hand_a_function_to_a_library(last_line, doubt, tmp_path):
    source = f'import toolbox\n{HANG}\ndef main():\n    {last_line}\nif __name__ == "__main__":\n    main()\n'
    assert doubts_in(tmp_path, OWN | {"fit.py": source.replace("meet", "run")}) == [doubt]


@pytest.mark.parametrize(
    ("others", "doubt"),
    [
        ({}, UNCALLED),
        ({"pyproject.toml": '[project.scripts]\nfit = "kit.ranks:meet"'}, None),
        ({"main.py": "import torch, toolbox\nfrom kit.ranks import meet\ntoolbox.launch(meet, 4)"}, None),
    ],
)
def test_a_launcher_or_an_entry_point_may_call_a_function(others, doubt, tmp_path):
    assert doubts_in(tmp_path, {**OWN, "kit/ranks.py": HANG, **others}) == [doubt]


BLOCK = """\
from torch import nn


class Block(nn.Module):
    def __init__(self, norm="{default}"):
        super().__init__()
        self.norm = norm
        if self.norm == "layer":
            self.scale = nn.LayerNorm(4)
        elif self.norm == "fresh":
            self.scale = lambda x: nn.BatchNorm1d(4)(x)
        else:
            raise ValueError(norm)

    def forward(self, x):
        return self.scale(x)
"""


@pytest.mark.parametrize(("default", "severity"), [("layer", "note"), ("fresh", "warning")])
def test_a_lambda_runs_only_where_its_branch_was_taken(default, severity, tmp_path):
    assert severities_of("GPU103", BLOCK.format(default=default), tmp_path) == [severity]


PADDING = """\
import torch


class Net(torch.nn.Module):
    def forward(self, x):
        if {test}:
            x = torch.cat([x, torch.zeros(2, 4)])
        return x
"""
CALLS_NET = {
    "main.py": "import torch\nfrom train import Net\nif __name__ == '__main__':\n    Net()(torch.ones(2).cuda())\n"
}


@pytest.mark.parametrize(
    ("test", "others", "severity"),
    [
        ("len(x) < 8", CALLS_NET, "note"),
        ("len(x) < 8", None, "warning"),
        ("1", CALLS_NET, "warning"),
        ("1", OWN, "note"),
    ],
)
def test_an_application_may_never_take_a_branch_that_fails_on_any_gpu(test, others, severity, tmp_path):
    assert severities_of("GPU103", PADDING.format(test=test), tmp_path, others) == [severity]


NAMES_ITSELF = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super(Net, self).__init__()

    def forward(self, x):
        return x * torch.rand(8, 1)
"""


@pytest.mark.parametrize(
    ("others", "severity"),
    [
        (OWN, "note"),
        (OWN | {"twin.py": NAMES_ITSELF.replace(" * torch.rand(8, 1)", "")}, "note"),
        (OWN | {"build.py": "from train import Net\ndef build():\n    return Net()"}, "warning"),
        (OWN | {"twin.py": "import train\nclass Net(train.Net):\n    pass"}, "warning"),
        (None, "warning"),
    ],
)
def test_a_class_that_only_names_itself_is_not_used(others, severity, tmp_path):
    assert severities_of("GPU103", NAMES_ITSELF, tmp_path, others) == [severity]


def test_a_script_may_launch_a_nested_projects_program(tmp_path):
    inner = {"inner/pyproject.toml": "", "inner/fit.py": "", "go.sh": "torchrun inner/fit.py"}
    assert doubts_in(tmp_path, {**inner, "old/runs/fit.py": PROGRAM + "    torch.ones(1).sum().backward()\n"}) == [None]
