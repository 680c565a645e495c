"""What a conversion does to each shape of code."""

import textwrap

import pytest

from gpulint.migrate.sources import Sources
from gpulint.migrate.tracing.domain.events import Run
from gpulint.migrate.tracing.domain.flow import Known
from gpulint.migrate.tracing.machine import follow
from tests.migrate.programs import converted, migrate, script

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), nn.Linear(4, 2)

    def features(self, x):
        return self.body(x)

    def forward(self, x, deep=True):
        return self.head(self.body(x)) if deep else self.body(x)
"""
OWN = {"top": NET, "model": 'Net().to("cuda")'}
VALIDATION = "score = sum(F.l1_loss(model(x), y).item() for x, y in DataLoader(held_out(), 8))\n"
WRAPPED, AVERAGED = "model = ddp.wrap(model)\n", "loss.backward()\n        ddp.average_gradients()\n"

CASES = {
    "a plain network": ({}, [WRAPPED, "loader = ddp.shard(loader)\n", "ddp.seed_by_rank()\nfor epoch"]),
    "every layer used": (OWN, [WRAPPED]),
    "an unused head": (OWN | {"loss": "model(x, deep=False).mean()"}, ["wrap(model, find_unused_parameters=True)"]),
    "a method": (OWN | {"loss": "model.features(x).mean()"}, [AVERAGED, "ddp.sync_batch_norm(model)"]),
    "layers taken from a model": (
        OWN | {"setup": "model.body.append(*model.body.children())"},
        ["wrap(model, find_unused_parameters=True)"],
    ),
    "two calls for one loss": ({"loss": "F.mse_loss(model(x), model(y))"}, [AVERAGED]),
    "a penalty on the weights": ({"loss": "model(x).mean() + model.weight.norm()"}, [AVERAGED]),
    "unfreezing": (OWN | {"epoch": "model.body.requires_grad_(True)"}, [AVERAGED]),
    "pickling the model": ({"end": 'torch.save(model, "m.pt")'}, [WRAPPED, "torch.save(ddp.unwrap(model), "]),
    "freezing BatchNorm by class": (
        OWN | {"epoch": "for m in model.modules():\n    if isinstance(m, nn.BatchNorm1d):\n        m.eval()"},
        ["isinstance(m, (nn.BatchNorm1d, ddp.SyncBatchNorm))"],
    ),
    "a summed loss": ({"loss": 'F.mse_loss(model(x), y, reduction="sum")'}, ["ddp.summed(loss).backward()"]),
    "a sum over the batch's length": ({"loss": "model(x).sum() / x.size(0)"}, ["  loss.backward()"]),
    "a sum over another length": ({"loss": "model(x).sum() / x.shape[2]"}, ["ddp.summed(loss)"]),
    "a sum over features": ({"loss": "model(x).sum(1).mean()"}, ["  loss.backward()"]),
    "a mean divided again": ({"loss": "model(x).mean() / len(x)"}, ["ddp.twice_averaged(loss)"]),
    "a clamped count": ({"loss": "(model(x) * y).sum() / y.sum().clamp(min=1)"}, ["  loss.backward()"]),
    "a squared norm": ({"loss": "torch.norm(model(x) - y) ** 2"}, ["ddp.summed(loss)"]),
    "a sum in a loop": (
        {"step": "total = 0\nfor row in model(x.float()):\n    total += row.square().mean()", "loss": "total"},
        ["ddp.summed(loss)"],
    ),
    "a mean in a loop": (
        {"step": "terms = [row.square().sum() for row in model(x.float())]", "loss": "sum(terms) / len(terms)"},
        ["  loss.backward()"],
    ),
    "a later group of weights": (
        {"setup": 't = nn.Parameter(torch.ones(1))\noptimizer.add_param_group({"params": [t]})'},
        [AVERAGED],
    ),
    "a warm-up by samples": (
        {"setup": "seen = 0", "step": 'seen += len(x)\noptimizer.param_groups[0]["lr"] = min(1, seen / 64)'},
        ["seen += ddp.total(len(x))", '"] = min(1, seen / 64)'],
    ),
    "a running mean for a scheduler": (
        {
            "setup": "plateau, n, s = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer), 0, 0",
            "step": "n += len(x)\ns += model(x).sum().item()",
            "epoch": "plateau.step(s / n)",
        },
        ["n += len(x)", "plateau.step(ddp.mean(s / n))"],
    ),
    "the best training loss": (
        {"setup": "best = 9", "epoch": 'wins = loss < best\nbest = min(best, loss)\nif wins:\n    torch.save(1, "a")'},
        ["wins = ddp.mean(loss) <", ", ddp.mean(loss))"],
    ),
    "a batch that may be None": (
        {"loader": "DataLoader(load(), 8, collate_fn=keep_usable)", "step": "if x is None:\n    continue"},
        ["if ddp.on_any_rank(x is None):"],
    ),
    "draws between epochs": (
        {"epoch": "indices = [random.random() for _ in range(9)]"},
        ["    ddp.seed_by_rank()\n    for x, y", "    ddp.share_seed()\n    indices"],
    ),
    "a loader for a library": ({"end": "torch.optim.swa_utils.update_bn(loader, model)"}, ["(ddp.whole(loader), "]),
    "a search for a free name": (
        {"top": 'n = 0\nwhile os.path.exists(f"run{n}"):\n    n += 1\nos.mkdir(f"run{n}")'},
        ["while ddp.agree(os.path.exists("],
    ),
    "a typed batch size": ({"loss": "model(x.view(8, -1)).mean()"}, ["x.view(ddp.per_rank(8), -1)"]),
    "a short batch": ({"step": "if x.size()[0] is not 8:\n    continue"}, ["if ddp.total(x.size()[0]) is not 8:"]),
    "a random choice of steps": ({"step": "if random.random() < 0.5:\n    continue"}, ["ddp.agree(random.random() <"]),
    "a time limit": ({"epoch": "if time.time() > 9:\n    break"}, ["if ddp.agree(time.time() > 9):"]),
    "a test that only prints": ({"step": "if x.max() > 9:\n    print(x)"}, ["if x.max() > 9:"]),
    "a plateau": (
        {"setup": "plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)", "epoch": "plateau.step(loss)"},
        ["plateau.step(ddp.mean(loss))"],
    ),
    "a rate set by hand": (
        {"epoch": VALIDATION + 'if score > 1:\n    optimizer.param_groups[0]["lr"] = 0.01'},
        ["if ddp.agree(score > 1):", "in DataLoader(held_out(), 8))"],
    ),
    "a seed for each epoch": ({"epoch": "torch.manual_seed(epoch)"}, ["(epoch)\n    ddp.seed_by_rank()"]),
    "a seed from the clock": ({"top": "torch.manual_seed(int(time.time()))"}, ["int(ddp.agree(time.time()))"]),
    "a vocabulary": ({"top": "words = list(set(text()))"}, ["ddp.agree(list(set(text())))"]),
    "a sorted vocabulary": ({"top": "words = sorted(list(set(text())))"}, ["= sorted(list(set(text())))"]),
    "numbered GPUs": (
        {"top": 'torch.cuda.set_device(1)\nd = "cuda:%d" % 1', "model": "nn.Linear(4, 2).cuda(non_blocking=True)"},
        ["set_device(ddp.own_gpu(1))", 'ddp.own_gpu("cuda:%d" % 1)', ".to(ddp.gpu(), non_blocking=True)"],
    ),
    "a download": ({"top": "import torchvision\nd = torchvision.datasets.MNIST('.', download=True)"}, ["main_first"]),
    "a refusal to overwrite": (
        {"top": 'assert not os.path.exists("out")\nos.mkdir("out")'},
        ['assert ddp.agree(not os.path.exists("out"))'],
    ),
    "a checkpoint read back": (
        {"epoch": 'torch.save(model.state_dict(), "last.pt")', "end": 'torch.load("last.pt")'},
        ['ddp.barrier()\ntorch.load("last.pt", map_location=ddp.to_own_gpu)'],
    ),
    "a forward pass inside a save": (
        OWN | {"epoch": 'torch.save(model(x), "sample.pt")'},
        ['ddp.on_main(torch.save)(model(x), "sample.pt")'],
    ),
    "a save on its test's line": ({"end": 'if epoch: torch.save(1, "a"); print()'}, ["ddp.on_main(torch.save)(1"]),
    "a TensorBoard writer": (
        {"top": "from torch.utils.tensorboard import SummaryWriter\nwriter = SummaryWriter()"},
        ["writer = ddp.on_main(SummaryWriter)()"],
    ),
}


@pytest.mark.parametrize(("slots", "expected"), CASES.values(), ids=CASES)
def test_edit(project, slots, expected):
    text = converted(project, **slots)
    assert [each for each in expected if each not in text] == [], text


OBSTACLES = {
    "no loader": ({"loader": "list(zip(torch.randn(9, 8, 4), torch.randn(9, 8, 2)))"}, "loss.backward()"),
    "a batch of one": ({"loader": "DataLoader(load())"}, "loader = "),
    "a stream": (
        {"top": "class Lines(torch.utils.data.IterableDataset): ...", "loader": "DataLoader(Lines(), 8)"},
        "loader = ",
    ),
    "a contrastive loss": ({"loss": "F.cross_entropy(model(x) @ model(y).T, torch.arange(len(x)))"}, "loss = "),
    "samples by their place": ({"loss": "model(x.float()[:2]).mean()"}, "loss = "),
    "labels by offset": ({"setup": "bs = 8", "loss": "F.mse_loss(model(x), labels[epoch * bs : bs])"}, "loss = "),
    "a memory of outputs": (
        {
            "setup": "bank = torch.zeros(9, 2)",
            "step": "bank[y] = model(x).detach()",
            "loss": "(model(x) * bank[y]).mean()",
        },
        "bank[y] = ",
    ),
    "a norm": ({"loss": "(model(x) - y).norm()"}, "loss = "),
    "a reduction by option": ({"loss": "F.mse_loss(model(x), y, reduction=choice())"}, "loss = "),
    "a queue": (
        {"setup": 'model.register_buffer("queue", torch.zeros(4))', "step": "model.queue.copy_(x[0])"},
        "model.queue.copy_",
    ),
    "two GPUs": ({"model": 'nn.Sequential(nn.Linear(4, 4).to("cuda:0"), nn.Linear(4, 2).to("cuda:1"))'}, "model = "),
    "a line search": ({"optimizer": "torch.optim.LBFGS(model.parameters())"}, "optimizer = "),
    "noise from a generator": (
        {"top": "rng = torch.Generator()", "loss": "model(x + torch.randn(4, generator=rng)).mean()"},
        "loss = ",
    ),
    "a skipped step": (
        {"step": "try:\n    model(x).mean().backward()\nexcept RuntimeError:\n    continue"},
        "try:",
    ),
    "DDP already": ({"top": "torch.distributed.init_process_group()"}, "torch.distributed.init"),
}


@pytest.mark.parametrize(("slots", "line"), OBSTACLES.values(), ids=OBSTACLES)
def test_obstacle(project, slots, line):
    text = script(**slots)
    project.write({"main.py": text})
    report = migrate(project)
    assert [text.splitlines()[each["line"] - 1].strip()[: len(line)] for each in report["obstacles"]] == [line]
    assert report["obstacles"][0]["help"]
    assert (report["written"], report["files"], report["launch"]) == (False, [], None)
    assert project.read("main.py") == text
    assert not (project.root / "ddp.py").exists()


@pytest.mark.parametrize(
    ("code", "setting"),
    [
        ("import lightning as L\nL.Trainer().fit(build())", 'strategy="ddp"'),
        ("from accelerate import Accelerator\nAccelerator()", "accelerate launch"),
        ("import transformers\nclass Own(transformers.Trainer): ...\nOwn().train()", "per_device_train_batch_size"),
    ],
)
def test_frameworks_are_told_their_setting(project, code, setting):
    project.write({"main.py": code})
    (obstacle,) = migrate(project)["obstacles"]
    assert setting in obstacle["help"]


def test_a_ratio_of_sums_converts_with_a_note(project):
    project.write({"main.py": script(loss="(model(x) * y).sum() / y.sum()")})
    report = migrate(project)
    assert report["status"] == "converted"
    assert ["across the batch" in each["message"] for each in report["notes"]] == [True]
    assert "summed" not in project.read("main.py")


def test_modules_that_a_string_chooses_are_converted(project):
    top = 'import importlib, sys\nchosen = importlib.import_module("nets." + sys.argv[1])'
    net = "from torch import nn\n" + textwrap.dedent(NET).replace("self.head(self.body(x))", "self.head(x.cuda())")
    project.write({"nets/small.py": net})
    converted(project, top=top, model='chosen.Net().to("cuda")')
    assert "x.to(ddp.gpu())" in project.read("nets/small.py")


FOLDS = """\
import torch
from torch import nn
from torch.utils.data import DataLoader

