import pytest

from gpulint.source.guides import documented_launches
from gpulint.source.launches import RankCount
from gpulint.source.magics import translate
from gpulint.source.scripts import notebook_launches, script_launches


def masks(script):
    launches = script_launches(script.replace("MASK", "CUDA_VISIBLE_DEVICES"))
    return [launch.mask and launch.mask.value for launch in launches if launch.program.endswith("train.py")]


@pytest.mark.parametrize(
    "script",
    [
        "MASK=7,8 python train.py --config other.py",
        'MASK="7,8" OMP_NUM_THREADS=1 \\\n  python3.10 -u \\\n  train.py > log.txt 2>&1 &',
        "export MASK='7,8'  # it's ours\npython train.py",
        "MASK=7,8\nexport MASK\n./train.py",
        'GPUS=7,8\nMASK="${GPUS}" $PYTHON train.py',
        "nohup env MASK=7,8 /opt/bin/python -m train",
        "MASK=7,8 python -m torch.distributed.launch --nproc_per_node=2 train.py",
        "MASK=7,8 torchrun --nproc-per-node $(nproc) train.py | tee log",
        "export MASK=7,8\nfor lr in 1 2; do\n  python train.py --lr $lr\ndone",
        "export MASK=0\ncp train.py backup/\nMASK=7,8 accelerate launch train.py",
        "if true; then\n  export MASK=7,8\n  python train.py\nfi",
        "# python train.py\ncat <<EOF\npython train.py\nEOF\nMASK=7,8 python train.py",
        "source activate ml\nexport MASK=7,8\ncd src && python train.py",
    ],
)
def test_finds_the_mask(script):
    assert masks(script) == ["7,8"]


@pytest.mark.parametrize(
    "script",
    [
        "python train.py",
        "MASK=7,8\npython train.py",
        "MASK=7,8 python other.py\npython train.py",
        "MASK=$1 python train.py",
        "MASK=${GPUS:-7,8} python train.py",
        "export MASK=7,8\nMASK=$(pick) python train.py",
        "export MASK=7,8\nunset MASK\npython train.py",
        "export MASK=7,8\nsource gpus.sh\npython train.py",
        "export MASK=7,8\nif [ $A ]; then export MASK=0; fi\npython train.py",
        "if [ $A ]; then export MASK=7,8; else python train.py; fi",
        "case $1 in\n a) export MASK=7,8;;\n b) export MASK=0;;\nesac\npython train.py",
        "[ -z $A ] && export MASK=7,8\npython train.py",
        "(export MASK=7,8)\npython train.py",
        "export MASK=7,8\nrun() {\n python train.py\n}\nMASK=0 run",
        "g=7,8\nfor g in 0 1; do MASK=$g python train.py; done",
        "g=7,8\nwhile true; do MASK=$g python train.py; g=0; done",
        "g=7,8\nwhile getopts g: o; do g=$OPTARG; done\nMASK=$g python train.py",
        "MASK=7,8 srun python train.py",
        "MASK=7,8 deepspeed --include localhost:0 train.py",
        "MASK=7,8 accelerate launch --gpu_ids 0,1,2 train.py",
        "export MASK=7,8\nenv -i python train.py",
        'JOB="MASK=7,8 python train.py"\neval $JOB',
    ],
)
def test_a_launch_in_doubt_has_no_mask(script):
    assert masks(script) == [None]


def test_the_mask_points_at_its_assignment():
    script = "cd src\nA=1 CUDA_VISIBLE_DEVICES=7,8 python train.py"
    (launch,) = script_launches(script)
    assert (launch.folder, script[launch.mask.start : launch.mask.end]) == ("src", "CUDA_VISIBLE_DEVICES=7,8")


@pytest.mark.parametrize("junk", ['"', "'", "$(", "${", "`", "<<A\n", ")", "fi ", '"$(a)', "\\"])
def test_survives_broken_scripts(junk):
    assert script_launches(junk * 2000) == []


