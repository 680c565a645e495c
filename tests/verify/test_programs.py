"""Correct programs pass, other people's libraries included, and bugs are reported at their line."""

import subprocess

import pytest

from tests.rules.cases import expected_in
from tests.verify.running import FIXTURES, PYTHON, TORCHRUN, assert_passes, forked, found, needs, physical_gpus, verify

CORRECT, LIBRARIES = FIXTURES / "correct", FIXTURES / "libraries"
PROGRAMS = {
    "one process": forked(
        CORRECT / "everyday_api.py", CORRECT / "single_look_alikes.py", CORRECT / "traced_and_compiled.py"
    ),
    "two ranks": forked(
        "--ranks", "2", CORRECT / "distributed_api.py", CORRECT / "rank_look_alikes.py", CORRECT / "short_lived_ddp.py"
    ),
    "training": forked("--ranks", "2", *sorted(CORRECT.glob("training/*.py"))),
}


@pytest.mark.parametrize("command", PROGRAMS.values(), ids=PROGRAMS)
def test_correct_programs_pass(project, command):
    assert_passes(verify(project, "--", *command))


@pytest.mark.parametrize(
    ("folder", "launcher"), [("single", []), ("ranks", ["--ranks", "2"]), ("training", ["--ranks", "2"])]
)
def test_bugs_are_reported_at_their_line(project, folder, launcher):
    bugs = FIXTURES / "bugs" / folder
    assert found(verify(project, "--", *forked(*launcher, *sorted(bugs.glob("*.py"))))) == expected_in(bugs)


@pytest.mark.parametrize(
    ("launcher", "script"),
    [
        pytest.param([PYTHON], "timm_models.py", marks=needs("timm", "torchvision")),
        pytest.param(forked("--ranks", "2"), "trl_fine_tuning.py", marks=needs("trl")),
        pytest.param(forked("--ranks", "2"), "deepspeed_training.py", marks=needs("deepspeed")),
        pytest.param([PYTHON], "transformers_gpt2.py", marks=needs("transformers", "accelerate")),
        pytest.param([PYTHON], "lightning_training.py", marks=needs("pytorch_lightning")),
        pytest.param(forked("--ranks", "2"), "accelerate_training.py", marks=needs("accelerate")),
    ],
)
def test_libraries_pass(project, launcher, script):
    report = verify(project, "--", *launcher, LIBRARIES / script)
    assert_passes(report)
    assert [gpu["gpu"] for gpu in report["gpus"] if gpu["operations"]] == ["0", "1"]


@needs("deepspeed")
def test_deepspeed_on_the_same_batches_fails(project):
    report = verify(project, "--", "SAME_BATCHES=1", *forked("--ranks", "2", LIBRARIES / "deepspeed_training.py"))
    assert [finding["code"] for finding in report["findings"]] == ["GPU402"]


@needs("accelerate")
def test_data_that_is_divided_twice_fails(project):
    script = LIBRARIES / "accelerate_divided_twice.py"
    assert found(verify(project, "--", *forked("--ranks", "2", script))) == expected_in(LIBRARIES)


@needs("accelerate")
def test_accelerates_own_test_of_a_multi_gpu_setup_passes(project):
    assert_passes(verify(project, "--", *TORCHRUN, "-m", "accelerate.test_utils.scripts.test_script"))


@pytest.mark.skipif(not physical_gpus(), reason="needs a GPU")
def test_the_correct_programs_assert_what_real_cuda_does(project):
    assert subprocess.run([PYTHON, CORRECT / "everyday_api.py"], check=False).returncode == 0
    one_rank = forked("--ranks", "1", CORRECT / "distributed_api.py")
    assert_passes(verify(project, "--backend", "multi-gpu", "--gpus", "1", "--", *one_rank))


@pytest.mark.skipif(physical_gpus() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("command", PROGRAMS.values(), ids=PROGRAMS)
def test_two_real_gpus_are_used_when_present(project, command):
    report = verify(project, "--", *command)
    assert_passes(report)
    assert report["backend"]["name"] == "multi-gpu"
