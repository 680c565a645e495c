"""The engine with the real rules."""

import json
import subprocess
import sys

import pytest

from tests.source.files import notebook

NET = """import torch
from torch import nn


class Net(nn.Module):
    def forward(self, x):
        name = "模型"; bias = torch.zeros(3).cuda()
        return x + bias
"""
WRAP = """from torch import nn

from .net import Net


def build():
    return nn.DataParallel(Net().cuda())
"""
TRAIN = """from pkg.wrap import build

net = build()
for batch in loader:
    net.module(batch).sum().backward()
"""
PHYSICAL_IDS = """import torch
from torch import nn

net = nn.DataParallel(nn.Linear(2, 2).cuda(7), device_ids=[7, 8])
"""
PACKAGE = {"src/pkg/__init__.py": "", "src/pkg/net.py": NET, "src/pkg/wrap.py": WRAP, "train.py": TRAIN}


def only(code, result):
    return [finding for finding in result.findings if finding.code == code]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("net.py", lambda text: text.encode()),
        ("net.py", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("net.py", lambda text: text.replace("\n", "\r").replace("    ", "\t").rstrip().encode()),
        ("net.py", lambda text: f"# coding: gbk\n\f{text}".encode("gbk")),
        ("net.ipynb", lambda text: notebook("!nvidia-smi", text, ensure_ascii=True).encode()),
        ("net.ipynb", lambda text: notebook(f"%%writefile net.py\n{text}").encode()),
    ],
)
def test_a_hardcoded_device_is_found_and_fixed_however_the_file_is_saved(real_project, name, save):
    result = real_project.write({name: save(NET)}).check()
    (finding,) = result.findings
    assert finding.code == "GPU101"
    fixed = result.document(finding.location.path).edited(finding.fix.edits)
    assert fixed == save(NET.replace(".cuda()", ".to(x.device)"))


def test_a_finding_follows_its_cause_in_another_file(real_project):
    (bypass,) = only("GPU201", real_project.write(PACKAGE).check("train.py"))
    assert real_project.place(bypass.location) == "train.py:5:5"
    assert any(real_project.place(related.location).startswith("src/pkg/wrap.py:7:") for related in bypass.related)

    real_project.write({"src/pkg/wrap.py": WRAP.replace("nn.DataParallel(Net().cuda())", "Net()")})
    assert only("GPU201", real_project.check("train.py")) == []
    assert real_project.check().findings == real_project.check(cache=False).findings


def test_workers_find_the_same(real_project, request):
    alone = real_project.write(PACKAGE).check(cache=False).findings
    request.getfixturevalue("with_workers")
    assert real_project.check(jobs=2).findings == alone
    assert {"GPU101", "GPU201"} <= {finding.code for finding in alone}


@pytest.mark.parametrize(
    ("files", "mask"),
    [
        ({"train.py": PHYSICAL_IDS, "run.sh": "set -e\nCUDA_VISIBLE_DEVICES=7,8 python train.py\n"}, "run.sh:2:1"),
        ({"train.ipynb": notebook("%env CUDA_VISIBLE_DEVICES=7,8", PHYSICAL_IDS)}, "train.ipynb[1]:1:6"),
    ],
)
def test_device_ids_are_held_against_a_mask_from_outside_the_code(real_project, files, mask):
    findings = only("GPU301", real_project.write(files).check())
    assert mask in {real_project.place(related.location) for finding in findings for related in finding.related}

    real_project.write({name: text.replace("CUDA_VISIBLE_DEVICES", "OTHER") for name, text in files.items()})
    assert only("GPU301", real_project.check()) == []


def test_an_unchanged_project_loads_neither_the_parser_nor_the_analysis(real_project):
    count = len(real_project.write(PACKAGE).check().findings)
    code = (
        "import json, sys; from gpulint.engine import Options, Workspace; "
        "print(json.dumps([len(Workspace().check(['.'], Options()).findings), list(sys.modules)]))"
    )
    found, modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert found == count > 0
    heavy = ("libcst", "gpulint.syntax", "gpulint.analysis", "gpulint.rules", "torch", "gpulint.engine.workers.pool")
    assert [module for module in modules if module.startswith(heavy)] == []


def test_a_cached_result_notices_a_mention_in_a_file_that_it_never_read(real_project):
    layers = NET.replace(".cuda()", "") + "\n\nclass Other:\n    pass\n"
    real_project.write({"net.py": layers, "first.py": "from net import Other\n", "second.py": ""})
    for text, severity in [("", "note"), ("from net import Net\n", "warning"), ("", "note")]:
        assert [each.severity.value for each in real_project.write({"second.py": text}).check().findings] == [severity]
