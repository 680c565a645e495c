"""Correct programs, each beside a faulty one that differs from it in little."""

import pytest

from tests.rules.cases import findings_in

LAUNCH = "torchrun --nproc-per-node 2 train.py"
ACCELERATE = """\
import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

accelerator = Accelerator()
net = nn.Linear(4, 4)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
loader = DataLoader(torch.rand(64, 4), batch_size=8)
"""
PREPARED = ACCELERATE + "net, optimizer, loader = accelerator.prepare(net, optimizer, loader)\n"
LIGHTNING = "import sys\nimport lightning as L\nimport compat\n"
COMPAT = 'import lightning\nRELEASE = lightning.__version__.split(".")\nMODERN = int(RELEASE[0]) > 1\nQUIET = input()\n'
FSDP = """\
import math
import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel

torch.distributed.init_process_group("nccl")
net = FullyShardedDataParallel(nn.Linear(4, 4))
net(torch.rand(2, 4)).sum().backward()
"""
PRETRAINED = "import sys\nfrom transformers import AutoModel\nfrom accelerate import Accelerator\n"


def is_reported(code, program, folder, launch=LAUNCH):
    for name, text in {"gpulint.toml": "", "compat.py": COMPAT, "run.sh": launch, "train.py": program}.items():
        (folder / name).write_text(text + "\n")
    return any(finding.code == code for finding in findings_in(folder))


@pytest.mark.parametrize(("length", "is_faulty"), [("len(loader.dataset) // 8", False), ("len(loader)", True)])
def test_gpu503_knows_that_the_data_set_stays_whole(length, is_faulty, tmp_path):
    program = f"{PREPARED}decay = accelerator.prepare(torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, {length}))"
    assert is_reported("GPU503", program, tmp_path) is is_faulty


@pytest.mark.parametrize(("between", "is_faulty"), [("total = len(loader)", False), ("print(total)", True)])
def test_gpu503_tells_a_recomputed_bound_from_the_length(between, is_faulty, tmp_path):
    program = f"""{ACCELERATE}
total = len(loader)
decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total)
net, optimizer, loader, decay = accelerator.prepare(net, optimizer, loader, decay)
{between}
for _ in range(total):
    decay.step()"""
    assert is_reported("GPU503", program, tmp_path) is is_faulty


@pytest.mark.parametrize(
    ("change", "is_faulty"),
    [
        ("options.pop(KEY)", False),
        ("del options[KEY]", False),
        ("options.clear()", False),
        ("if sys.argv[1]:\n    options.pop(KEY)", False),
        ("for key in (KEY, 'other'):\n    options.pop(key, None)", False),
        ("options.pop(KEY)\noptions = {**options}", False),
        ("def drop(given):\n    del given[KEY]\ndrop(options)\noptions[KEY] = VALUE\ndrop(options)", False),
        ("options.pop('other')", True),
        ("options.copy().pop(KEY)", True),
        ("options[KEY] = options.pop(KEY)", True),
        ("if sys.argv[1]:\n    del options[KEY]\n    raise SystemExit", True),
    ],
)
@pytest.mark.parametrize(
    ("code", "head", "key", "value", "call"),
    [
        ("GPU306", PRETRAINED, "'device_map'", "'auto'", "AutoModel.from_pretrained('tiny', **options)"),
        ("GPU502", LIGHTNING, "'gpus'", "2", "L.Trainer(**options)"),
    ],
    ids=["GPU306", "GPU502"],
)
def test_a_removed_entry_is_not_passed(code, head, key, value, call, change, is_faulty, tmp_path):
    program = f"{head}options = {{KEY: VALUE, 'other': 1}}\n{change}\n{call}"
    assert is_reported(code, program.replace("KEY", key).replace("VALUE", value), tmp_path) is is_faulty


@pytest.mark.parametrize(("key", "is_faulty"), [("weights", False), ("epoch", True)])
def test_gpu602_does_not_save_a_removed_entry(key, is_faulty, tmp_path):
    program = f"""{FSDP}
plain = nn.Linear(4, 4)
torch.distributed.fsdp.fully_shard(plain)
state = dict(weights=plain.state_dict(), epoch=1)
state.pop({key!r})
if torch.distributed.get_rank() == 0:
    torch.save(state, "last.pt")"""
    assert is_reported("GPU602", program, tmp_path) is is_faulty


@pytest.mark.parametrize(
    ("use", "is_faulty"),
    [
        ("if accelerator.is_main_process: print(batch.to('cuda:0'))", False),
        ("if accelerator.process_index == 1: print(batch.to('cuda:1'))", False),
        ("score = judge(batch.to('cuda:3'))", False),
        ("if accelerator.is_main_process: print(net(batch.to('cuda:1')))", True),
        ("if not accelerator.is_main_process: print(batch.to('cuda:0'))", True),
        ("score = judge(batch.to('cuda:2'))", True),
        ("score = net(batch.to('cuda:3'))", True),
    ],
)
def test_gpu501_allows_the_own_gpu_and_a_spare_one(use, is_faulty, tmp_path):
    program = f"{PREPARED}judge = nn.Linear(4, 1).to('cuda:3').requires_grad_(False)\nfor batch in loader:\n    {use}"
    assert is_reported("GPU501", program, tmp_path) is is_faulty


