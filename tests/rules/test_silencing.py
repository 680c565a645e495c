"""A changed default device and an old pin silence the code that they may apply to, and no other."""

import pytest

from tests.cli.harness import MODEL, notebook

NET = MODEL.replace(".cuda()", "")  # GPU103
SETS = 'import torch\n\ntorch.set_default_device("cuda")\n'
MAIN = '\nif __name__ == "__main__":\n    pass\n'
LOADS = "import importlib, sys\n\nimportlib.import_module(sys.argv[1])\n"
FIT = "import pytorch_lightning as pl\n\ndef fit():\n    return pl.Trainer(gpus=2)\n"  # GPU502
PIN = "pytorch-lightning==1.5.0\n"


def reported(project, code):
    return [each["path"] for each in project.findings() if each["code"] == code]


@pytest.mark.parametrize(
    "files",
    [
        {"tools/bench.py": SETS},
        {"tools/bench.py": "import torch\ntorch.set_default_tensor_type(torch.cuda.FloatTensor)\n"},
        {"bench.py": f"import util\n{SETS}{MAIN}", "util.py": "", "train.py": f"import util, net\n{LOADS}"},
        {"tests/test_a.py": SETS, "train.py": LOADS},
        {"tests/conftest.py": SETS, "tests/test_a.py": "", "test_b.py": "import net"},
        {"bench.ipynb": notebook(SETS)},
    ],
    ids=lambda files: ",".join(files),
)
def test_a_default_device_in_another_program_silences_nothing(project, files):
    project.write({"net.py": NET, **files})
    assert reported(project, "GPU103") == ["net.py"]


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": f"{SETS}def main():\n    from lib import net\n"},
        {
            "gpu.py": SETS,
            "start.py": "import gpu\ntry:\n    import between\nfinally: ...",
            "between.py": "import lib.net",
        },
        {"lib/__init__.py": SETS},
        {"lib/__init__.py": "", "lib/offered.py": SETS},
        {"lib/__init__.py": "from . import net", "lib/other.py": "", "train.py": f"from lib.other import *\n{SETS}"},
        {"train.py": f"import net\n{SETS}", "twin/net.py": ""},
        {"train.py": f"import registry\n{SETS}{MAIN}", "registry.py": LOADS},
        {"train.py": f"from hydra.utils import instantiate as make\n{SETS}make(config)\n{MAIN}"},
        {"plugin.py": SETS, "start.py": LOADS},
        {"tasks/a.py": SETS + MAIN, "start.py": LOADS.replace("sys.argv[1]", 'f"tasks.{sys.argv[1]}"')},
        {"gpu.py": SETS + MAIN, "start.ipynb": notebook("%run gpu.py", "import lib.net")},
        {"tests/conftest.py": SETS, "tests/deep/test_net.py": "import lib.net"},
        {"sitecustomize.py": SETS},
        {"train.py": f"import broken\n{SETS}{MAIN}", "broken.py": "import lib.net\ndef ("},
        {
            "train.py": f"import lib.net\n{SETS}",
            "use.py": "import torch, lib.net\nlib.net.Net().cuda()(torch.ones(3).cuda())",
        },
    ],
    ids=lambda files: ",".join(files),
)
def test_a_default_device_silences_what_may_run_in_its_process(project, files):
    project.write({"lib/net.py": NET, **files})
    assert reported(project, "GPU103") == []


OLD = {"old/requirements.txt": PIN, "old/train.py": FIT + MAIN}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (OLD, ["fit.py"]),
        (
            {"old/requirements/base.txt": PIN, "old/src/train.py": FIT, "older/train.py": FIT},
            ["fit.py", "older/train.py"],
        ),
        (
            {**OLD, "README.md": "See [the old one](old/README.md): `cd old; pip install -r requirements.txt`"},
            ["fit.py"],
        ),
        ({**OLD, "old/train.py": f"import fit\n{FIT}", "new.py": f"import fit\nfit.fit()\n{FIT}"}, ["new.py"]),
        ({**OLD, "fit.py": f"import old.train\n{FIT}"}, []),
        ({**OLD, "old/run.sh": "python ../fit.py"}, []),
        ({**OLD, "requirements.txt": "-r old/requirements.txt"}, []),
        ({**OLD, "scripts/install.sh": "pip install -r old/requirements.txt"}, []),
        (
            {
                "old/setup.py": f"setup(install_requires=['{PIN.strip()}'])",
                "old/a.py": FIT,
                "requirements.txt": "-e ./old",
            },
            [],
        ),
        ({"docker/requirements.txt": PIN, "docker/probe.py": "import torch"}, []),
        ({"requirements.txt": PIN, "new/train.py": FIT}, []),
    ],
    ids=lambda each: ",".join(each),
)
def test_a_pin_governs_its_folder_and_what_runs_with_it(project, files, expected):
    project.write({"fit.py": FIT, **files})
    assert reported(project, "GPU502") == expected


def test_the_cache_follows_an_import_in_a_file_that_is_not_analysed(project):
    project.write({**OLD, "fit.py": FIT, "net.py": NET, "gpu.py": SETS})
    for start, count in (("", 2), ("import gpu, net, fit, old.train", 0), ("import gpu", 2)):
        project.write({"start.py": start})
        assert len(project.found("--select", "GPU103,GPU502")) == count
