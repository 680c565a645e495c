from itertools import permutations

import pytest

from gpulint.semantic.relevance import matters, shows_sign
from gpulint.syntax.reader import read_module
from tests.semantic.sources import Sources

HEAD = "import os\nimport torch\nfrom torch.distributed import barrier as fence\n"


@pytest.mark.parametrize(
    ("statement", "effects"),
    [
        ("fence()", {"COMMUNICATES"}),
        ("torch.distributed.gather(x)", {"COMMUNICATES"}),
        ("torch.gather(x, 0, x)", set()),
        ("torch.nn.DataParallel(x)", {"WRAPS"}),
        ("torch.distributed.init_process_group()", {"JOINS_GROUP"}),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = x", {"SETS_MASK"}),
        ("torch.cuda.set_device(x)", {"SELECTS_DEVICE"}),
        ("torch.zeros(3)", {"PLACES"}),
        ("x.backward()", {"RUNS_BACKWARD"}),
        ("x.step()", {"STEPS"}),
        ("torch.save(x, 'x.pt')", {"SAVES"}),
        ("pass  # fence(); x.backward()", set()),
        ("print('fence(); x.backward()')", set()),
    ],
)
def test_an_effect_reaches_a_caller_in_another_file(statement, effects):
    sources = Sources(
        "from lib import g as h\ndef f(x):\n    h(x)\n", {"lib.py": f"{HEAD}def g(x):\n    {statement}\n"}
    )
    assert sources.effects("f") - ({"PLACES"} if "cuda" in statement else set()) == effects


def test_depth_does_not_matter():
    chain = "".join(f"def f{level}():\n    f{level + 1}()\n" for level in range(200))
    assert Sources(f"{HEAD}{chain}def f200():\n    fence()\n").effects("f0") == {"COMMUNICATES"}


@pytest.mark.parametrize("order", list(permutations("abc")), ids="".join)
def test_recursion_gives_the_same_effects_whichever_is_asked_first(order):
    sources = Sources(f"{HEAD}def a(x): b(x); fence()\ndef b(x): a(x); c(x)\ndef c(x): c(x); x.step()\n")
    both = {"COMMUNICATES", "STEPS"}
    assert {name: sources.effects(name) for name in order} == {"a": both, "b": both, "c": {"STEPS"}}


def test_a_method_has_the_effects_of_its_own_classs_hooks():
    sources = Sources(
        f"""{HEAD}
class Base:
    def __init__(self): self.hook()
    def hook(self): self.optimizer.step()
class Child(Base):
    def hook(self): super().hook(); fence()
class Quiet(Base):
    def hook(self): pass
def build(): Child()
"""
    )
    assert sources.effects("Base.__init__") == {"STEPS"}
    assert sources.effects("Child.__init__") == sources.effects("build") == {"STEPS", "COMMUNICATES"}
    assert sources.effects("Quiet.__init__") == set()


@pytest.mark.parametrize(
    "source",
    [
        "import torch as t",
        "def f():\n    from accelerate import utils",
        "x.cuda()",
        "x.to('cuda:1')",
        "net . module(x)",
        "nn.Linear(3, 3)",
        "class Net(Base):\n    def forward(self): pass",
        "if __name__ == '__main__':\n    main()",
    ],
)
def test_a_module_that_matters_shows_a_sign_of_it_before_parsing(source):
    assert matters(read_module("main.py", source))
    assert shows_sign(source)


@pytest.mark.parametrize("source", ["", "import json", "# import torch; x.cuda()", "'''cuda helpers'''", "forward = 1"])
def test_other_modules_do_not_matter(source):
    assert not matters(read_module("main.py", source))
