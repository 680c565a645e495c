"""What all ranks agree on, or what only some of them do, is followed through the forms that programs give it."""

import pytest

from tests.rules.cases import findings_in

START = """\
import json
import os
import types

import deepspeed
import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader, DistributedSampler, random_split

from recipe import args, fabric, random_seed, rows

dist.init_process_group("nccl")
rank = dist.get_rank()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
net = nn.parallel.DistributedDataParallel(nn.Linear(4, 1).cuda())
loader = DataLoader(rows, sampler=DistributedSampler(rows, shuffle=False))


def average(value):
    dist.all_reduce(value)
    return value


def average_all(values):
    for name in values:
        dist.all_reduce(values[name])


"""
EARLY_STOP = """\
for batch in loader:
    loss = net(batch).mean()
    loss.backward()
    count = torch.ones(()).cuda()
    scores = dict(loss=loss, other=loss * 2)
    state = types.SimpleNamespace(loss=loss)
    {}
    if {}:
        break
"""
NOISE = """\
torch.manual_seed(0)
{}
for batch in loader:
    net(batch + torch.randn(2, 4).cuda(){}).sum().backward()
"""
BEST = """\
best, hits = 0, []
with torch.no_grad():
    for batch in loader:
        hits += net(batch).tolist()
json.dump(hits, open(f"part{{rank}}.json", "w"))
dist.barrier()
if rank == 0:
    {}
    if sum(hits) > best:
        torch.save(net.module.state_dict(), "best.pt")
"""
GATHERED = """\
from torch.distributed import fsdp
model = fsdp.FullyShardedDataParallel(nn.Linear(4, 1))
with model.state_dict_type(model, fsdp.StateDictType.FULL_STATE_DICT, fsdp.FullStateDictConfig({})):
    state = model.state_dict()
if state:
    torch.save(state, "last.pt")
"""
ENGINE = """\
engine, *_ = deepspeed.initialize(model=nn.Linear(4, 1))
for batch in loader:
    if engine.{}(batch) < 1:
        engine.save_checkpoint("best")
"""


def is_reported(code, program, folder):
    for name, text in {"gpulint.toml": "", "go.sh": "torchrun train.py", "train.py": START + program}.items():
        (folder / name).write_text(text)
    return any(each.code == code for each in findings_in(folder))


@pytest.mark.parametrize(
    ("exchange", "test", "differs"),
    [
        ("pass", "loss < 1", True),
        ("for part in (loss, count): dist.all_reduce(part)", "loss / count < 1", False),
        ("for part in (count, count): dist.all_reduce(part)", "loss < 1", True),
        ("for part in scores.values(): dist.all_reduce(part)", 'scores["loss"] < 1', False),
        ("for part in scores.values(): print(part)", 'scores["loss"] < 1', True),
        ("for part in scores.values(): dist.all_reduce(part.clone())", 'scores["loss"] < 1', True),
        ("for name in scores: scores[name] = average(scores[name].clone())", 'scores["loss"] < 1', False),
        ("means = fabric.all_reduce(scores)", 'scores["loss"] < 1', True),
        ("average_all(scores)", 'scores["loss"] < 1', False),
        ('dist.all_reduce(scores["loss"])', 'scores["loss"] < 1', False),
        ('dist.all_reduce(scores["loss"])', 'scores["other"] < 1', True),
        ("dist.all_reduce(state.loss)", "state.loss < 1", False),
        ("dist.all_reduce_coalesced([loss, count])", "loss < 1", False),
        ("loss.copy_(average(loss.clone()))", "loss < 1", False),
        ("dist.all_reduce(loss.view(1))", "loss < 1", False),
        ("dist.all_reduce(loss.clone())", "loss < 1", True),
        ("loss.copy_(loss.clone())", "loss < 1", True),
        ("pass", 'tree_map(average, scores)["loss"] < 1', False),
        ("pass", 'tree_map(abs, scores)["loss"] < 1', True),
        ("loss, count = map(fabric.all_reduce, (loss, count))", "loss < 1", False),
        ("pass", "torch.is_tensor(loss)", False),
        ("pass", "numpy.isscalar(loss)", False),
        ("pass", "loss.is_floating_point()", False),
    ],
)
def test_ranks_part_only_on_what_differs(exchange, test, differs, tmp_path):
    assert is_reported("GPU401", EARLY_STOP.format(exchange, test), tmp_path) is differs


