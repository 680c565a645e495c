import pytest

from gpulint.libraries.torch.parallel import DATA_PARALLEL, DDP
from gpulint.semantic.hierarchy import UNKNOWN_BASE
from tests.semantic.sources import Sources

DIAMOND = """\
class Top:
    def run(self): pass
class Left(Top): pass
class Right(Top):
    def run(self): pass
class Bottom(Left, Right): pass
"""


def test_members_are_looked_up_in_pythons_order():
    sources = Sources(DIAMOND)
    bottom = sources.cls("Bottom")
    assert [each.name for each in bottom.ancestry] == ["Bottom", "Left", "Right", "Top"]
    assert bottom.owner_of("run").name == "Right"
    assert bottom.owner_of("run", after=sources.cls("Right")).name == "Top"
    assert bottom.method("absent") is None


@pytest.mark.parametrize(
    ("base", "is_module", "is_lightning", "strategy"),
    [
        ("torch.nn import Module", True, False, None),
        ("torch.nn import DataParallel", True, False, DATA_PARALLEL),
        ("torch.nn.parallel.distributed import DistributedDataParallel", True, False, DDP),
        ("pytorch_lightning import LightningModule", True, True, None),
        ("lightning.pytorch import LightningModule", True, True, None),
        ("transformers import PreTrainedModel", True, False, None),
        ("torch.autograd import Function", False, False, None),
        ("paddle.nn import Layer", False, False, None),
        ("abc import ABC", False, False, None),
    ],
)
def test_a_class_is_what_a_base_in_another_file_makes_it(base, is_module, is_lightning, strategy):
    main = "from base import Base as B\nclass Net(B):\n    def forward(self): pass\n"
    net = Sources(main, {"base.py": f"from {base} as Root\nclass Base(Root): pass\n"}).cls("Net")
    assert (net.is_module, net.is_lightning, net.strategy) == (is_module, is_lightning, strategy)


def test_a_configured_wrapper_and_its_subclasses_act_like_ddp():
    assert Sources("class Own: pass\nclass Sub(Own): pass", wrapper_classes=["lib.Own"]).cls("Sub").strategy is DDP


def test_a_computed_base_is_unknown():
    assert Sources("class Net(make_base()): pass").cls("Net").library_bases == {UNKNOWN_BASE}


def test_circular_bases_end():
    sources = Sources("from b import B\nclass A(B): pass", {"b.py": "from main import A\nclass B(A): pass"})
    assert [each.name for each in sources.cls("A").ancestry] == ["A", "B"]