@pytest.mark.parametrize(
    ("body", "is_faulty"),
    [
        ("if compat.MODERN:\n        return L.Trainer(devices=2)", False),
        ("new = L.__version__ >= '2'\n    if new:\n        return L.Trainer(devices=2)", False),
        ("try:\n        return L.Trainer(devices=2)\n    except TypeError:\n        pass", False),
        ("if compat.QUIET:\n        return L.Trainer(devices=2)", True),
        ("try:\n        return L.Trainer(devices=2)\n    except OSError:\n        pass", True),
    ],
)
def test_gpu502_leaves_the_way_for_an_older_lightning(body, is_faulty, tmp_path):
    program = f"{LIGHTNING}def build():\n    {body}\n    return L.Trainer(gpus=2)\nbuild()"
    assert is_reported("GPU502", program, tmp_path) is is_faulty


@pytest.mark.parametrize(
    ("before", "limit", "is_faulty"),
    [
        ("", "math.inf", False),
        ("", "1.0 if input() else math.inf", True),
        ("limit = float('inf')\n", "max_norm=limit", False),
        ("own = getattr(net, 'clip_grad_norm_', None)\nif own is None: ", "1.0", False),
        ("", "1.0, norm_type=math.inf", True),
        ("own = getattr(net, 'limit', None)\nif own is None: ", "1.0", True),
    ],
)
def test_gpu602_reports_only_a_call_that_clips_shards(before, limit, is_faulty, tmp_path):
    program = f"{FSDP}{before}nn.utils.clip_grad_norm_(net.parameters(), {limit})"
    assert is_reported("GPU602", program, tmp_path) is is_faulty


@pytest.mark.parametrize(
    ("change", "is_faulty"),
    [
        ("for split in splits:\n    splits[split] = accelerator.prepare(splits[split])", False),
        ("splits['test'] = accelerator.prepare(splits['test'])", True),
    ],
)
def test_gpu402_follows_loaders_that_a_loop_prepares(change, is_faulty, tmp_path):
    program = f"""{ACCELERATE}
splits = dict(fit=loader, test=DataLoader(torch.rand(8, 4)))
{change}
net, optimizer = accelerator.prepare(net, optimizer)
for batch in splits["fit"]:
    accelerator.backward(net(batch).sum())
    optimizer.step()"""
    assert is_reported("GPU402", program, tmp_path) is is_faulty


@pytest.mark.parametrize(
    ("word", "fits", "is_faulty"),
    [("fit", "pass", False), ("serve", "pass", True), ('"$@"', "pass", True), ("fit", "run_serve()", True)],
)
@pytest.mark.parametrize(
    ("decorator", "dispatch"),
    [
        ("", "fire.Fire({'fit': run_fit, 'serve': run_serve})"),
        ("", "fitting.set_defaults(run=run_fit)\nserving.set_defaults(run=run_serve)"),
        ("@app.command()", "app()"),
    ],
)
def test_gpu306_asks_which_subcommand_is_launched(decorator, dispatch, word, fits, is_faulty, tmp_path):
    program = f"""{PRETRAINED}
import fire
from cli import app, fitting, serving
{decorator}
def run_serve():
    AutoModel.from_pretrained("tiny", device_map="auto")
{decorator}
def run_fit():
    {fits}
{dispatch}"""
    assert is_reported("GPU306", program, tmp_path, f"{LAUNCH} {word}") is is_faulty


SAVERS = """\
import sys
import torch
import torch.distributed as dist

class Plain:
    def load(self, net): ...

class Sharded:
    def load(self, net):
        dist.barrier()

dist.init_process_group("nccl")
use_fsdp, verbose = sys.argv[1:]
"""


@pytest.mark.parametrize(
    ("choice", "is_faulty"),
    [
        ("saver = (Sharded if use_fsdp else Plain)()", False),
        ("saver = Sharded() if use_fsdp else Plain()", False),
        ("saver = (Sharded if verbose else Plain)()", True),
        ("saver = Sharded()", True),
    ],
)
def test_gpu401_knows_which_strategy_an_object_is_for(choice, is_faulty, tmp_path):
    program = f"{SAVERS}{choice}\nif not use_fsdp:\n    if dist.get_rank() == 0:\n        saver.load(None)"
    assert is_reported("GPU401", program, tmp_path) is is_faulty


@pytest.mark.parametrize(("added", "is_faulty"), [("count", False), ("batch['starts']", True)])
def test_gpu103_takes_a_size_for_a_number(added, is_faulty, tmp_path):
    program = f"""\
import torch

class Net(torch.nn.Module):
    def forward(self, batch):
        count = batch['count']
        return torch.arange(count) + {added}"""
    assert is_reported("GPU103", program, tmp_path) is is_faulty


