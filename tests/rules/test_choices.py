"""In an application, a finding behind a flag or a mode is a note unless the project chooses that somewhere."""

import pytest

from tests.rules.test_severities import severities_of
from tests.rules.test_usage import OWN, UNCALLED, doubts_in

START = """\
import argparse, os
import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--debug", action="store_true")
parser.add_argument("--no-plots", dest="plots", action="store_false")
parser.add_argument("--every", type=int, default=100)
parser.add_argument("--limit", type=int, default=0)
parser.add_argument("--scorer", default="bleu")
parser.add_argument("--export")
parser.add_argument("--resume")
parser.add_argument("--do_train", action="store_true")
parser.add_argument("--mean", dest="averages", action="store_true")
args = parser.parse_args()
args.smooths = args.every > 5
VERBOSE = os.environ.get("VERBOSE", "1") == "1"
dist.init_process_group("gloo")
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))


def report():
    if dist.get_rank() == 0:
        dist.barrier()


"""
LOOP = """\
for step in range(1000):
    loss = net(torch.ones(2)).sum()
    loss.backward()
    is_best = judge(step)
    if {}:
        report()
"""


def doubts(folder, code, arguments="", others=()):
    files = {"job.py": START + code, "other.py": "", "go.sh": f"torchrun job.py {arguments}"}
    return doubts_in(folder, files | dict(others))


def unchosen(test):
    return f"no default, launch, YAML or JSON file is seen to choose `{test}`"


@pytest.mark.parametrize(
    ("test", "arguments", "needed"),
    [
        ("args.debug", "", "args.debug"),
        ("args.debug", "--debug", None),
        ("args.debug", "--debug false", "args.debug"),
        ("args.debug", '"${FLAGS[@]}"', None),
        ("args.averages", "", "args.averages"),
        ("args.averages", "--mean", None),
        ("args.export", "", None),
        ("args.smooths", "", None),
        ("getattr(args, 'profile', True)", "", None),
        ("not args.debug", "", None),
        ("args.plots", "", None),
        ("args.every and step % args.every == 0", "", None),
        ("args.limit and step % args.limit == 0", "", None),
        ("args.export_path", "", None),
        ("args.use_fsdp", "", None),
        ("args.debug or step % 10 == 0", "", None),
        ("args.debug or args.averages", "", "args.debug"),
        ("args.debug or args.averages", "--mean", None),
        ("args.export is not None", "", None),
        ("args.export is None", "", None),
        ("args.scorer == 'bleu' and step > 5", "", None),
        ("args.scorer == 'rouge'", "", "args.scorer == 'rouge'"),
        ("args.scorer == 'rouge'", "--scorer rouge", None),
        ("args.scorer in ('rouge', 'bleu')", "", None),
        ("args.scorer != 'rouge'", "", None),
        ("getattr(args, 'profile', False)", "", "getattr(args, 'profile', False)"),
        ("'rouge' in args.scorer.lower()", "", "'rouge' in args.scorer.lower()"),
        ("'rouge' in args.scorer.lower()", "--scorer org/ROUGE-L", None),
        ("'bl' in args.scorer", "", None),
        ("'score' in judge(step)", "", None),
        ("VERBOSE", "", None),
        ("args.resume", "", None),
        ("args.do_train", "", None),
        ("is_best", "", None),
        ("judge(args)", "", None),
    ],
)
def test_what_chooses_a_setting(test, arguments, needed, tmp_path):
    assert doubts(tmp_path, LOOP.format(test), arguments) == [needed and unchosen(needed)]


@pytest.mark.parametrize(
    ("test", "file", "text", "is_chosen"),
    [
        ("cfg.log.audit", "conf/a.yaml", "log:\n  audit: True", True),
        ("cfg.log.audit", "conf/a.yaml", "log:\n  audit: false\n  other: true", False),
        ("cfg.log.audit", "conf/a.yaml", "log: [audit: false", True),
        ("cfg.audit", "a.yaml", "audit:\n  every: 5", True),
        ("cfg.audit", "a.json", '{"audit": 0.5}', True),
        ("'llama' in cfg.backbone.lower()", "a.yaml", "backbone: meta/Llama-2", True),
        ("'llama' in cfg.backbone.lower()", "a.yaml", "backbone: org/other", False),
        ("cfg['audit']", "a.json", '{"audit": true}', True),
        ("cfg.get('audit')", "a.json", '{"audit": null}', False),
        ("cfg.task == 'zero-shot'", "a.yml", "task: Zero-Shot", True),
        ("cfg.task == 'zero-shot'", "a.yml", "task: probe", False),
        ("cfg.audit", "other.py", "class Options:\n    audit: bool = field(default=True)", True),
        ("cfg.audit", "other.py", "class Options:\n    audit: bool = False", False),
        ("'audit' in cfg", "a.yml", "audit: weekly", True),
        ("'audit' in cfg", "a.yml", "task: probe", False),
        ("cfg.audit", "other.py", "small = dict(audit=True)", True),
        ("cfg.audit", "other.py", "def main(audit=True): ...", True),
    ],
)
def test_another_file_may_choose_it(test, file, text, is_chosen, tmp_path):
    code = "cfg = load_config()\n" + LOOP.format(test)
    assert doubts(tmp_path, code, others={file: text}) == [None if is_chosen else unchosen(test)]


