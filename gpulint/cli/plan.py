"""`gpulint plan`."""

import argparse
import os
import sys

from gpulint.cli import console, options, verify
from gpulint.errors import UserError
from gpulint.plan import report
from gpulint.plan.request import PRECISIONS, Request
from gpulint.plan.running import make_plan
from gpulint.report.style import Style
from gpulint.report.text import dump_json
from gpulint.verify.runtime.settings import MOST_GPUS

_VERSION = 1
_OTHER_NAMES = {"bf16-mixed": "bf16", "16-mixed": "fp16", "fp16-mixed": "fp16", "32": "fp32", "32-true": "fp32"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE:NAME --input SHAPE --gpu-memory SIZE [OPTIONS]\n       "
    parser.usage += "%(prog)s --gpu-memory SIZE [OPTIONS] -- COMMAND ..."
    parser.epilog = "This imports the file, or runs the command up to its first step. It needs no GPU."
    add = parser.add_argument
    add("target", nargs="?", metavar="FILE:NAME", help="a model's class, or a function that builds one")
    add("--gpus", type=options.whole_number, default=verify.DEFAULT_GPUS, metavar="N", help="how many (default: 2)")
    add("--gpu-memory", type=verify.memory_size, metavar="SIZE", help="of each GPU, such as 12GB")
    add("--optimizer", metavar="NAME", help="one of torch.optim, or SGD-momentum (default: AdamW)")
    add("--precision", type=lambda name: _OTHER_NAMES.get(name, name), choices=PRECISIONS, help="(default: fp32)")
    add("--checkpointing", "--activation-checkpointing", action="store_true", help="recompute each block's activations")
    add("--timeout", type=verify.seconds, default=verify.DEFAULT_TIMEOUT, metavar="SECONDS", help="(default: 600)")
    add("--output-format", choices=("full", "json"), default="full", help="(default: full)")
    verify.add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.target) == bool(args.command):
        raise UserError(
            "give either a model, as in `gpulint plan models.py:Net --input 16x3x224x224 --gpu-memory 12GB`, "
            "or a command, as in `gpulint plan --gpu-memory 12GB -- python train.py`"
        )
    if args.gpu_memory is None:
        raise UserError("pass `--gpu-memory` with the size of one GPU, such as 12GB")
    if args.gpus > MOST_GPUS:
        raise UserError(f"--gpus can be at most {MOST_GPUS}")
    verify.refuse_model_conflicts(args, bool(args.command))
    path, name = _model(args.target) if args.target else ("", "")
    model = {"path": path, "name": name, "init": args.init, "inputs": args.input or [], "input_from": args.input_from}
    request = Request(args.gpus, args.gpu_memory, args.optimizer, args.precision, args.checkpointing, **model)
    plan = make_plan(request, args.command, args.timeout)
    is_json = args.output_format == "json"
    console.out(dump_json({"version": _VERSION, **plan}) if is_json else report.render(plan, Style.of(sys.stdout)))
    return int(plan["recommended"] is None)


def _model(target: str) -> tuple[str, str]:
    path, _, name = target.rpartition(":")
    if not path or not name.isidentifier():
        raise UserError(
            f"`{target}` names no model. Write FILE:NAME, such as `models.py:Net`, or put `--` before a command"
        )
    if not os.path.isfile(path) or not path.endswith(".py"):
        raise UserError(f"{path} is not a Python file" if os.path.exists(path) else f"{path} does not exist")
    return os.path.realpath(path), name
