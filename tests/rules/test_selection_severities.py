"""A slip in choosing a GPU or a best model is a note unless harm follows from it, and advice fits the program."""

import pytest

from tests.rules.cases import findings_in
from tests.rules.test_severities import severities_of

START = "import os, torch\nimport torch.distributed as dist\n"
SELECT = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\n"
JOIN = "dist.init_process_group('nccl')\n"
ON_TWO_MACHINES = {"other.py": "", "run.sh": "torchrun --nnodes=2 train.py"}


@pytest.mark.parametrize(
    ("code", "severity"),
    [
        (f"{JOIN}gpu = torch.device('cuda', dist.get_rank())", "note"),
        (f"{JOIN}gpu = torch.device('cuda', dist.get_rank())\ntorch.ones(1).to(gpu)", "warning"),
        (
            f"if os.getenv('LAPTOP'):\n    {JOIN}    torch.cuda.set_device(dist.get_rank())\n"
            "else:\n    dist.init_process_group('nccl', init_method=os.environ['MEETING'])",
            "note",
        ),
    ],
)
def test_the_job_wide_rank_must_pick_a_gpu_on_several_machines(code, severity, tmp_path):
    assert severities_of("GPU303", START + code, tmp_path, ON_TWO_MACHINES) == [severity]


@pytest.mark.parametrize(
    ("code", "severity"),
    [
        (f"torch.zeros(1).cuda()\n{JOIN}{SELECT}", "note"),
        (f"torch.ones(1, device='cuda', requires_grad=True).backward()\n{JOIN}{SELECT}", "note"),
        (f"torch.zeros(1).cuda()\nnet = torch.nn.Linear(2, 2)\nnet.cuda()\n{JOIN}{SELECT}", "warning"),
        (f"{JOIN}dist.barrier()\ndist.all_reduce(torch.ones(1, device=f'cuda:{{dist.get_rank() % 8}}'))", "note"),
    ],
)
def test_a_spare_context_on_the_first_gpu_is_a_note(code, severity, tmp_path):
    assert severities_of("GPU304", START + code, tmp_path) == [severity]


@pytest.mark.parametrize(("device", "severity"), [("'cuda'", "note"), ("'cuda:0'", "error")])
def test_a_late_mask_is_redundant_if_the_rank_has_picked_its_gpu(device, severity, tmp_path):
    code = f"{JOIN}{SELECT}os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['LOCAL_RANK']\ntorch.ones(1).to({device})"
    assert severities_of("GPU302", START + code, tmp_path) == [severity]


SCORED = """\
@torch.no_grad()
def validate(net, data):
    scores = {{}}
    for batch in torch.utils.data.DataLoader(data, sampler=torch.utils.data.DistributedSampler(data)):
        scores[{key}] = net(batch).mean()
    return scores.get('error')
if validate(net, data) < args.best:
    args.on_better()
"""


@pytest.mark.parametrize(("key", "severity"), [("'error'", "warning"), ("args.name", "note")])
def test_a_score_that_may_be_missing_picks_nothing(key, severity, tmp_path):
    assert severities_of("GPU411", START + SELECT + JOIN + SCORED.format(key=key), tmp_path) == [severity]


@pytest.mark.parametrize(("test", "is_hedged"), [("", False), ("if dist.get_world_size() > 1: ", True)])
def test_the_advice_on_clipping_allows_for_a_model_that_is_not_wrapped(test, is_hedged, tmp_path):
    (tmp_path / "train.py").write_text(
        f"{START}{SELECT}{JOIN}from torch.distributed.fsdp import FullyShardedDataParallel\n"
        f"net = torch.nn.Linear(2, 2)\n{test}net = FullyShardedDataParallel(net)\n"
        "torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)\n"
    )
    (finding,) = (each for each in findings_in(tmp_path) if each.code == "GPU602")
    assert ("isinstance" in finding.help) is is_hedged


@pytest.mark.parametrize(
    ("sequel", "decision"),
    [
        ("    print('best here', best)", None),
        ("print('best here', best)", None),
        ("    torch.save(net.state_dict(), 'best.pt')", "picks the best model"),
        ("if dist.get_rank() == 0:\n    print(best)", "decides which score counts as the best"),
        ("tuner.tell(best)", "decides which score counts as the best"),
    ],
)
def test_a_comparison_with_the_best_is_reported_for_what_it_decides(sequel, decision, tmp_path):
    validate = SCORED.format(key="'error'").partition("if validate")[0]
    compare = "best = 1.0\nerror = validate(net, data)\nif error < best:\n    best = error\n"
    (tmp_path / "train.py").write_text(f"{START}{SELECT}{JOIN}{validate}{compare}{sequel}\n")
    messages = [each.message for each in findings_in(tmp_path) if each.code == "GPU411"]
    assert [decision in each for each in messages] == ([True] if decision else [])
