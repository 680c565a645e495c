"""Launch lines and configuration files as evidence."""

import pytest

from gpulint.engine.evidence.configs import Configs
from gpulint.engine.evidence.launches import launches_by_module, with_deepspeed_files
from gpulint.engine.reading.summaries import Summary
from gpulint.engine.world import World
from gpulint.semantic.project import Sharding
from gpulint.source import configs
from gpulint.source.guides import documented_launches
from gpulint.source.scripts import script_launches

FILES = {
    "conf/one.yaml": "distributed_type: NO\nnum_processes: 1",
    "conf/a.yaml": "distributed_type: FSDP\nnum_processes: 8\nnum_machines: 2",
    "conf/b.yaml": "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 2}",
    "conf/c.yaml": "distributed_type: DEEPSPEED\ndeepspeed_config: {deepspeed_config_file: conf/d.json}",
    "conf/d.json": '{"zero_optimization": {"stage": 3}}',
    "conf/auto.json": '{"zero_optimization": {"stage": "auto"}}',
}
SETUPS = with_deepspeed_files({path: configs.setup_in(path, text) for path, text in FILES.items()})
SAVES_ALONE = """from accelerate import Accelerator

accelerator = Accelerator()
if accelerator.is_main_process:
    accelerator.save_state("out")
"""
FSDP = "distributed_type: FSDP\n"
HANG = ["train.py:5:5 GPU401"]


def launched(script, readme=""):
    summaries = {
        "scripts/run.sh": Summary("", launches=script_launches(script)),
        "README.md": Summary("", launches=documented_launches(readme)),
    }
    return launches_by_module(summaries, {"train.py": "train.py"}, SETUPS).get("train.py")


def test_a_launch_may_follow_a_cd_into_the_clone():
    assert launched("cd project\ntorchrun --nproc_per_node 2 train.py").on_several_ranks
    assert launched("cd project\nCUDA_VISIBLE_DEVICES=3 python train.py") is None


@pytest.mark.parametrize(
    ("command", "sharding"),
    [
        ("accelerate launch --config_file conf/a.yaml train.py", Sharding(fsdp=True)),
        ("accelerate launch --config-file=$ROOT/conf/b.yaml train.py", Sharding(False, True, (2,))),
        ("cd conf && accelerate launch --config_file c.yaml ../train.py", Sharding(False, True, (3,))),
        ("accelerate launch --use_deepspeed --zero_stage 1 train.py", Sharding(False, True, (1,))),
        ("deepspeed train.py --deepspeed ./conf/d.json", Sharding(False, True, (3,))),
        ("deepspeed train.py --deepspeed --deepspeed_config conf/auto.json", Sharding(False, True)),
        ("torchrun train.py --fsdp 'full_shard auto_wrap'", Sharding(fsdp=True)),
        ("torchrun train.py --fsdp '' --deepspeed $MAYBE", Sharding()),
        ("accelerate launch train.py --config_file conf/a.yaml", Sharding()),
        ("accelerate launch --config_file missing.yaml train.py", Sharding()),
        ("accelerate launch --config_file conf/a.yaml --multi_gpu train.py", Sharding()),
        ("accelerate launch --multi_gpu --config_file conf/c.yaml train.py", Sharding()),
        ("accelerate launch --config_file conf/c.yaml train.py --multi_gpu", Sharding(False, True, (3,))),
        ("accelerate launch --config_file conf/c.yaml --use_fsdp train.py", Sharding(fsdp=True)),
        ("accelerate launch --config_file conf/c.yaml --use_deepspeed train.py", Sharding(False, True, (3,))),
    ],
)
def test_how_a_launch_shards(command, sharding):
    assert launched(command).sharding == sharding


