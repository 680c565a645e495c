"""A mask that is set after CUDA has started is a note where the program gets the same GPU without it."""

import pytest

from tests.rules.test_severities import severities_of

START = "import os, torch\nimport torch.distributed as dist\n"


@pytest.mark.parametrize(("gpu", "is_note"), [("0", True), ("2", False)])
def test_the_first_gpu_with_a_cpu_fallback(gpu, is_note, tmp_path):
    code = f"""\
def show_only(gpus):
    if gpus != 'cpu':
        os.environ['CUDA_VISIBLE_DEVICES'] = gpus
show_only('{gpu}' if torch.cuda.is_available() else 'cpu')
torch.zeros(3).cuda()
"""
    (severity,) = severities_of("GPU302", START + code, tmp_path, {})
    assert (severity == "note") is is_note


@pytest.mark.parametrize(("selected", "is_note"), [("slot", True), ("0", False)])
def test_a_mask_that_repeats_the_selection(selected, is_note, tmp_path):
    code = f"""\
slot = int(os.environ['WORKER'])
torch.cuda.set_device({selected})
os.environ['CUDA_VISIBLE_DEVICES'] = str(slot)
"""
    (severity,) = severities_of("GPU302", START + code, tmp_path, {})
    assert (severity == "note") is is_note


@pytest.mark.parametrize(("mask", "count"), [("os.environ['LOCAL_RANK']", 0), ("'2,3'", 1)])
def test_a_late_mask_for_each_process_is_one_finding(mask, count, tmp_path):
    code = f"""\
print(torch.cuda.is_available())
os.environ['CUDA_VISIBLE_DEVICES'] = {mask}
dist.init_process_group('nccl')
dist.all_reduce(torch.ones(1).cuda())
"""
    assert len(severities_of("GPU304", START + code, tmp_path, {})) == count
    assert severities_of("GPU302", START + code, tmp_path, {}) == ["error"]


@pytest.mark.parametrize(
    ("script", "is_note"),
    [
        ("for i in 0 1; do CUDA_VISIBLE_DEVICES=$i python train.py; done", True),
        ('export CUDA_VISIBLE_DEVICES="$1"\npython train.py', True),
        ("CUDA_VISIBLE_DEVICES=2,3 python train.py", True),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3 python train.py", False),
        ("CUDA_VISIBLE_DEVICES=1 python train.py\npython train.py", False),
    ],
)
def test_a_mask_that_the_launcher_has_set(script, is_note, tmp_path):
    code = "torch.cuda.is_available()\nos.environ['CUDA_VISIBLE_DEVICES'] = '2,3'\n"
    (severity,) = severities_of("GPU302", START + code, tmp_path, {"run.sh": script})
    assert (severity == "note") is is_note