@pytest.mark.parametrize(("method", "differs"), [("eval_batch", False), ("forward", True)])
def test_a_pipeline_engine_averages_its_loss(method, differs, tmp_path):
    assert is_reported("GPU401", ENGINE.format(method), tmp_path) is differs


@pytest.mark.parametrize(("seeder", "differs"), [("torch.cuda.manual_seed", False), ("torch.manual_seed", True)])
def test_a_gpus_seed_does_not_move_a_split(seeder, differs, tmp_path):
    program = f"torch.manual_seed(0)\n{seeder}(rank)\ntrain, held = random_split(rows, [8, 2])\n"
    assert (
        is_reported("GPU410", program + "DataLoader(train, sampler=DistributedSampler(train))\n", tmp_path) is differs
    )


@pytest.mark.parametrize(
    ("reseeding", "part", "is_shared"),
    [
        ("", "", True),
        ("", "[0]", True),
        ("", "[rank]", False),
        ("torch.seed()", "", False),
        ("torch.cuda.manual_seed(rank)", "", False),
        ("torch.manual_seed(7 + torch.cuda.current_device())", "", False),
        ("random_seed(0, rank)", "", False),
    ],
)
def test_noise_is_shared_only_if_nothing_sets_the_ranks_apart(reseeding, part, is_shared, tmp_path):
    assert is_reported("GPU410", NOISE.format(reseeding, part), tmp_path) is is_shared


@pytest.mark.parametrize(
    ("program", "clashes"),
    [
        ('torch.save(net.state_dict(), f"net{torch.cuda.current_device()}.pt")', False),
        ('torch.save(net.state_dict(), f"net{torch.cuda.device_count()}.pt")', True),
        (
            'def main():\n    save = torch.save if rank == 0 else print\n    save(net.state_dict(), "a.pt")\nmain()',
            False,
        ),
        ('for _ in range(1 if rank == 0 else 0):\n    torch.save(net.state_dict(), "last.pt")', False),
        ('for _ in [] if rank else rows:\n    torch.save(net.state_dict(), "last.pt")', False),
        ('for _ in rows if args.keep else []:\n    torch.save(net.state_dict(), "last.pt")', True),
        (GATHERED.format("rank0_only=True"), False),
        (GATHERED.format(""), True),
    ],
)
def test_a_write_clashes_only_if_all_ranks_make_it_to_one_path(program, clashes, tmp_path):
    assert is_reported("GPU403", program + "\n", tmp_path) is clashes


@pytest.mark.parametrize(("test", "races"), [("not args.resume", False), ("args.resume", True)])
def test_a_read_does_not_race_with_a_write_that_its_option_rules_out(test, races, tmp_path):
    write = f'if rank == 0 and {test}:\n    torch.save([], "args.pt")\n'
    program = write + 'if args.resume:\n    torch.load("args.pt", "cpu")\n'
    assert is_reported("GPU407", program, tmp_path) is races


@pytest.mark.parametrize(
    ("merge", "is_partial"), [('hits += json.load(open("part1.json"))', False), ('open("notes.txt")', True)]
)
def test_scores_may_be_shared_through_files(merge, is_partial, tmp_path):
    assert is_reported("GPU411", BEST.format(merge), tmp_path) is is_partial


DECORATED = """\
def managed(function):
    def wrapper(self, *arguments):
        {}
    return wrapper
@managed
def work(value):
    {}
"""
USE = 'if rank == 0:\n    log = open("log", "w")\n{}\n'


@pytest.mark.parametrize(
    ("wrapper", "clashes"),
    [
        ("return function(*arguments)", True),
        ("return function(*arguments) if args.fast else print(function(*arguments))", True),
        ("if self.enabled: function(*arguments)", False),
        ("if self.writer is None: return\n        function(*arguments)", False),
        ('if not os.path.exists("run.yaml"): return\n        function(*arguments)', True),
    ],
)
def test_a_decorator_may_keep_ranks_from_its_function(wrapper, clashes, tmp_path):
    program = DECORATED.format(wrapper, 'torch.save(net.state_dict(), "last.pt")') + "work(1)\n"
    assert is_reported("GPU403", program, tmp_path) is clashes