@pytest.mark.parametrize(
    ("kind", "flags", "sharded"),
    [
        ("DEEPSPEED", "--config_file $FILE", True),
        ("DEEPSPEED", "--config_file $FILE --multi_gpu", False),
        ("DEEPSPEED", "", False),
        ("MULTI_GPU", "--config_file $FILE", False),
        ("MULTI_GPU", "--config_file zero3.yaml", True),
        ("MULTI_GPU", "--config_file zero3.yaml --multi_gpu", False),
    ],
)
def test_a_file_that_is_not_in_the_project_may_shard(kind, flags, sharded):
    script = f"cat << EOF > $FILE\ndistributed_type: {kind}\nEOF\naccelerate launch {flags} train.py"
    assert launched(script).sharded == sharded


@pytest.mark.parametrize(
    ("state", "line", "flags", "hangs"),
    [
        ("SHARDED", "trainer.save_model()", "", False),
        ("FULL", "trainer.save_model()", "", True),
        ("SHARDED", "trainer.save_model()", "--fsdp full_shard", True),
        ("SHARDED", "trainer.accelerator.save_state()", "", True),
        ("SHARDED", "plugin.set_state_dict_type('FULL_STATE_DICT'); trainer.save_model()", "", True),
    ],
)
def test_a_trainer_gathers_only_a_full_state(state, line, flags, hangs, real_project):
    files = {
        "train.py": f"import transformers\ntrainer = transformers.Trainer()\n"
        f"if trainer.is_world_process_zero():\n    {line}\n",
        "a.yml": f"{FSDP}fsdp_config: {{fsdp_state_dict_type: {state}_STATE_DICT}}",
        "run.sh": f"accelerate launch --config_file a.yml train.py {flags}",
    }
    assert [each.split()[-1] for each in real_project.write(files).found()] == ["GPU401"] * hangs


@pytest.mark.parametrize(("flags", "several"), [("", False), ("--num_processes 4", True)])
def test_the_command_line_overrides_the_number_of_processes(flags, several):
    found = launched(f"accelerate launch --config_file conf/one.yaml {flags} train.py")
    assert (found.on_several_ranks, found.on_one_rank) == (several, not several)


def test_a_readme_shows_only_that_several_ranks_are_offered():
    readme = "```bash\n$ CUDA_VISIBLE_DEVICES=2,3 torchrun \\\n  train.py\n```\n"
    found = launched("CUDA_VISIBLE_DEVICES=0 python train.py", readme)
    assert (found.on_several_ranks, [mask.value for mask in found.masks]) == (True, ["0"])
    assert launched("", "Not torchrun train.py") is None


@pytest.mark.parametrize(("written", "stage"), [("conf/d.json", 3), ("{}/conf/d.json", 3), ("{}.json", None)])
def test_the_stage_of_a_path_in_code(written, stage):
    assert World(b"", {}, None, setups=SETUPS).zero_stage(written, "src/train.py") == stage


def test_the_classes_that_a_file_names():
    text = "a: {_target_: nets.A}\nb: [{target: 'nets:B'}, {type: C, name: D}]\nc: !!python/tuple [1]\ntype: [E]"
    assert configs.classes_in("a.yaml", text) == {"A", "B", "C"}


def test_aliases_that_multiply_are_walked_once():
    levels = [f"a{each + 1}: &a{each + 1} [{f'*a{each}, ' * 9}]" for each in range(30)]
    assert configs.classes_in("a.yaml", "\n".join(["a0: &a0 {type: A}", *levels])) == {"A"}


def test_an_edit_of_a_configuration_is_noticed(real_project):
    real_project.write(
        {"train.py": SAVES_ALONE, "other.py": "", "run.sh": "accelerate launch --config_file a.yml train.py"}
    )
    assert real_project.found() == []
    assert real_project.write({"a.yml": FSDP}).found() == HANG
    assert real_project.write({"unrelated.yml": "a: 1"}).found() == HANG
    assert real_project.inspected == 0
    assert real_project.write({"a.yml": "distributed_type: MULTI_GPU"}).found() == []


def test_a_configuration_that_another_program_claims_says_nothing(real_project):
    assert real_project.write({"train.py": SAVES_ALONE, "other.py": "", "a.yml": FSDP}).found() == HANG
    assert real_project.write({"run.sh": "accelerate launch --config_file a.yml other.py"}).found() == []


