"""The command line. Each command is a module with `add_arguments` and `run`, imported only when it is chosen."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from gpulint import __version__
from gpulint.cli import console, termination
from gpulint.errors import UserError

COMMANDS = {
    "check": "Report multi-GPU bugs, without running the code",
    "fix": "Apply the safe fixes, and report what is left",
    "verify": "Run the code on two or more GPUs, real or logical",
    "migrate": "Convert a program for one GPU to DistributedDataParallel",
    "plan": "Estimate each GPU's memory under each strategy, and recommend one",
    "server": "Serve an editor with findings, fixes and hovers",
    "baseline": "Accept today's findings, so that only new ones fail",
    "inspect": "Show what the analysis believes at one line",
    "explain": "Say why a rule matters, with examples",
    "rules": "List the rules",
}
_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "pytest")
_FAILED, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with termination.unwinding():
            return _run(list(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        console.error(str(error))
        return _FAILED
    except KeyboardInterrupt:
        console.err("\nInterrupted.\n")
        return _INTERRUPTED
    except BrokenPipeError:
        console.silence(sys.stdout)
        return _PIPE_CLOSED
    except OSError as error:
        console.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return _FAILED
    except Exception:
        import traceback

        # Python's own status for this would be 1, which means "findings".
        console.error(f"gpulint {__version__} has a bug. Please report it with the lines below.")
        console.err(traceback.format_exc())
        return _FAILED


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def _run(argv: list[str]) -> int:
    name = argv[0] if argv else "--help"
    if name in ("--version", "-V"):
        console.out(f"gpulint {__version__}\n")
        return 0
    if name == "help" and len(argv) > 1:
        return _run([argv[1], "--help"])
    if name in ("--help", "-h", "help"):
        (console.out if argv else console.err)(_overview())
        return 0 if argv else _FAILED
    if name not in COMMANDS:
        raise UserError(_unknown_command(name))
    _require_working_directory()
    module = import_module(f"gpulint.cli.{name}")
    # Abbreviations would turn every prefix of a flag into a promise.
    parser = _Parser(prog=f"gpulint {name}", description=f"{COMMANDS[name]}.", allow_abbrev=False)
    module.add_arguments(parser)
    status: int = module.run(_parse(parser, name, argv[1:]))
    return status


def _parse(parser: argparse.ArgumentParser, name: str, words: list[str]) -> argparse.Namespace:
    """What follows `--` is a command to run where the subcommand runs one, and paths elsewhere."""
    cut = words.index("--") if "--" in words else len(words)
    args, unknown = parser.parse_known_intermixed_args(words[:cut])
    if unknown and name in ("verify", "plan") and (launcher := next(filter(_is_launcher, words[:cut]), None)):
        raise UserError(f"put `--` before the command to run: `gpulint {name} -- {launcher} ...`")
    if unknown:
        raise UserError(_unknown_argument(parser, unknown[0]))
    rest = words[cut + 1 :]
    if name in ("verify", "plan") or getattr(args, "verify", False):
        args.command = rest
    elif name == "fix" and rest and _is_launcher(rest[0]):
        raise UserError(f"only `--verify` runs a command: `gpulint fix --verify -- {rest[0]} ...`")
    elif name == "migrate" and rest:
        raise UserError("only `--verify` runs the script, and so takes its arguments after `--`")
    elif hasattr(args, "paths"):
        args.paths = [*args.paths, *rest]
    elif rest:
        raise UserError(_unknown_argument(parser, rest[0]))
    return args


def _is_launcher(word: str) -> bool:
    return word in _LAUNCHERS and not os.path.exists(word)


def _overview() -> str:
    commands = "".join(f"  {name:<10}{purpose}\n" for name, purpose in COMMANDS.items())
    return (
        "usage: gpulint COMMAND [OPTIONS]\n\n"
        "Finds, fixes and reproduces multi-GPU bugs in PyTorch code.\n\n"
        f"commands:\n{commands}\n"
        "options:\n"
        "  -h, --help     Show this, or after a command its options\n"
        "  -V, --version  Show the version\n"
    )


def _unknown_command(name: str) -> str:
    import difflib

    guesses = ["explain"] if name == "rule" else difflib.get_close_matches(name, COMMANDS, n=1)
    if not guesses and os.path.exists(name):
        guesses = [f"check {name}"]
    advice = f"Did you mean `gpulint {guesses[0]}`?" if guesses else f"The commands are {', '.join(COMMANDS)}."
    return f"unknown command `{name}`. {advice}"


def _unknown_argument(parser: argparse.ArgumentParser, word: str) -> str:
    import difflib

    flag = word.partition("=")[0]
    if parser.prog == "gpulint check" and flag in ("--fix", "--diff", "--unsafe-fixes"):
        return f"`gpulint check` changes nothing. Run `gpulint fix{'' if flag == '--fix' else f' {flag}'}`."
    guesses = difflib.get_close_matches(flag, parser._option_string_actions, n=1) if flag.startswith("--") else []
    advice = f"Did you mean `{guesses[0]}`?" if guesses else f"See `{parser.prog} --help`."
    return f"unexpected argument `{word}`. {advice}"


def _require_working_directory() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise UserError("the working directory no longer exists") from None
