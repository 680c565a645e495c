"""What the plugin does before a test runs: next to nothing, or a plain refusal."""

import pytest

from tests.pytest_plugin.running import PLUGIN, PYTEST, outcomes, run_pytest

IMPORTS = """\
import sys

def test_imports():
    loaded = {name for name in sys.modules if name.startswith(("gpulint", "torch", "libcst", "msgspec"))}
    assert loaded == {"gpulint", "gpulint.pytest_plugin", "gpulint.pytest_plugin.hooks"}
"""
MARKED = """\
import pytest

@pytest.mark.gpulint
@pytest.mark.skipif(True, reason="not here")
def test_skipped(): pass

@pytest.mark.gpulint
def test_first(): pass

@pytest.mark.gpulint
def test_second(): pass
"""
WITHOUT_TORCH = {"no_torch.py": 'import sys\nsys.modules["torch"] = None\n'}


def test_it_imports_nothing_else(project):
    project.write({"test_plain.py": IMPORTS})
    run, cases = run_pytest(project, *PLUGIN)
    assert outcomes(cases) == {"plain.imports": "passed"}, run.stdout
    assert "gpulint:" not in run.stdout


def test_a_marked_test_without_torch_is_an_error_at_which_x_stops(project):
    project.write({"test_marked.py": MARKED, **WITHOUT_TORCH})
    _, cases = run_pytest(project, *PLUGIN, "-p", "no_torch", "-x")
    assert outcomes(cases) == {"marked.skipped": "skipped", "marked.first": "error"}
    assert "has no torch" in cases["marked.first"].message


@pytest.mark.parametrize(
    ("flag", "cause"), [("--gpulint-gpus=2", "has no torch"), ("--gpulint-gpus=0", "a whole number from 1 to 64")]
)
def test_the_flag_is_refused_with_the_cause(project, flag, cause):
    project.write(WITHOUT_TORCH)
    run = project.spawn(*PYTEST, *PLUGIN, "-p", "no_torch", "--gpulint", flag)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert cause in run.err and "Traceback" not in run.err


def test_it_does_not_warn_under_verify_which_imports_gpulint_first(project):
    marks = 'import pytest\npytest.register_assert_rewrite("gpulint")  # as pytest does for an entry point\n'
    project.write({"test_plain.py": f"{marks}def test_plain(): pass\n"})
    assert "1 passed" in project.gpulint("verify", "--", *PYTEST, "-Werror").err
