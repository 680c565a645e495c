"""`gpulint verify`, and the flags of all that run code. Every `fix` imports this file, so the rest comes late."""

import argparse
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpulint.cli import console, options, printing
from gpulint.errors import UserError
from gpulint.report.style import Style
from gpulint.report.text import dump_json, printable
from gpulint.sizes import parse_size

if TYPE_CHECKING:
    from gpulint.linting import Linter
    from gpulint.verify.launching.supervisor import Launch
    from gpulint.verify.subjects import Subject

_STATUSES = {"passed": 0, "failed": 1, "not-run": 2}
DEFAULT_GPUS, DEFAULT_TIMEOUT = 2, 600.0
_RUN_FLAGS = ("backend", "gpus", "nodes", "steps", "timeout", "gpu_memory")
_MODEL_FLAGS = ("init", "input", "input_from")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND ...\n       %(prog)s [OPTIONS] TARGET ... [-- COMMAND ...]"
    parser.epilog = "Unlike `gpulint check`, this runs your code."
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="models to run: FILE:NAME, a file or a folder")
    parser.add_argument("--output-format", choices=options.FORMATS, default="full", help="default: full")
    parser.add_argument("--compare", action="store_true", help="compare the first gradients with those on one GPU")
    _add_run_options(parser)
    options.add_settings(parser, with_baseline=False)


def add_fix_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--verify", action="store_true", help="run the models, or the command after --, with and without each fix"
    )
    _add_run_options(parser)


def add_launch_options(parser: argparse.ArgumentParser, about_steps: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("running")
    run = group.add_argument
    run("--backend", choices=("auto", "multi-gpu", "one-gpu", "cpu"), help="default: auto, the best that is here")
    run("--gpus", type=options.whole_number, metavar="N", help=f"how many GPUs the code sees (default: {DEFAULT_GPUS})")
    run("--steps", type=options.whole_number, metavar="N", help=about_steps)
    run("--timeout", type=seconds, metavar="SECONDS", help=f"limit for each run (default: {DEFAULT_TIMEOUT:g})")
    return group


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    group = add_launch_options(parser, "stop the command after N optimizer steps")
    group.add_argument(
        "--nodes", type=options.whole_number, metavar="N", help="deal the command's ranks to N logical machines"
    )
    group.add_argument("--gpu-memory", type=memory_size, metavar="SIZE", help="make each GPU run out at, say, 12GB")
    add_model_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    model = parser.add_argument_group("building models").add_argument
    model("--init", metavar="ARGUMENTS", help='constructor arguments in Python: "64, depth=2"')
    model("--input", action="append", help="one for each argument: 4x3x32x32, 4x16:long, or [NAME=]EXPRESSION")
    model("--input-from", metavar="[FILE:]FUNCTION", help="a function that returns a tensor, a tuple or a dict")


def memory_size(text: str) -> int:
    if (size := parse_size(text)) is None:
        raise argparse.ArgumentTypeError(f"`{text}` is not a size with a unit, such as 12GB or 500MB")
    return size


def seconds(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number > 0:
        raise argparse.ArgumentTypeError(f"`{text}` is not a number of seconds above 0")
    return number


def run(args: argparse.Namespace) -> int:
    from gpulint.verify import subjects
    from gpulint.verify.reports import findings, json_format
    from gpulint.verify.reports.text import TextReport

    if not args.command and not args.targets:
        raise UserError(
            "give either a command, as in `gpulint verify -- python train.py`, "
            "or models, as in `gpulint verify models.py:Net`"
        )
    linter = options.linter_for(args, use_baseline=False)
    subject = subject_for(args, args.targets, linter, captures=bool(args.targets and args.command))
    launch = launch_for(args, show_output=bool(args.command))
    on_start = (lambda name: None) if args.command else lambda name: console.err(f"Running {printable(name)}\n")
    result, flagged = subjects.verify_watching(subject, subjects.flagged_findings(subject, linter), launch, on_start)
    if args.output_format == "json":
        console.out(dump_json(json_format.of_run(result, flagged)))
    elif args.output_format in printing.FOR_PEOPLE:
        console.out(TextReport(Style.of(sys.stdout), concise=args.output_format == "concise").of_run(result, flagged))
    else:
        script = next(iter(subject.files), ".")
        console.out(printing.render(findings.as_report(result, script), args.output_format, Style.of(sys.stdout)))
        console.err(TextReport(Style.of(sys.stderr), concise=True).of_run(result, flagged))
    return _STATUSES[result.status]


def refuse_stray_flags(args: argparse.Namespace, names: Sequence[str] = (*_RUN_FLAGS, *_MODEL_FLAGS)) -> None:
    for name in names:
        if getattr(args, name) is not None and not args.verify:
            raise UserError(f"--{name.replace('_', '-')} has no effect without --verify")


def subject_for(args: argparse.Namespace, targets: list[str], linter: "Linter", captures: bool = False) -> "Subject":
    from gpulint.verify.harness.request import Request
    from gpulint.verify.subjects import Subject, find_models

    compares = getattr(args, "compare", False)
    refuse_model_conflicts(args, bool(args.command))
    if args.command and not captures:
        return Subject(args.command, [], linter.configuration, compares)
    if name := next((name for name in ("steps", "nodes", "compare") if getattr(args, name, None)), None):
        raise UserError(f"--{name} is for a command, and has no effect on models")
    template = Request("", init=args.init, inputs=args.input or [], input_from=args.input_from)
    return Subject(args.command, find_models(targets, template, linter), linter.configuration)


def refuse_model_conflicts(args: argparse.Namespace, has_command: bool) -> None:
    if has_command and (name := next((name for name in _MODEL_FLAGS if getattr(args, name) is not None), None)):
        raise UserError(f"--{name.replace('_', '-')} is for models, and has no effect on a command")
    if args.input and args.input_from:
        raise UserError("give either --input or --input-from")


def launch_for(args: argparse.Namespace, *, show_output: bool) -> "Launch":
    from gpulint.verify.launching.supervisor import Launch
    from gpulint.verify.runtime.settings import AUTO, MOST_GPUS, MULTI_GPU, Settings

    if name := next((name for name in ("gpus", "nodes") if (getattr(args, name) or 0) > MOST_GPUS), None):
        raise UserError(f"--{name} can be at most {MOST_GPUS}")
    if (args.nodes or 1) > 1 and args.backend == MULTI_GPU:
        raise UserError("--nodes makes logical machines, which `--backend multi-gpu` cannot")
    settings = Settings(
        backend=args.backend or AUTO,
        gpus=args.gpus or DEFAULT_GPUS,
        nodes=args.nodes or 1,
        gpus_per_node=args.gpus,
        steps=args.steps,
        gpu_memory=getattr(args, "gpu_memory", None),
    )
    return Launch(settings, args.timeout or DEFAULT_TIMEOUT, show_output)
