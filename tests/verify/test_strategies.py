"""The examples of docs/choosing-a-strategy.md."""

import re

import pytest

from tests.cli.harness import CHECKOUT
from tests.verify.running import assert_passes, launch_as_stated, verify

PAGE = (CHECKOUT / "docs" / "choosing-a-strategy.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_the_examples_train_on_both_gpus(project, launcher):
    scripts = {f"example_{n}.py": text for n, text in enumerate(EXAMPLES) if text.startswith(f"# Run: {launcher} ")}
    project.write(scripts)
    report = verify(project, "--", *launch_as_stated(next(iter(scripts.values())), *scripts))
    assert_passes(report)
    assert report["steps"] > 0
    assert [gpu["gpu"] for gpu in report["gpus"] if gpu["operations"]] == ["0", "1"]


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_has_a_command_and_no_finding(project, number):
    assert EXAMPLES[number].startswith(("# Run: python ", "# Run: torchrun "))
    project.write({"example.py": EXAMPLES[number]})
    assert project.found() == []