def test_an_early_return_needs_the_setting_too(tmp_path):
    code = "def look():\n    if not args.debug:\n        return\n    report()\nlook()\n"
    assert doubts(tmp_path, code) == [unchosen("args.debug")]


def test_a_setting_that_training_needs_is_chosen(tmp_path):
    assert doubts(tmp_path, "if args.export:\n    net(torch.ones(2)).sum().backward()\n    report()\n") == [None]


def test_a_later_call_without_the_setting_counts(tmp_path):
    assert doubts(tmp_path, "if args.debug:\n    report()\nreport()\n") == [None]


def test_a_single_file_needs_no_launch(tmp_path):
    assert doubts_in(tmp_path, {"job.py": START + LOOP.format("args.debug")}) == [None]


COACH = """\
import torch.distributed as dist
class Coach:
    def __init__(self, options):
        self.audits = options.audits
    def review(self):
        dist.init_process_group("gloo")
        if self.audits:
            if dist.get_rank() == 0:
                dist.barrier()
"""


def test_a_librarys_users_choose_its_settings(tmp_path):
    assert doubts_in(tmp_path, {"kit/coach.py": COACH, "kit/__init__.py": "from .coach import Coach"}) == [None]


def test_a_field_that_only_the_constructor_sets_is_a_setting(tmp_path):
    program = f"{COACH}if __name__ == '__main__':\n    Coach(load()).review()\n"
    files = {"job.py": program, "other.py": "", "go.sh": "torchrun job.py", "a.yml": "audits: no"}
    assert doubts_in(tmp_path, files) == [unchosen("self.audits")]


@pytest.mark.parametrize(("hooks", "doubt"), [("", UNCALLED), ("def end(coach):\n    coach.review()", None)])
def test_a_programs_method_that_no_code_names_never_runs(hooks, doubt, tmp_path):
    program = COACH.replace("if self.audits", "if True") + "if __name__ == '__main__':\n    Coach(1)\n"
    assert doubts_in(tmp_path, {"job.py": program, "hooks.py": hooks, "go.sh": "torchrun job.py"}) == [doubt]


@pytest.mark.parametrize(
    ("code", "line", "severity"),
    [
        ("GPU403", "torch.save(net.state_dict(), 'net.pt')", "note"),
        ("GPU202", "print(net.bias)", "note"),
        ("GPU202", "print(torch.nn.DataParallel(torch.nn.Linear(2, 2)).bias)", "warning"),
    ],
)
def test_a_fault_of_data_parallel_needs_only_the_option(code, line, severity, tmp_path):
    others = {"other.py": "", "go.sh": "torchrun train.py"}
    assert severities_of(code, f"{START}if args.debug:\n    {line}\n", tmp_path, others) == [severity]


@pytest.mark.parametrize(("launch", "severity"), [("python train.py", "note"), ("torchrun train.py", "warning")])
def test_a_main_that_a_library_runs_needs_ranks_too(launch, severity, tmp_path):
    source = (
        "import fire, os, torch, transformers\ndef train():\n    net = torch.nn.Linear(2, 2)\n"
        "    if int(os.environ.get('LOCAL_RANK', 0)) == 0:\n        print('starting')\n"
        "    transformers.Trainer(model=net).train()\n    torch.save(net.state_dict(), 'net.pt')\n"
        "if __name__ == '__main__':\n    fire.Fire(train)\n"
    )
    assert severities_of("GPU403", source, tmp_path, {"other.py": "", "README.md": f"`{launch}`"}) == [severity]


HANDS_NET_ON = {
    "main.py": "import transformers, train\nif __name__ == '__main__':\n    transformers.Trainer(train.Net()).train()"
}


@pytest.mark.parametrize(
    ("others", "severity"), [(OWN, "note"), (OWN | {"a.yml": "type: Net"}, "warning"), (HANDS_NET_ON, "warning")]
)
def test_a_pinned_tensor_needs_a_way_to_its_model(others, severity, tmp_path):
    source = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return x + x.to('cuda:0')\n"
    assert severities_of("GPU102", source, tmp_path, others) == [severity]


@pytest.mark.parametrize("file", ["go.sh", "README.md"])
def test_plain_python_chooses_for_a_program_that_starts_its_ranks(file, tmp_path):
    start = START.replace("net = ", "# ").replace('dist.init_process_group("gloo")', "")
    job = f"{start}def work(rank):\n    dist.init_process_group('gloo')\n    if args.debug:\n        report()\n"
    job += "if __name__ == '__main__':\n    torch.multiprocessing.spawn(work, nprocs=2)\n"
    launch = "python job.py --debug" if file == "go.sh" else "`python job.py --debug`"
    assert doubts_in(tmp_path, {"job.py": job, "other.py": "", file: launch}) == [None]


def test_a_method_may_be_called_by_a_computed_name(tmp_path):
    program = (
        COACH.replace("if self.audits", "if True") + "if __name__ == '__main__':\n    getattr(Coach(1), stage())()\n"
    )
    assert doubts_in(tmp_path, {"job.py": program, "other.py": "", "go.sh": "torchrun job.py"}) == [None]