@pytest.mark.parametrize(
    ("folder", "hanging"),
    [("configs", "ab"), ("examples/configs", "ab"), ("examples/a", "a"), ("examples/b/configs", "b")],
)
def test_a_configuration_that_no_launch_names_is_for_the_code_around_it(folder, hanging, real_project):
    programs = {f"examples/{each}/train.py": SAVES_ALONE for each in "ab"}
    others = {"configs/sizes.py": "WIDTH = 4", "examples/a/plain.yml": "distributed_type: MULTI_GPU"}
    real_project.write({**programs, **others, f"{folder}/a.yml": FSDP})
    assert real_project.found() == [f"examples/{each}/train.py:5:5 GPU401" for each in hanging]


def test_a_class_that_a_file_names_is_in_use(real_project):
    nets = """import torch


class Used(torch.nn.Module):
    pass


class Named(torch.nn.Module):
    def forward(self, x):
        return x.relu() + torch.zeros(3)
"""

    def severities():
        return [each.severity.name for each in real_project.check().findings]

    real_project.write({"nets.py": nets, "main.py": "from nets import Used\nUsed()", "a.yaml": "title: Named"})
    assert severities() == ["NOTE"]
    real_project.write({"a.yaml": "model:\n  _target_: nets.Named"})
    assert severities() not in ([], ["NOTE"])


def test_the_words_that_a_file_gives_its_keys():
    text = "a: {mode: Probe, on: true}\nb: [{mode: [x-1, 2]}]\nnote: two words\n1: y"
    assert configs.words_in("a.yaml", text) == {
        "mode": {"probe", "x-1", "2"},
        "1": {"y"},
        **{key: {"true"} for key in ("a", "b", "on", "note")},
    }


def test_an_edit_that_turns_a_flag_on_is_noticed(real_project):
    train = (
        "import torch.distributed as dist\ndist.init_process_group('gloo')\ncfg = load()\n"
        "if cfg.audit:\n    if dist.get_rank() == 0:\n        dist.barrier()\n"
    )
    real_project.write({"train.py": train, "other.py": "", "run.sh": "torchrun train.py", "a.yml": "audit: no"})
    assert [each.severity.name for each in real_project.check().findings] == ["NOTE"]
    real_project.write({"a.yml": "audit: yes"})
    assert [each.severity.name for each in real_project.check().findings] == ["WARNING"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_counts(encoding, real_project):
    real_project.write({"train.py": SAVES_ALONE, "a.yml": FSDP.replace("\n", "\r\n").encode(encoding)})
    assert real_project.found() == HANG


def test_a_broken_file_costs_only_its_evidence(real_project):
    broken = {
        "unclosed.yml": FSDP + "a: [",
        "tabs.yml": FSDP + "\ta: 1",
        "deep.yml": FSDP + "a: " + "[" * 100_000,
        "huge.yml": FSDP + "# padding\n" * 30_000,
        "binary.yml": FSDP.encode() + bytes(range(256)),
        "cycle.yml": "distributed_type: &a [*a]",
        "list.yml": "- " + FSDP,
        "key.yml": "? [a]\n: 1\n" + FSDP,
        "escape.yml": FSDP + 'a: "\\UFFFFFFFF"',
        "kinds.yml": "distributed_type: x\nnum_processes: [2]\nnum_machines: " + "9" * 5000,
        "comma.json": '{"zero_optimization": {"stage": 3,}}',
        "deep.json": '{"zero_optimization": ' + "[" * 200_000,
        "null.json": '{"zero_optimization": null}',
    }
    real_project.write({"train.py": SAVES_ALONE, **broken})
    (real_project.root / "dangling.yml").symlink_to("missing")
    result = real_project.check()
    assert (result.findings, result.warnings) == ([], [])


def test_a_file_is_parsed_only_if_it_spells_what_is_asked(monkeypatch):
    monkeypatch.setattr(configs, "_load", lambda *_: pytest.fail("parsed"))
    monkeypatch.setattr(Configs, "_texts", {"a.yaml": "type: Other", "b.json": "[1]"})
    files = Configs({}, None)
    assert (files.setups(), files.answer("Net")) == ({}, "")