@pytest.mark.parametrize(("chain", "is_faulty"), [(".to(accelerator.device)", True), (".requires_grad_(False)", False)])
def test_gpu202_knows_a_pretrained_model_that_was_moved(chain, is_faulty, tmp_path):
    program = f"""{PRETRAINED}
accelerator = Accelerator()
model = AutoModel.from_pretrained(sys.argv[1]){chain}
model = accelerator.prepare(model)
model.save_pretrained("out")"""
    assert is_reported("GPU202", program, tmp_path) is is_faulty


@pytest.mark.parametrize(("wanted", "is_faulty"), [("sys.argv[1]", False), ("'index.npy'", True)])
def test_gpu407_asks_what_a_listing_is_searched_for(wanted, is_faulty, tmp_path):
    program = f"""import os
{SAVERS}
if dist.get_rank() == 0:
    torch.save([], "out/index.npy")
print({wanted} in os.listdir("out"))"""
    assert is_reported("GPU407", program, tmp_path) is is_faulty


@pytest.mark.parametrize(
    ("path", "is_faulty"),
    [
        ('f"model_{next(net.parameters()).device}.pt"', False),
        ('"model_{rank}.pt".format(**vars(accelerator))', False),
        ('"model.pt"', True),
    ],
)
def test_gpu403_finds_the_rank_in_a_name(path, is_faulty, tmp_path):
    program = f"{PREPARED}torch.save(accelerator.unwrap_model(net).state_dict(), {path})"
    assert is_reported("GPU403", program, tmp_path) is is_faulty


@pytest.mark.parametrize(("parts", "is_faulty"), [("model.body, model.head", False), ("net, model.spare", True)])
def test_gpu209_accepts_a_model_that_is_prepared_in_parts(parts, is_faulty, tmp_path):
    program = f"""{ACCELERATE}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head, self.spare = nn.Linear(4, 4), nn.Linear(4, 1), None

    def forward(self, x):
        return self.head(self.body(x))

model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
{parts}, optimizer, loader = accelerator.prepare({parts}, optimizer, loader)
for batch in loader:
    accelerator.backward(model(batch).sum())
    optimizer.step()"""
    assert is_reported("GPU209", program, tmp_path) is is_faulty


@pytest.mark.parametrize(("option", "is_faulty"), [("dist_eval", False), ("together", True)])
def test_gpu401_does_not_take_an_option_of_evaluation_to_be_on(option, is_faulty, tmp_path):
    program = f"""import argparse
{SAVERS}
def score(total, distributed):
    if distributed:
        dist.all_reduce(total)

parser = argparse.ArgumentParser()
parser.add_argument("--{option}", action="store_true")
args = parser.parse_args()
if dist.get_rank() == 0:
    score(torch.ones(1).cuda(), args.{option})"""
    assert is_reported("GPU401", program, tmp_path) is is_faulty


@pytest.mark.parametrize(
    ("held", "is_faulty"), [("(Judge(),)", False), ("[Judge()]", True), ("(nn.Linear(2, 2),)", True)]
)
def test_gpu105_takes_a_tuple_of_one_to_be_meant(held, is_faulty, tmp_path):
    program = f"""\
from torch import nn

class Judge(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(2, 2)

    def forward(self, x):
        return self.body(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.judge = {held}

    def forward(self, x):
        return self.judge[0](x)"""
    assert is_reported("GPU105", program, tmp_path) is is_faulty


@pytest.mark.parametrize(("choice", "is_faulty"), [("load_settings().by_device", False), ("True", True)])
def test_gpu410_needs_to_know_that_the_seed_is_by_device(choice, is_faulty, tmp_path):
    program = f"""{ACCELERATE}
from accelerate.utils import set_seed
from datasets import load_dataset
from recipe import load_settings

set_seed(1, device_specific={choice})
parts = load_dataset("text")["train"].train_test_split(test_size=0.1)
net, optimizer, loader = accelerator.prepare(net, optimizer, DataLoader(parts["train"]))
for batch in loader:
    accelerator.backward(net(batch).sum())
    optimizer.step()"""
    assert is_reported("GPU410", program, tmp_path) is is_faulty


@pytest.mark.parametrize(("call", "is_faulty"), [("net.place('cuda')", False), ("", True)])
def test_gpu104_knows_a_table_that_the_program_rebuilds(call, is_faulty, tmp_path):
    program = f"""\
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.table = torch.nn.Linear(4, 4), torch.arange(4.0)

    def place(self, device):
        self.table = torch.arange(4.0, device=device)

    def forward(self, x):
        return self.body(x) * self.table

net = Net().cuda()
{call}
net(torch.ones(2, 4).cuda())"""
    assert is_reported("GPU104", program, tmp_path) is is_faulty