class Mask:
    def __init__(self, size):
        self.size = size

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        return self.norm(x[:, : Mask(4).size])

class Experiment:
    def __init__(self):
        self.model = Net().to("cuda")

    def train(self):
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        for x in DataLoader(load(), batch_size=8):
            self.model(x).mean().backward()
            optimizer.step()

for fold in range(5):
    experiment = Experiment()
    experiment.train()
"""


def test_a_network_that_each_round_of_a_loop_makes_anew_is_wrapped_in_each(project):
    project.write({"main.py": FOLDS})
    assert migrate(project)["notes"] == []
    assert "Experiment()\n    experiment.model = ddp.wrap(experiment.model)\n" in project.read("main.py")


def test_a_network_that_only_makes_temporary_objects_is_traced_once(project):
    project.write({"main.py": FOLDS})
    trace = follow(Sources("main.py"), Known())
    (visits,) = (each for each in trace.visits.values() if "self.size = size" in each[0].statement.quote[:20])
    assert len(visits) == len({run.module for run in trace.of(Run)}) < len(trace.of(Run))


POWER_ITERATION = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)
        self.u = nn.Parameter(torch.randn(2), requires_grad=False)

    def forward(self, x):
        self.u.data = F.normalize(self.layer.weight.data @ self.layer.weight.data.t() @ {start}, dim=0)
        return self.layer(x)
"""


@pytest.mark.parametrize(("start", "status"), [("self.u.data", "converted"), ("torch.randn(2)", "declined")])
def test_only_noise_that_is_drawn_in_training_makes_a_weight_differ(project, start, status):
    project.write({"main.py": script(top=POWER_ITERATION.format(start=start), model=OWN["model"])})
    assert migrate(project)["status"] == status


def test_a_walk_through_saved_files_waits_once_and_exchanges_no_paths(project):
    end = """
        torch.save(model.state_dict(), "runs/last.pt")
        saved = [name for name in os.listdir("runs") if os.path.isfile(os.path.join("runs", name))]
    """
    text = converted(project, end=end)
    assert "ddp.barrier()\nsaved = " in text
    assert (text.count("ddp.barrier()"), text.count("ddp.agree(")) == (1, 0)
