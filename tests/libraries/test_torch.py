"""Our tables, against the PyTorch that is installed."""

import inspect
from inspect import signature
from operator import attrgetter
from typing import Generic

import pytest

from gpulint.libraries import fsdp
from gpulint.libraries.torch import distributed, layers, parallel

torch = pytest.importorskip("torch")
differentiable = pytest.importorskip("torch.distributed.nn.functional")
dist, nn = torch.distributed, torch.nn

POINT_TO_POINT = {"send", "recv", "isend", "irecv", "send_object_list", "recv_object_list"}


def parameters(function):
    return list(signature(function).parameters)


def public(names):
    return {name for name in names if not name.startswith("_")}


def own_members(wrapper):
    return {name for name in set(dir(wrapper)) - {*dir(nn.Module()), *dir(Generic)} if not name.startswith("__")}


@pytest.fixture(scope="module")
def ddp():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield nn.parallel.DistributedDataParallel(nn.BatchNorm1d(2))
    dist.destroy_process_group()


def test_the_public_api_of_a_module():
    assert public(layers.MODULE_API) == public(dir(nn.Module()))


def test_no_member_of_ddp_is_missing(ddp):
    assert own_members(ddp) - parallel.DDP.members == set()


def test_ddp_has_the_public_members_that_we_list(ddp):
    set_on_demand = {"buffer_hook", "device_mesh"}
    assert public(parallel.DDP.members) - set(dir(ddp)) <= set_on_demand


def test_the_members_of_data_parallel(monkeypatch):
    module = nn.parallel.data_parallel.__globals__
    monkeypatch.setitem(module, "_get_available_device_type", lambda: "cuda")
    monkeypatch.setitem(module, "_check_balance", lambda ids: None)
    wrapper = nn.DataParallel(nn.Linear(2, 2), device_ids=[0, 1])
    assert own_members(wrapper) == parallel.DATA_PARALLEL.members - layers.MODULE_API


def test_what_the_wrappers_do(ddp):
    for wrapper, strategy in [(ddp, parallel.DDP), (nn.DataParallel(nn.BatchNorm1d(2)), parallel.DATA_PARALLEL)]:
        assert hasattr(wrapper, "num_features") == strategy.forwards_attributes
        assert ("module.weight" in wrapper.state_dict()) == strategy.prefixes_keys
        assert ("device_ids" in parameters(type(wrapper))) == strategy.takes_device_ids


@pytest.mark.parametrize(("name", "position"), parallel.BUFFER_SWITCHES.items())
def test_ddps_buffer_switches(name, position):
    names = parameters(nn.parallel.DistributedDataParallel)
    assert name in names
    assert position in (None, names.index(name))


def test_fsdp_has_the_members_that_we_list():
    wrapper = pytest.importorskip("torch.distributed.fsdp").FullyShardedDataParallel
    assert fsdp.FSDP.members - layers.MODULE_API <= set(dir(wrapper))


@pytest.mark.parametrize(("name", "position"), distributed.COLLECTIVES.items())
def test_the_position_of_group(name, position):
    assert parameters(getattr(dist, name)).index("group") == position


def test_no_collective_is_missing():
    exported = {name: getattr(dist, name) for name in public(dist.distributed_c10d.__all__)}
    functions = {name: parameters(each) for name, each in exported.items() if type(each) is type(public)}
    collectives = {name for name, names in functions.items() if "async_op" in names or "object" in name}
    assert collectives - POINT_TO_POINT - set(distributed.COLLECTIVES) == set()


def test_other_names_of_torch_distributed_exist():
    names = {*distributed.GROUP_FUNCTIONS, *distributed.SAME_COLLECTIVE, *distributed.SAME_COLLECTIVE.values()}
    assert names <= set(dir(dist))


def test_the_differentiable_collectives():
    def positions(name):
        names = parameters(getattr(differentiable, name))
        data = next(each for each in names if each.startswith(("input", "tensor")))
        return names.index("group"), names.index(data)

    own = [name for name in public(dir(differentiable)) if name.islower()]
    own = [name for name in own if getattr(getattr(differentiable, name), "__module__", "") == differentiable.__name__]
    assert {name: positions(name) for name in own} == distributed.DIFFERENTIABLE_COLLECTIVES


def test_the_layers_that_we_name_exist():
    assert set(dir(nn)) >= layers.MAKES_WEIGHTS | layers.CONTAINERS | layers.KEEPS_LEADING_DIMENSIONS


@pytest.mark.parametrize("name", sorted(layers.WEIGHT_SWITCHES))
def test_a_switch_leaves_a_layer_without_weights(name):
    position, switch = layers.WEIGHT_SWITCHES[name]
    layer, sizes = getattr(nn, name), [2, 2] if name == "GroupNorm" else [2]
    assert parameters(layer).index(switch) == position
    assert list(layer(*sizes).parameters())
    assert not list(layer(*sizes, **{switch: False}).parameters())


@pytest.mark.parametrize("name", sorted(layers.RUNNING_STATISTICS))
def test_a_switch_leaves_a_layer_without_buffers(name):
    (position, switch), layer = layers.STATISTICS_SWITCH, getattr(nn, name)
    assert parameters(layer).index(switch) == position
    assert list(layer(2).buffers())
    assert not list(layer(2, **{switch: False}).buffers())


@pytest.mark.parametrize(
    ("name", "before", "flag"),
    [
        ("LSTM", (2, 2, 1, False), "batch_first"),
        ("GRU", (2, 2, 1, False), "batch_first"),
        ("RNN", (2, 2, 1, "tanh", False), "batch_first"),
        ("TransformerEncoderLayer", (2, 1, 2, 0.0, "relu", 1e-5), "self_attn.batch_first"),
    ],
)
def test_the_position_of_batch_first(name, before, flag):
    assert layers.BATCH_FIRST_POSITION[name] == len(before)
    assert not attrgetter(flag)(getattr(nn, name)(*before))
    assert attrgetter(flag)(getattr(nn, name)(*before, True))


@pytest.mark.parametrize("name", sorted(layers.STATELESS | layers.WEIGHTED_LOSSES))
def test_stateless_layers_hold_no_tensor(name):
    needed = [each for each in inspect.signature(getattr(nn, name)).parameters.values() if each.default is each.empty]
    layer = getattr(nn, name)(*[2 for each in needed if each.kind is each.POSITIONAL_OR_KEYWORD])
    assert [*layer.parameters(), *layer.buffers()] == []
