"""Files as people really save them, through the commands and the real rules."""

import json
import os

import pytest

from tests.cli.harness import BUILD, FIXED_MODEL, MODEL, TRAIN, notebook

NEWEST_SYNTAX = """
type Pair[T = int] = tuple[T, T]


def describe[T: (int, str), *Ts, **P](value: T, /, *rest: *Ts):
    try:
        match value:
            case {"size": [1, *others]} | Point(x=0, y=others) if (found := len(others)):
                return t"{found!r:>{value}} # {others}"
    except ValueError, TypeError:
        return f"{", ".join(f"{each=}" for each in rest)}{
            value  # a comment
        }"
"""
SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace(":\n", ":\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feeds": lambda text: text.replace("\nclass", "\f\n\fclass").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "latin-1": lambda text: f"# -*- coding: latin-1 -*-\n{text}".replace("pad", "décalé").encode("latin-1"),
    "GBK": lambda text: f"#coding=gbk\n{text}".replace("pad", "填充").encode("gbk"),
    "text before": lambda text: text.replace("pad =", "'🙂\u2028\x85 e\u0301'; pad =").encode(),
    "Python 3.14": lambda text: text.replace("\nclass", f"{NEWEST_SYNTAX}\nclass").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_same_finding_as_a_clean_file_and_a_fix_that_keeps_every_other_byte(project, form):
    name, save = "my models/réseau 网络.py", SAVED_AS[form]
    project.write({"clean.py": MODEL, name: save(MODEL)})
    clean, saved = project.findings()
    assert (saved["path"], saved["code"], saved["message"]) == (name, clean["code"], clean["message"])
    assert project.run("fix", name).status == 0
    assert (project.root / name).read_bytes() == save(FIXED_MODEL)


UNCHECKABLE = {
    "py2.py": ("print 'hello'\n", "Python 2"),
    "wide.py": (MODEL.encode("utf-16"), "UTF-16"),
    "gbk.py": (f"# 模型\n{MODEL}".encode("gbk"), "declares no other encoding"),
    "merge.py": (f"<<<<<<< HEAD\n{MODEL}=======\n>>>>>>> theirs\n", "merge conflict"),
    "binary.py": (bytes(range(256)), "binary"),
    "pasted.py": (MODEL.replace("    ", "\xa0" * 4), "no-break space"),
    "cut.ipynb": (notebook(MODEL)[:-40], "not valid JSON"),
    "deep.py": ("import torch\nx = a" + " or a" * 8000, "limit is 2000 operators"),
}


def test_each_file_that_cannot_be_checked_names_its_cause_and_the_others_are_fixed(project):
    project.write({"model.py": MODEL} | {name: content for name, (content, _) in UNCHECKABLE.items()})
    os.symlink("gone.py", "dangling.py")
    os.symlink("loop.py", "loop.py")
    os.symlink(".", "again")
    causes = {name: cause for name, (_, cause) in UNCHECKABLE.items()}
    causes |= {"dangling.py": "link to a missing file", "loop.py": "symbolic links"}
    before = {name: (project.root / name).read_bytes() for name in UNCHECKABLE}

    run = project.run("fix", "--output-format", "json")
    left = json.loads(run.out)["findings"]
    assert [(each["path"], each["code"]) for each in left] == [(name, "GPU001") for name in sorted(causes)]
    assert [each for each in left if causes[each["path"]] not in each["message"]] == []
    assert (run.status, project.read("model.py")) == (1, FIXED_MODEL)
    assert {name: (project.root / name).read_bytes() for name in UNCHECKABLE} == before


def test_a_notebook_with_magics_and_a_written_module(project):
    cells = ["!pip install torch\n%matplotlib inline\nfiles = !ls", f"%%writefile build.py\n{BUILD}", TRAIN]
    project.write({"n.ipynb": notebook(*cells)})
    [finding] = project.findings()
    assert (finding["code"], finding["cell"], finding["line"]) == ("GPU201", 3, 4)
    assert [(cause["cell"], cause["line"]) for cause in finding["related"]] == [(2, 6)]
    assert project.run("fix").status == 0
    assert project.read("n.ipynb") == notebook(*cells).replace("net.module(", "net(")


PHYSICAL_IDS = "from torch import nn\n\nnet = nn.DataParallel(nn.Linear(3, 3), device_ids=[7, 8])\n"


@pytest.mark.parametrize(
    ("files", "mask"),
    [
        ({"train.py": PHYSICAL_IDS, "jobs/run.sh": "CUDA_VISIBLE_DEVICES=7,8 python train.py\r\n"}, "jobs/run.sh:1:1"),
        ({"n.ipynb": notebook("%env CUDA_VISIBLE_DEVICES=7,8", PHYSICAL_IDS)}, "n.ipynb:cell 1:1:6"),
    ],
)
def test_a_mask_outside_the_code_is_used_and_shown(project, files, mask):
    project.write(files)
    run = project.run("check")
    assert "error[GPU301]" in run.out
    assert f"--> {mask}\n" in run.out
