"""The converted programs run on two logical GPUs, and end with the weights that the originals do."""

import json
import shutil

import pytest

from tests.cli.harness import CHECKOUT
from tests.migrate.programs import script
from tests.verify.running import PYTHON, TORCHRUN, assert_passes, verify

torch = pytest.importorskip("torch")
FIXTURES = CHECKOUT / "fixtures" / "migrate"
PROGRAMS = sorted(each.parent.name for each in FIXTURES.glob("*/main.py"))


def results(project, *launcher):
    report = verify(project, "--", *launcher, FIXTURES / "run_all.py", *PROGRAMS)
    assert_passes(report)
    found = {name: torch.load(f"{name}/result.pt", map_location="cpu") for name in PROGRAMS}
    for name in PROGRAMS:
        (project.root / name / "result.pt").unlink()
    return found


def test_training_stays_the_same(project):
    for name in PROGRAMS:
        shutil.copytree(FIXTURES / name, name)
        (project.root / name / ".git").mkdir()
    # Under one process, the mask of one program would hold for those after it.
    masked = project.read("data_parallel/main.py").replace('os.environ["CUDA_VISIBLE_DEVICES"] = "0"', "")
    project.write({"data_parallel/main.py": masked.replace("DataParallel(Net())", "DataParallel(Net(), [0])")})
    before = results(project, PYTHON)
    for name in PROGRAMS:
        assert project.run("migrate", f"{name}/main.py").status == 0
    torch.testing.assert_close(results(project, PYTHON), before, rtol=0, atol=0)
    torch.testing.assert_close(results(project, *TORCHRUN), before, rtol=1e-4, atol=1e-5)


def test_verify_writes_what_it_has_proved(project):
    shutil.copytree(FIXTURES / "summed_loss", ".", dirs_exist_ok=True)
    ending = 'import os\nos.makedirs("new/inner")\nopen("new/inner/log", "w")\n'
    project.write({"result.pt": "mine", "main.py": project.read("main.py") + ending})
    run = project.run("migrate", "main.py", "--verify", "--output-format", "json", "--", "--batch-size", "4")
    report = json.loads(run.out)
    assert (run.status, report["status"], report["written"]) == (0, "converted", True), report["verify"]
    assert [each["status"] for each in report["verify"]["checks"]] == ["passed"] * 3
    assert report["launch"].endswith("main.py --batch-size 4")
    assert "ddp.setup()" in project.read("main.py")
    assert (project.read("result.pt"), (project.root / "new").exists()) == ("mine", False)


def test_verify_writes_nothing_if_the_gradients_differ(project):
    slots = {"loader": "DataLoader([(torch.randn(4), torch.rand(2) ** 8) for _ in range(8)], 8)"}
    text = script(**slots, loss="(model(x.cuda()) * y.cuda()).sum() / y.sum()")
    project.write({"main.py": text})
    run = project.run("migrate", "main.py", "--verify", "--steps", "1")
    assert (run.status, project.read("main.py")) == (1, text)
    assert "GPU412" in run.out
    assert not (project.root / "ddp.py").exists()
