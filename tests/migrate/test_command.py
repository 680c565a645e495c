"""The command around a conversion: files, output, exit statuses, and the advice of `check`."""

import ast
import os
import shutil

import pytest

from gpulint.migrate import helper
from tests.cli.harness import CHECKOUT
from tests.migrate.programs import converted, migrate, script

FIXTURES = CHECKOUT / "fixtures" / "migrate"
SAVING = script(epoch='torch.save(model.state_dict(),\n           """a\nb""")  # é')


def files_of(project):
    return {path: path.read_bytes() for path in project.root.rglob("*.py")}


@pytest.mark.parametrize("name", sorted(each.parent.name for each in FIXTURES.glob("*/main.py")))
def test_the_result_checks_clean_and_is_final(project, name):
    shutil.copytree(FIXTURES / name, ".", dirs_exist_ok=True)
    run = project.run("migrate", "main.py")
    assert run.status == 0
    assert run.out.endswith("\n  torchrun --standalone --nproc-per-node 2 main.py\n")
    assert project.found() == []
    once = files_of(project)
    assert not any(b"gpulint" in each for each in once.values())
    assert migrate(project)["status"] == "unchanged"
    assert files_of(project) == once


def test_the_diff_applies_and_is_what_would_be_written(project):
    project.write({"main.py": SAVING})
    run = project.run("migrate", "--diff", "main.py")
    assert (run.status, list(files_of(project))) == (0, [project.root / "main.py"])
    assert "Would convert" in run.err
    project.git("init", "-q")
    assert project.spawn("git", "apply", stdin=run.out).status == 0
    patched = files_of(project)
    os.remove("ddp.py")
    project.write({"main.py": SAVING})
    migrate(project)
    assert files_of(project) == patched


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
        lambda text: text.replace("    ", "\t").encode(),
    ],
    ids=["CRLF", "BOM", "latin-1", "tabs"],
)
def test_a_file_keeps_the_way_it_was_saved(project, saved):
    text = SAVING.replace("           ", "")
    project.write({"main.py": text})
    migrate(project)
    expected = saved(project.read("main.py"))
    os.remove("ddp.py")
    project.write({"main.py": saved(text)})
    migrate(project)
    assert (project.root / "main.py").read_bytes() == expected


def test_the_helper_takes_a_free_name(project):
    project.write({"ddp.py": "mine = 1\n"})
    assert "ddp_utils.setup()" in converted(project)
    assert project.read("ddp.py") == "mine = 1\n"


def test_a_package_is_launched_as_a_module(project):
    project.write({"pkg/__init__.py": "", "pkg/data.py": "", "pkg/train.py": script(top="from .data import *")})
    assert migrate(project, "--gpus", "4", entry="pkg/train.py")["launch"].endswith("4 -m pkg.train")
    assert "from pkg import ddp\n" in project.read("pkg/train.py")
    assert (project.root / "pkg" / "ddp.py").exists()


def test_each_member_of_the_helper_brings_what_it_needs():
    template = ast.parse((CHECKOUT / "gpulint" / "migrate" / "template" / "ddp.py").read_text())
    names = [each.name for each in template.body if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    everything = {helper._name_of(each) for each in template.body[1:]}
    for name in names:
        tree = ast.parse(helper.text_with({name}))
        used = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
        assert used & everything <= {helper._name_of(each) for each in tree.body[1:]}
    assert "def summed" not in helper.text_with({"setup", "wrap"})


def test_nothing_is_written_if_one_file_cannot_be(project):
    project.write({"main.py": script()})
    os.chmod("main.py", 0o444)
    run = project.run("migrate", "main.py")
    assert (run.status, list(files_of(project))) == (2, [project.root / "main.py"])
    assert "read-only" in run.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "does not exist"),
        (["."], "is a folder"),
        (["train.ipynb"], "is no .py file"),
        (["broken.py"], "broken.py:1"),
        (["main.py", "--steps", "2"], "no effect without --verify"),
        (["main.py", "--", "--lr", "1"], "only `--verify` runs the script"),
    ],
)
def test_bad_input_names_its_cause(project, arguments, cause):
    project.write({"main.py": script(), "train.ipynb": "{}", "broken.py": "def (:\n"})
    run = project.run("migrate", *arguments)
    assert run.status == 2
    assert cause in run.err


def test_a_clean_check_names_the_command_until_the_project_is_converted(project):
    project.write({"train.py": script(), "tools.py": "import torch\n"})
    for _ in ("cold", "cached"):
        assert "trains on one GPU.\n  gpulint migrate --diff train.py" in project.run("check").out
    assert "migrate" not in project.run("check", "tools.py").out
    migrate(project, entry="train.py")
    assert "migrate" not in project.run("check").out
