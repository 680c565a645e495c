"""gpulint as it arrives outside the checkout. Its dependencies come from this environment, so no index is needed."""

import os
import shutil
import sys
import sysconfig
import zipfile

import pytest

from gpulint.cli import COMMANDS
from tests.cli.harness import BUILD, CHECKOUT, FIXED_MODEL, FIXED_TRAIN, MODEL, TRAIN, Project, notebook, script
from tests.migrate import programs

# PYTHONPATH lends the libraries but not their .pth files, so the editable gpulint stays out of sight.
OFFLINE = {
    "PYTHONPATH": sysconfig.get_path("purelib"),
    "PIP_NO_INDEX": "1",
    "PIP_NO_DEPS": "1",
    "PIP_IGNORE_INSTALLED": "1",
    "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as the value of "build isolation"
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
SMALL = "from torch import nn\n\n\ndef net():\n    return nn.Linear(3, 2)\n"
EDITOR_SAYS = [
    '{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": {}}}',
    '{"jsonrpc": "2.0", "id": 2, "method": "shutdown"}',
    '{"jsonrpc": "2.0", "method": "exit"}',
]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a git repository, committed or not."""
    root = tmp_path_factory.mktemp("repository")
    for folder in ("gpulint", "rules"):
        shutil.copytree(CHECKOUT / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(CHECKOUT / file, root)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Snapshot"]):
        Project(root).git("-C", str(root), *command)
    return root


def pip(project, *arguments):
    run = project.spawn(sys.executable, "-m", "pip", *arguments, **OFFLINE)
    assert run.status == 0, run.err


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip(Project(folder), "wheel", "--wheel-dir", str(folder), str(repository))
    [built] = folder.glob("gpulint-*.whl")
    return built


def install(project, source):
    target = project.root.parent / "installed"
    pip(project, "install", "--no-compile", "--target", str(target), source)
    return target


def assert_works(project, target):
    path = os.pathsep.join([str(target), OFFLINE["PYTHONPATH"]])

    tried = set()

    def gpulint(command, *arguments, stdin=""):
        tried.add(command)
        words = [sys.executable, "-S", str(target / "bin" / "gpulint"), command, *arguments]
        return project.spawn(*words, stdin=stdin, PYTHONPATH=path)

    project.write({"model.py": MODEL, "main.py": programs.script(), "small.py": SMALL})
    assert "warning[GPU101]" in gpulint("check", "model.py").out
    assert "the current GPU" in gpulint("inspect", "model.py:7").out
    assert gpulint("explain", "GPU101").out.startswith("# GPU101: hardcoded-cuda")
    assert "GPU603" in gpulint("rules").out
    assert "Recorded 1 finding" in gpulint("baseline", "model.py").out
    assert gpulint("fix", "--no-baseline", "model.py").status == 0
    assert project.read("model.py") == FIXED_MODEL
    assert gpulint("migrate", "main.py").status == 0
    assert "def setup(" in project.read("ddp.py")
    assert gpulint("verify", "small.py:net", "--input", "4x3").status == 0
    assert "one GPU" in gpulint("plan", "small.py:net", "--input", "4x3", "--gpus", "1", "--gpu-memory", "8GB").out
    served = gpulint("server", stdin="".join(f"Content-Length: {len(each)}\r\n\r\n{each}" for each in EDITOR_SAYS))
    assert (served.status, '"hoverProvider": true' in served.out) == (0, True)
    assert tried == set(COMMANDS)


def test_from_a_wheel_which_needs_neither_torch_nor_flake8(project, wheel):
    [metadata] = [folder / "METADATA" for folder in zipfile.Path(wheel).iterdir() if folder.name.endswith("dist-info")]
    required = [line for line in metadata.read_text().splitlines() if line.startswith("Requires-Dist")]
    assert all("extra ==" in line for line in required if "torch" in line or "flake8" in line or "pygls" in line)
    assert_works(project, install(project, str(wheel)))


def test_a_git_url_installs_what_the_wheel_holds(project, repository, wheel):
    target = install(project, f"git+{repository.as_uri()}")
    files = {each.relative_to(target).as_posix(): each for each in target.rglob("*") if each.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/RECORD")}
    assert [name for name in packed if name not in files or files[name].read_bytes() != packed[name]] == []
    assert [name for name in files if name.startswith("gpulint/") and name not in packed] == []
    path = os.pathsep.join([str(target), OFFLINE["PYTHONPATH"]])
    assert "GPU603" in project.spawn(sys.executable, "-S", str(files["bin/gpulint"]), "rules", PYTHONPATH=path).out


def test_pre_commit_hooks(project, repository):
    project.write({"build.py": BUILD, "train.py": TRAIN, "n.ipynb": notebook(MODEL), "notes.txt": "t.cuda()"})
    project.write({"old/model.py": MODEL, "unstaged.py": MODEL, "gpulint.toml": 'exclude = ["old"]'})
    project.git("init", "-q")
    project.git("add", ".")
    passed = ["train.py", "n.ipynb", "notes.txt", "old/model.py"]
    home = str(project.root.parent / "pre-commit")
    command = [script("pre-commit"), "try-repo", str(repository), "--files", *passed]
    run = project.spawn(*command, PRE_COMMIT_HOME=home, VIRTUALENV_NO_PERIODIC_UPDATE="1", **OFFLINE)
    assert run.status == 1, run.out
    checked, fixed = run.out.split("- hook id: gpulint-fix")
    assert "Found 1 error and 1 warning in 2 files." in checked
    assert "files were modified by this hook" in fixed
    assert (project.read("train.py"), project.read("n.ipynb")) == (FIXED_TRAIN, notebook(FIXED_MODEL))
    assert project.read("old/model.py") == project.read("unstaged.py") == MODEL