@pytest.mark.parametrize(
    ("cell", "own", "launched"),
    [
        ("%env CUDA_VISIBLE_DEVICES=7,8\n!python train.py", "7,8", ["7,8"]),
        ("!python train.py\n%set_env CUDA_VISIBLE_DEVICES 7", "7", [None]),
        ("!export CUDA_VISIBLE_DEVICES=7,8\n!python train.py", None, [None]),
        ("!CUDA_VISIBLE_DEVICES={gpus} python train.py", None, [None]),
        ("%%bash\nexport CUDA_VISIBLE_DEVICES=7,8\npython train.py", None, ["7,8"]),
        ("%env CUDA_VISIBLE_DEVICES=$gpus", None, []),
        ("%env CUDA_VISIBLE_DEVICES=0\n%env CUDA_VISIBLE_DEVICES=0,1", None, []),
    ],
)
def test_notebooks_set_masks_too(cell, own, launched):
    mask, launches = notebook_launches(translate(cell).commands)
    assert (mask and mask.value, [launch.mask and launch.mask.value for launch in launches]) == (own, launched)


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        ("python train.py", RankCount.UNKNOWN),
        ("python train.py --launcher torchrun", RankCount.UNKNOWN),
        ("torchrun --nproc-per-node 2 train.py", RankCount.SEVERAL),
        ("torchrun --nproc_per_node=16 train.py", RankCount.SEVERAL),
        ("/opt/bin/torchrun --nproc_per_node=$GPUS train.py", RankCount.SEVERAL),
        ("torchrun --nnodes 4 --nproc_per_node 1 train.py", RankCount.SEVERAL),
        ("python -m torch.distributed.launch --nproc_per_node=2 train.py", RankCount.SEVERAL),
        ("accelerate launch train.py --num_processes 1", RankCount.SEVERAL),
        ("deepspeed train.py", RankCount.SEVERAL),
        ("srun python train.py", RankCount.SEVERAL),
        ("mpirun -np 4 python train.py", RankCount.SEVERAL),
        ("${RUNNER:-torchrun} --nproc_per_node=8 train.py", RankCount.SEVERAL),
        ("python -m accelerate.commands.launch train.py", RankCount.SEVERAL),
        ('RUN="accelerate launch --multi_gpu"\nJOB="train.py --fast"\n$RUN ${JOB}', RankCount.SEVERAL),
        ('RUN="torchrun \\\n --nproc_per_node 2"\nbash -c "$RUN train.py"', RankCount.SEVERAL),
        ('N="--nproc_per_node 1"\ntorchrun $N train.py', RankCount.ONE),
        ("srun -n 1 torchrun --nproc_per_node 8 train.py", RankCount.SEVERAL),
        ("srun --ntasks=1 python train.py", RankCount.ONE),
        ("srun -p $QUEUE -n 1 python train.py", RankCount.ONE),
        ("for i in 0 1; do RANK=$i WORLD_SIZE=2 python train.py & done", RankCount.SEVERAL),
        ("RANK=0 WORLD_SIZE=1 python train.py", RankCount.UNKNOWN),
        ("RANK=$1 python train.py", RankCount.UNKNOWN),
        ("horovodrun -np 4 python train.py", RankCount.SEVERAL),
        ("conda run -n deepspeed python train.py", RankCount.UNKNOWN),
        ("srun bash start.sh train.py", RankCount.UNKNOWN),
        ("torchrun --nproc_per_node=1 train.py", RankCount.ONE),
        ("N=1\ntorchrun --nproc-per-node $N train.py", RankCount.ONE),
        ("accelerate launch --num_processes 1 train.py", RankCount.ONE),
        ("deepspeed --num_gpus=1 train.py", RankCount.ONE),
        ("mpirun -np 1 python train.py", RankCount.ONE),
        ("deepspeed --include localhost:3 train.py", RankCount.ONE),
        ("deepspeed --include=localhost:0,1 train.py", RankCount.SEVERAL),
        ("deepspeed --include a:0@b:0 train.py", RankCount.SEVERAL),
        ("deepspeed --include localhost:$GPUS train.py", RankCount.SEVERAL),
        ("CUDA_VISIBLE_DEVICES=1 deepspeed train.py", RankCount.ONE),
        ("CUDA_VISIBLE_DEVICES=1 deepspeed $OPTIONS train.py", RankCount.SEVERAL),
        ("CUDA_VISIBLE_DEVICES=1 accelerate launch train.py", RankCount.ONE),
        ("CUDA_VISIBLE_DEVICES=1 accelerate launch --num_processes 2 train.py", RankCount.SEVERAL),
        ("CUDA_VISIBLE_DEVICES=0,1 accelerate launch train.py", RankCount.SEVERAL),
        ("CUDA_VISIBLE_DEVICES=1 srun python train.py", RankCount.SEVERAL),
        ('JOB="torchrun \\\n train.py > log"\necho $JOB\neval ${JOB}', RankCount.SEVERAL),
        ('JOB="torchrun train.py"\nif [ $A ]; then JOB+=" --fast"; fi\neval "$JOB"', RankCount.SEVERAL),
        ('JOB="CUDA_VISIBLE_DEVICES=1 deepspeed train.py"\neval $JOB', RankCount.ONE),
        ('JOB="torchrun --nproc_per_node=1"\nif [ $A ]; then JOB+=" --nnodes=4"; fi\n$JOB train.py', RankCount.SEVERAL),
        ("AGAIN='eval $AGAIN'\neval $AGAIN\ntorchrun train.py", RankCount.SEVERAL),
    ],
)
def test_how_many_ranks_are_started(command, ranks):
    assert [launch.ranks for launch in script_launches(command)] == [ranks]


