import pytest

from tests.semantic.sources import Sources

LIBRARY = {
    "lib/__init__.py": "from .comm import sync as wait\nfrom .stars import *\n",
    "lib/comm.py": "from torch.distributed import barrier as fence\n"
    "def sync(): pass\nclass Group:\n  def join(): pass\n",
    "lib/stars.py": "from .comm import *\n",
}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import torch", "torch.distributed.barrier"),
        ("import torch.distributed as d", "d.barrier"),
        ("from torch import distributed as d", "d.barrier"),
        ("from torch.distributed import barrier as b", "b"),
        ("from torch.distributed.distributed_c10d import barrier", "barrier"),
        ("from torch.distributed import *", "barrier"),
        ("import torch\nd = torch.distributed\nb = d.barrier", "b"),
        ("try:\n    from torch.distributed import barrier\nexcept ImportError:\n    barrier = None", "barrier"),
        ("def f():\n    import torch.distributed as d", "d.barrier"),
        ("from lib.comm import fence", "fence"),
        ("from lib import *", "fence"),
        ("", "dist.barrier"),
    ],
)
def test_a_librarys_function_has_one_name(source, name):
    assert Sources(source, LIBRARY).meaning(name) == "torch.distributed.barrier"


@pytest.mark.parametrize(
    ("source", "name", "defined"),
    [
        ("from lib.comm import sync as s", "s", "sync"),
        ("import lib.comm", "lib.comm.sync", "sync"),
        ("import lib.comm as c", "c.sync", "sync"),
        ("from lib import comm", "comm.sync", "sync"),
        ("from lib import wait", "wait", "sync"),
        ("import lib", "lib.sync", "sync"),
        ("from lib import *", "wait", "sync"),
        ("from lib import *", "Group.join", "join"),
    ],
)
def test_the_projects_names_lead_to_their_definitions(source, name, defined):
    site = Sources(source, LIBRARY).meaning(name)
    assert (site.module.path, site.node.name) == ("lib/comm.py", defined)


def test_a_definition_hides_a_conventional_name():
    assert Sources("class DataParallel: pass").meaning("DataParallel").node.name == "DataParallel"
    assert Sources("import geometry as dist").meaning("dist.barrier") == "geometry.barrier"


@pytest.mark.parametrize(
    ("source", "other"),
    [
        ("", ""),
        ("from a import x", "from main import x"),
        ("from a import *", "from main import *"),
        ("x = y\ny = x", ""),
    ],
)
def test_unbound_and_circular_names_mean_nothing(source, other):
    assert Sources(source, {"a.py": other}).meaning("x") is None
