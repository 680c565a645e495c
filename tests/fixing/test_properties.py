"""Seeded programs with fixable bugs, saved in every way that people save files."""

import ast
import json
import random
import re
import shutil
from collections import Counter

import pytest

from tests.cli.harness import notebook
from tests.rules.cases import CASES, FIXTURES, PROGRAMS

# Each statement may change only between « and ».
IN_FORWARD = [
    "x = x + torch.zeros(3).«cuda()»",
    "x = x * torch.ones(\n\t3,  # naïve\n).«cuda( )»",
    "label = 'déjà vu'; x = x - torch.ones(3).«to('cuda')»  # .cuda()",
    "x = x + (torch.ones(3).«cuda()» * torch.rand(3).«cuda()»).sum()",
    "x = x + torch.cat([x, torch.ones(3).«cuda()»]).«cuda()»",
    "x = x + torch.eye(3) \\\n\t.«cuda(0)»",
    "if x.dim() > 1 :\n\tx = x+torch.arange(3).«cuda()»",
    "x = x + torch.zeros(3).cuda()  # noqa: GPU101",
    "try :\n\tpass\nexcept ValueError :\n\ttext = '''t.cuda()\n'''",
    "\n# x = x.cuda()   ",
]
IN_SCRIPT = [
    "out = head«.module»(batch)",
    "print( 'é', head«.module»( head«.module»(batch) ) )",
    "\f\nwidth = net.module.width",
    "width = net«».width ;",
]
PROGRAMS_PER_SEED = 12


def program(chance):
    body = "\n".join(chance.choices(IN_FORWARD, k=chance.randint(2, 6)))
    body = "".join(f"\t\t{line}\n" for line in body.split("\n"))
    model = (
        "import torch\nfrom torch import nn\n\nclass Net(nn.Module):\n"
        "\tdef __init__(self):\n\t\tsuper().__init__()\n\t\tself.width = 3\n\n"
        f"\tdef forward(self, x):\n{body}\t\treturn x\n"
    )
    uses = "\n".join([IN_SCRIPT[0], *chance.choices(IN_SCRIPT, k=chance.randint(0, 3))])
    script = f"net = nn.DataParallel(Net())\nhead = nn.DataParallel(nn.Linear(3, 3))\n{uses}" + chance.choice(
        ["", "\n", "\n\n"]
    )
    return model.replace("\t", chance.choice(["\t", "  ", "    "])), script


def saved(chance):
    """A suffix, the marked text and its encoding."""
    model, script = program(chance)
    if chance.random() < 0.25:
        return ".ipynb", json.dumps(json.loads(notebook(model, script)), indent=1, ensure_ascii=False), "utf-8"
    encoding = chance.choice(["utf-8", "utf-8-sig", "latin-1", "gb18030"])
    text = ("" if encoding.startswith("utf") else f"# coding: {encoding}\n") + model + script
    ends = chance.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    return ".py", re.sub("\n", lambda _: chance.choice(ends), text), encoding


def assert_parses(suffix, text):
    sources = ["".join(cell["source"]) for cell in json.loads(text)["cells"]] if suffix == ".ipynb" else [text]
    for source in sources:
        ast.parse(source)


@pytest.mark.parametrize("seed", range(4))
def test_fix_is_idempotent_keeps_files_parseable_and_changes_only_its_edits(project, seed):
    chance = random.Random(seed)
    cases = {f"case{number}": saved(chance) for number in range(PROGRAMS_PER_SEED)}
    before = {name + suffix: re.sub("[«»]", "", text).encode(code) for name, (suffix, text, code) in cases.items()}
    project.write(before)

    assert project.run("fix").status in (0, 1)
    after = {name: (project.root / name).read_bytes() for name in before}
    for name, (suffix, text, encoding) in cases.items():
        assert after[name + suffix] != before[name + suffix]
        fixed = after[name + suffix].decode(encoding)
        assert fixed.encode(encoding) == after[name + suffix]
        assert_parses(suffix, fixed)
        untouched = re.split("«.*?»", text)
        assert re.fullmatch(r"[\w.()' ]*?".join(map(re.escape, untouched)), fixed), fixed

    assert "Fixed" not in project.run("fix").out
    assert {name: (project.root / name).read_bytes() for name in before} == after


def test_fixing_the_fixtures_adds_no_findings_and_settles(project):
    """Safe and unsafe fixes share one project, since filling its cache takes longer than fixing it."""
    for number, case in enumerate([*CASES, *PROGRAMS, *sorted(FIXTURES.glob("fixes/*/*/before.py"))]):
        project.write({f"{number}/gpulint.toml": ""})
        shutil.copytree(case, str(number), dirs_exist_ok=True) if case.is_dir() else shutil.copy(case, str(number))

    def counts():
        return Counter(finding["path"].partition("/")[0] for finding in project.findings())

    def files():
        paths = (path for path in project.root.rglob("*") if ".gpulint_cache" not in path.parts)
        return {path: path.read_bytes() for path in paths if path.is_file()}

    originals, before = files(), counts()
    # Finding a fix to leave out takes many checks of all that a run was given, so unsafe runs get fewer folders.
    folders = sorted(each.name for each in project.root.glob("[0-9]*"))
    for flags, batches in ([], [[]]), (["--unsafe-fixes"], [folders[start::20] for start in range(20)]):
        for path, content in files().items():
            if path not in originals:
                path.unlink()
            elif content != originals[path]:
                path.write_bytes(originals[path])
        for batch in batches:
            run = project.run("fix", *flags, *batch)
            assert run.status in (0, 1), (flags, run.err)
        assert counts() < before, flags
        assert project.run("fix", "--diff", *flags).out == "", flags