@pytest.mark.parametrize(
    ("first", "then", "races"), [("pass", "dist.barrier()", False), ("dist.barrier()", "pass", True)]
)
def test_a_decorator_may_make_the_ranks_wait(first, then, races, tmp_path):
    wrapper = f"{first}\n        if dist.get_rank() == 0: function(*arguments)\n        {then}"
    program = DECORATED.format(wrapper, 'torch.save([], "a.pt")') + 'work(1)\ntorch.load("a.pt", "cpu")\n'
    assert is_reported("GPU407", program, tmp_path) is races


@pytest.mark.parametrize(("then", "differs"), [("dist.all_reduce(result)", False), ("dist.barrier()", True)])
def test_a_decorator_may_reduce_the_result(then, differs, tmp_path):
    wrapper = f"result = function(*arguments)\n        {then}\n        return result"
    program = DECORATED.format(wrapper, "return value") + EARLY_STOP.format("pass", "work(loss) < 1")
    assert is_reported("GPU401", program, tmp_path) is differs


@pytest.mark.parametrize(
    ("use", "crashes"),
    [
        ("lines = []\nif rank == 0: lines.append(rows)\nfor line in lines: log.write(line)", False),
        ("lines = []\nif rank: lines.append(1)\nelse: lines.append(2)\nfor line in lines: log.write(line)", True),
        ("lines = []\nif args.long: lines.append(rows)\nfor line in lines: log.write(line)", True),
        ("scores = dict(a=1) if rank == 0 else {}\nfor name, _ in scores.items(): log.write(name)", False),
        ("def leave():\n    if rank != 0: raise SystemExit\nleave()\nlog.close()", False),
        ("def leave():\n    if rank != 0: return\nleave()\nlog.close()", True),
    ],
)
def test_the_other_ranks_may_never_get_to_what_they_lack(use, crashes, tmp_path):
    assert is_reported("GPU406", USE.format(use), tmp_path) is crashes


@pytest.mark.parametrize(("test", "clashes"), [("rank == 0", False), ("args.keep", True)])
def test_a_flag_that_one_rank_sets_guards_a_write(test, clashes, tmp_path):
    flag = f"is_best = False\nif {test}:\n    is_best = args.score < 1\n"
    assert is_reported("GPU403", flag + 'if is_best: torch.save(net.state_dict(), "best.pt")\n', tmp_path) is clashes


@pytest.mark.parametrize(
    ("before", "after", "differs"),
    [
        ("with torch.no_grad(): ", "", True),
        ("with args.fixed_seed(0): ", "", False),
        ("torch.set_rng_state(args.state); ", "", False),
        ("", "dist.broadcast_object_list(train.indices)", False),
        ("", "dist.broadcast_object_list([args.name])", True),
        ("def resume(state): torch.set_rng_state(state)\n", "", True),
    ],
)
def test_a_split_may_be_made_equal_in_other_ways(before, after, differs, tmp_path):
    split = f"torch.manual_seed(rank)\n{before}train, held = random_split(rows, [8, 2])\n{after}\n"
    assert is_reported("GPU410", split + "DistributedSampler(train)\n", tmp_path) is differs


def test_a_call_that_is_given_the_current_gpu_may_return_the_same_on_all_ranks(tmp_path):
    seeding = "torch.manual_seed(rows.load(torch.cuda.current_device()).seed)\n"
    assert not is_reported("GPU410", seeding + "DistributedSampler(random_split(rows, [8, 2])[0])\n", tmp_path)


PLATEAU = """\
optimizer = torch.optim.SGD(net.parameters())
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
for batch in loader:
    loss = net(batch).mean()
plateau.step(loss.item())
rates = [group["lr"] for group in optimizer.param_groups]
dist.broadcast_object_list(rates)
"""


@pytest.mark.parametrize(("then", "drifts"), [('optimizer.param_groups[0]["lr"] = rates[0]', False), ("pass", True)])
def test_one_ranks_rate_may_be_set_on_all(then, drifts, tmp_path):
    assert is_reported("GPU411", PLATEAU + then, tmp_path) is drifts