@pytest.mark.parametrize(
    ("command", "sharded"),
    [
        ("accelerate launch --use_fsdp train.py", True),
        ("accelerate launch --use-deepspeed train.py", True),
        ("accelerate launch --config_file configs/zero3.yaml train.py", True),
        ("accelerate launch --config_file=ds_config.yaml train.py", True),
        ("ACCELERATE_USE_FSDP=true torchrun --nproc_per_node 2 train.py", True),
        ("accelerate launch train.py", False),
        ("accelerate launch --config_file two_cards_ddp.yaml train.py", False),
        ("accelerate launch train.py --config_file zero_shot.yaml", False),
    ],
)
def test_whether_accelerate_is_told_to_shard(command, sharded):
    assert [launch.sharded for launch in script_launches(command)] == [sharded]


def test_a_notebooks_launch_has_ranks_and_sharding():
    _, (launch,) = notebook_launches(translate("!accelerate launch --use_fsdp train.py").commands)
    assert (launch.ranks, launch.sharded) == (RankCount.SEVERAL, True)


@pytest.mark.parametrize(
    ("script", "is_several"),
    [
        ("#SBATCH -N 2\nsrun python a.py", True),
        ("#SBATCH --nodes=1-4\nsrun python a.py", True),
        ("srun -N2 python a.py", True),
        ("deepspeed --hostfile hosts a.py", True),
        ("#SBATCH --job-name=train-NLP --partition=A100-NVLink\nsrun python a.py", False),
        ("##SBATCH --nodes=2\nsrun python a.py", False),
        ("torchrun --nnodes 1:1 a.py", False),
        ("deepspeed --hostfile=None a.py", False),
    ],
)
def test_only_a_count_of_machines_means_several(script, is_several):
    assert [each.on_several_machines for each in script_launches(script)] == [is_several]


@pytest.mark.parametrize(
    "guide",
    [
        "```bash\nRUN\n```",
        "```python\nRUN\n```",
        "```.bash\npip install .\n```\n- Then:\n  ```commandline\n  $ RUN\n  ```",
        "Start it with `RUN`, and wait.",
        "Start it with ``RUN``.",
        "1. ````sh\n!RUN\n````",
        "> ```\n> RUN\n> ```",
        "```\naccelerate launch --num_processes <#gpus> \\ \ntrain.py\n```",
        "Start it:\n\n    RUN",
        "Start it:\n~~~bash\nRUN\n~~~",
        "Start it: <pre>RUN \\\n--epochs 3</pre>",
        ".. code-block:: bash\n\n   cd .\n   RUN\n",
    ],
)
def test_a_guide_shows_commands_in_any_kind_of_code(guide):
    found = documented_launches(guide.replace("RUN", "accelerate launch train.py"))
    assert [(each.program, each.ranks) for each in found] == [("train.py", RankCount.SEVERAL)]


def test_a_placeholder_in_a_guide_is_no_redirection():
    found = documented_launches("```\ntorchrun --master_port=<your port> train.py --data <path/to/data> > log\n```")
    assert [(each.program, each.ranks) for each in found] == [("train.py", RankCount.SEVERAL)]


@pytest.mark.parametrize(
    "guide",
    [
        "We use deepspeed in train.py, see `train.py` and `deepspeed`.",
        "Note:\n\n    Nobody has tried torchrun with train.py yet",
        "```\n└── train.py\ntrain.py  the trainer\nvim train.py\npython train.py --help\n```",
    ],
)
def test_naming_a_program_in_a_guide_launches_nothing(guide):
    assert documented_launches(guide) == []


def test_a_script_cannot_grow_without_end():
    assert script_launches("A=ab\n" + "A=$A$A\n" * 60 + "python $A") == []
    assert len(script_launches("black" + " a.py" * 4000)) < 10


def test_a_command_outlasts_the_eval_of_another():
    launches = script_launches('ONE="python train.py"\nALL="torchrun train.py"\neval $ONE\neval $ALL')
    assert [each.ranks for each in launches] == [RankCount.UNKNOWN, RankCount.SEVERAL]


@pytest.mark.parametrize(("options", "is_alone"), [("-u", True), ("-u $LAUNCHER", False)])
def test_an_unknown_word_before_the_program_may_start_ranks(options, is_alone):
    assert [each.is_alone for each in script_launches(f"python {options} train.py")] == [is_alone]


def test_an_eval_starts_only_a_few_programs():
    assert len(script_launches(f'ALL="{"python train.py;" * 500}"\neval $ALL')) < 20
