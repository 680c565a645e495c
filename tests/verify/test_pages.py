"""Each rule's bad example fails under verify, and its good one passes."""

import re

import pytest

from gpulint import catalog
from tests.verify.running import PYTHON, TORCHRUN, assert_passes, launch_as_stated, verify


def example(code, heading):
    return re.search(rf"## {heading}\n.*?```python\n(.*?)```", catalog.rules()[code].page, re.DOTALL)[1]


BAD = {code: text for code in catalog.rules() if (text := example(code, "Example")).startswith("# Run: ")}
LIGHTNING = [code for code, text in BAD.items() if "pytorch_lightning" in text]
# A doomed job ends the whole run, and some faults take a second run to confirm, so these cannot share theirs.
ALONE = ["GPU204", "GPU208", "GPU304", "GPU401", "GPU404", "GPU405", "GPU407", "GPU408", "GPU412"]
# Under torchrun, the unread option shows as its consequence: all ranks on one GPU.
SEEN_AS = {"GPU405": "GPU304"}


def by_launcher(rules):
    return [[code for code in sorted(rules) if BAD[code].split()[2] == name] for name in ("python", "torchrun")]


def run_examples(project, rules, heading):
    scripts = {f"{code}.py": example(code, heading) for code in rules}
    project.write(scripts)
    return verify(project, *["--compare"] * (rules == ["GPU412"]), "--", *launch_as_stated(BAD[rules[0]], *scripts))


def codes(report):
    return {(finding["path"], finding["code"]) for finding in report["findings"]}


def test_only_these_rules_have_no_example_for_two_gpus():
    about_the_tool, advice, needs_two_machines = {"GPU001", "GPU002"}, {"GPU109"}, {"GPU303"}
    depends_on_leftover_memory = {"GPU603"}
    exempt = about_the_tool | advice | needs_two_machines | depends_on_leftover_memory
    assert catalog.rules().keys() - BAD.keys() == exempt


@pytest.mark.parametrize(
    "rules", [*by_launcher(BAD.keys() - LIGHTNING - set(ALONE)), *([code] for code in ALONE)], ids="+".join
)
def test_each_bad_example_fails_with_its_rule(project, rules):
    assert codes(run_examples(project, rules, "Example")) == {(f"{code}.py", SEEN_AS.get(code, code)) for code in rules}


@pytest.mark.parametrize("rules", by_launcher(BAD.keys() - LIGHTNING), ids="+".join)
def test_the_good_examples_pass(project, rules):
    assert_passes(run_examples(project, rules, "Use instead"))


@pytest.mark.parametrize("code", LIGHTNING)
def test_a_lightning_example_fails_and_its_remedy_passes(project, code):
    project.write({"example.py": BAD[code]})
    assert codes(verify(project, "--", PYTHON, "example.py")) == {("example.py", code)}
    project.write({"good.py": example(code, "Use instead") + "import torch\ntorch.ones(1).cuda()\n"})
    assert_passes(verify(project, "--", PYTHON, "good.py"))


def test_the_global_rank_fails_on_a_second_machine(project):
    project.write({"example.py": example("GPU303", "Example"), "good.py": example("GPU303", "Use instead")})
    two_machines = ["--nodes", "2", "--", *TORCHRUN]
    assert codes(verify(project, *two_machines, "example.py")) == {("example.py", "GPU303")}
    assert_passes(verify(project, *two_machines, "good.py"))
