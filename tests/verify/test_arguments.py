import shlex

import pytest

from tests.cli.harness import MODEL


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("verify", "give either a command"),
        ("verify python train.py", "put `--` before it"),
        ("verify missing.py:Net", "missing.py does not exist"),
        ("verify model:Net", "Did you mean `model.py:Net`?"),
        ("verify model.Net", "Did you mean `model.py:Net`?"),
        ("verify model.py::Net", "Did you mean `model.py:Net`?"),
        ("verify -- 'python plain.py'", "without quotes"),
        ("verify notes.txt", "notes.txt is not a Python file"),
        ("verify plain.py", "found no `nn.Module` class in plain.py"),
        ("verify -- plain.py", "Did you mean `python plain.py`?"),
        ("verify --gpus 0 model.py", "not a whole number above 0"),
        ("verify --gpus 65 model.py", "at most 64"),
        ("verify --timeout nan model.py", "not a number of seconds"),
        ("verify --backend tpu model.py", "invalid choice"),
        ("verify --steps 1 model.py", "--steps is for a command"),
        ("verify --input 1x2 -- python plain.py", "--input is for models"),
        ("verify --input 1x2 --input-from f model.py", "either --input or --input-from"),
        ("fix --gpus 2", "--gpus has no effect without --verify"),
        ("fix --verify --output-format sarif", "--verify has no sarif format"),
    ],
)
def test_a_mistake_is_explained(project, line, message):
    project.write({"model.py": MODEL, "plain.py": "", "notes.txt": ""})
    run = project.run(*shlex.split(line))
    assert (run.status, run.out) == (2, "")
    assert message in run.err
