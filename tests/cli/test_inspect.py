import json

import pytest

from tests.cli.harness import BUILD, TRAIN, notebook

GUARDED = """\
import torch
import torch.distributed as dist

dist.init_process_group("nccl")
x = torch.zeros(3).cuda(1)
if dist.get_rank() == 0:
    print(x)
# nothing here
"""


def inspected(project, place):
    run = project.run("inspect", "--output-format", "json", place)
    assert (run.status, run.err) == (0, "")
    return json.loads(run.out)


def belief(report, expression):
    (found,) = [each for each in report["values"] if each["expression"] == expression]
    return found


def origins(entry):
    return {(each["path"], each["cell"], each["line"], each["message"]) for each in entry["origins"]}


@pytest.mark.parametrize("place", ["main.py:7", "main.py:7:5", "main.py:7:5:", "./main.py:7"])
def test_the_text_says_what_is_believed_and_why(place, project):
    project.write({"main.py": GUARDED})
    run = project.run("inspect", place)
    assert (run.status, run.err) == (0, "")
    assert run.out.startswith("Reached by: the main process (proved)\n    main.py:6:4  tests the rank\n")
    assert "`x`: tensor, device: GPU 1 (proved)\n" in run.out
    assert "    main.py:5:5  placed here\n" in run.out


def test_the_json_says_the_same(project):
    project.write({"main.py": GUARDED})
    report = inspected(project, "main.py:7")
    assert set(report) == {"version", "reached_by", "values", "not_followed"}
    (arrival,), x = report["reached_by"], belief(report, "x")
    assert (arrival["ranks"], arrival["certainty"]) == ("the main process", "proved")
    assert origins(arrival) == {("main.py", None, 6, "tests the rank")}
    assert (x["kind"], x["device"], x["wrapper"], x["certainty"]) == ("tensor", "GPU 1", None, "proved")
    assert (x["path"], x["line"], x["column"], x["end_column"]) == ("main.py", 7, 11, 12)
    assert ("main.py", None, 5, "placed here") in origins(x)


def test_a_line_without_code(project):
    project.write({"main.py": GUARDED})
    assert project.run("inspect", "main.py:8")[:2] == (
        0,
        "No code starts on this line, or the analysis never runs it.\n",
    )
    assert inspected(project, "main.py:8")["values"] == []


@pytest.mark.parametrize("place", ["main.ipynb:cell 2:2", "main.ipynb:cell2:2"])
def test_a_notebooks_cell(place, project):
    project.write({"main.ipynb": notebook("import torch\nx = torch.zeros(3).cuda(1)", "%matplotlib inline\nprint(x)")})
    x = belief(inspected(project, place), "x")
    assert (x["cell"], x["line"], x["device"]) == (2, 2, "GPU 1")
    assert ("main.ipynb", 1, 2, "placed here") in origins(x)


def test_a_belief_that_comes_from_an_imported_file(project):
    project.write({"build.py": BUILD, "train.py": TRAIN})
    net = belief(inspected(project, "train.py:4"), "net")
    assert net["wrapper"] == "DataParallel"
    assert ("build.py", None, 5, "wrapped here") in origins(net)


def test_each_caller_brings_its_own_belief_also_from_the_cache(project):
    caller = "import torch\nfrom helper import show\nshow(torch.zeros(3).cuda({}))\n"
    project.write({"helper.py": "def show(x):\n    print(x)\n", "a.py": caller.format(0), "b.py": caller.format(1)})
    cold = inspected(project, "helper.py:2")
    assert {each["device"] for each in cold["values"] if each["expression"] == "x"} >= {"GPU 0", "GPU 1"}
    assert inspected(project, "helper.py:2") == cold
    project.write({"b.py": caller.format(2)})
    assert {each["device"] for each in inspected(project, "helper.py:2")["values"]} - {None} == {"GPU 0", "GPU 2"}


@pytest.mark.parametrize(
    ("source", "call", "reason"),
    [
        ("import torch, zoo\nnet = zoo.load(torch.ones(1))\n", "zoo.load(torch.ones(1))", "outside the project"),
        ("import torch\ndef again(x):\n    return again(x)\n", "again(x)", "recursive"),
        ("import torch\nfrom helper import title\ntext = title(3)\n", "title(3)", "concern devices or ranks"),
    ],
)
def test_calls_that_were_not_followed(source, call, reason, project):
    project.write({"main.py": source, "helper.py": "def title(number):\n    return str(number)\n"})
    place = f"main.py:{len(source.splitlines())}"
    (skipped,) = inspected(project, place)["not_followed"]
    assert skipped["call"] == call
    assert reason in skipped["reason"]
    assert f"`{call}`: {skipped['reason']}\n" in project.run("inspect", place).out.partition("Calls not followed:\n")[2]


@pytest.mark.parametrize(
    ("place", "complaint"),
    [
        ("main.py", "Write FILE:LINE"),
        ("main.py:", "Write FILE:LINE"),
        ("main.py:x", "Write FILE:LINE"),
        ("main.py:-1", "Write FILE:LINE"),
        (":3", "Write FILE:LINE"),
        ("", "Write FILE:LINE"),
        ("main.py:" + "9" * 30, "Write FILE:LINE"),
        ("main.py:0", "main.py has no line 0"),
        ("main.py:9", "main.py has no line 9"),
        ("main.py:cell 1:1", "main.py has no line 1 of code in cell 1"),
        ("absent.py:1", "absent.py: no such file"),
        ("folder:1", "folder"),
        ("notes.txt:1", "no Python file"),
        ("run.sh:1", "no Python file"),
        ("folder/old.py:1", "excluded"),
        ("broken.py:1", "broken.py:2: "),
        ("binary.py:1", "binary.py:1: "),
        ("broken.ipynb:cell 1:1", "broken.ipynb:1: "),
        ("main.ipynb:1", "`main.ipynb:cell 1:1`"),
        ("main.ipynb:cell 2:1", "no line 1 of code in cell 2"),
        ("main.ipynb:cell 0:1", "no line 1 of code in cell 0"),
        ("main.ipynb:cell 1:2", "no line 2 of code in cell 1"),
    ],
)
def test_a_bad_place_is_a_clear_error(place, complaint, project):
    project.write({"main.py": GUARDED, "main.ipynb": notebook("import torch"), "notes.txt": "x\n", "run.sh": "ls\n"})
    project.write({"broken.py": "import torch\ndef (:\n", "binary.py": b"\xff\x00", "broken.ipynb": "{"})
    project.write({"folder/old.py": GUARDED, "gpulint.toml": 'exclude = ["old.py"]\n'})
    run = project.run("inspect", place)
    assert (run.status, run.out) == (2, "")
    assert complaint in run.err
    assert "Traceback" not in run.err


@pytest.mark.parametrize("arguments", [[], ["main.py:1", "main.py:2"], ["--output-format", "sarif", "main.py:1"]])
def test_bad_arguments(arguments, project):
    project.write({"main.py": GUARDED})
    run = project.run("inspect", *arguments)
    assert (run.status, run.out) == (2, "")
    assert run.err
