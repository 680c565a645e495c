"""The flags that `check`, `fix` and `baseline` share, and the linter that they describe."""

import argparse
import os
import re
import sys

from msgspec.structs import replace

from gpulint import engine
from gpulint.cli import console
from gpulint.config.layer import EXPECTED, read_layer
from gpulint.config.settings import Configuration
from gpulint.diagnostics import Severity
from gpulint.errors import UserError
from gpulint.linting import Linter

STDIN = "-"
FORMATS = ("full", "concise", "json", "sarif", "github")
_LIST_ITEM = re.compile(r"(?:\{[^{}]*\}|[^,])+")  # the commas of `{a,b}` belong to the pattern


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files and folders, or - for stdin (default: .)")
    parser.add_argument("--stdin-filename", metavar="PATH", help="read standard input as this file's content")


def add_settings(parser: argparse.ArgumentParser, *, with_rules: bool = True, with_baseline: bool = True) -> None:
    def add_list(group: argparse._ArgumentGroup, flag: str, metavar: str, purpose: str) -> None:
        group.add_argument(flag, metavar=metavar, help=purpose, action="extend", type=_split)

    about = "RULES are codes, prefixes or names: GPU101,GPU2,device-ids" if with_rules else None
    rules = parser.add_argument_group("rules", about)
    if with_rules:
        add_list(rules, "--select", "RULES", "report only these")
        add_list(rules, "--extend-select", "RULES", "report these too")
        add_list(rules, "--ignore", "RULES", "do not report these")
        add_list(rules, "--per-file-ignores", "PATTERN:RULES", "do not report these in matching files")
    add_list(rules, "--wrapper-classes", "NAMES", "your own classes that wrap a model as DDP does")
    add_list(rules, "--main-process-tests", "NAMES", "your own tests that hold on the main process alone")

    files = parser.add_argument_group("files")
    add_list(files, "--exclude", "PATTERNS", "skip these, in place of the configured `exclude`")
    add_list(files, "--extend-exclude", "PATTERNS", "skip these too")
    files.add_argument("--respect-gitignore", action=argparse.BooleanOptionalAction, help="skip what git ignores")
    if with_rules and with_baseline:
        files.add_argument(
            "--baseline", metavar="FILE", help="the baseline (default: the nearest gpulint-baseline.json)"
        )

    general = parser.add_argument_group("general")
    source = general.add_mutually_exclusive_group()
    source.add_argument("--config", metavar="FILE", help="use this configuration for all files")
    source.add_argument("--isolated", action="store_true", help="use no configuration file")
    general.add_argument("-n", "--no-cache", action="store_true", help="neither read nor write the cache")
    general.add_argument("--cache-dir", metavar="FOLDER", help="the cache (default: .gpulint_cache in the project)")
    general.add_argument("-j", "--jobs", metavar="N", type=whole_number, help="the most processes (default: all cores)")


def add_output(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("output")
    group.add_argument("--output-format", choices=FORMATS, default="full", help="(default: full)")
    levels = [severity.value for severity in Severity]
    group.add_argument("--fail-on", choices=levels, help="the lowest severity that fails the run (default: warning)")
    group.add_argument("-e", "--exit-zero", action="store_true", help="exit with 0 even if there are findings")
    group.add_argument("--no-baseline", action="store_true", help="include the findings that the baseline holds")
    return group


def linter_for(args: argparse.Namespace, *, use_baseline: bool) -> Linter:
    options = engine_options_for(args)
    if console.progress.is_wanted:
        options = replace(options, progress=console.progress.show)
    return Linter(configuration_for(args), options, use_baseline=use_baseline)


def configuration_for(args: argparse.Namespace) -> Configuration:
    given = {key: getattr(args, key.replace("-", "_"), None) for key in EXPECTED}
    table = {key: value for key, value in given.items() if value is not None}
    if given["per-file-ignores"] is not None:
        table["per-file-ignores"] = _by_pattern(args.per_file_ignores)
    return Configuration(read_layer(table, None), file=args.config, isolated=args.isolated)


def engine_options_for(args: argparse.Namespace) -> engine.Options:
    return engine.Options(cache=not args.no_cache, jobs=args.jobs)


def scoping_flags(args: argparse.Namespace) -> list[str]:
    """The flags that a suggested command must repeat, or it would fix other findings than those shown."""
    flags = []
    for key in (*EXPECTED, "config", "isolated", "no-baseline"):
        value = getattr(args, key.replace("-", "_"))
        if value is None or key in ("fail-on", "cache-dir"):
            continue
        if not isinstance(value, bool):
            flags.append(f"--{key}={','.join(value) if isinstance(value, list) else value}")
        elif value or key == "respect-gitignore":
            flags.append(f"--{key}" if value else f"--no-{key}")
    return flags


def uses_stdin(args: argparse.Namespace) -> bool:
    return STDIN in args.paths or args.stdin_filename is not None


def read_input(args: argparse.Namespace) -> tuple[list[str], dict[str, bytes]]:
    """The paths to check, and the content of the one that comes from standard input."""
    if not uses_stdin(args):
        return args.paths or ["."], {}
    name = args.stdin_filename or STDIN
    if others := [path for path in args.paths if path not in (STDIN, name)]:
        raise UserError(f"cannot read both standard input and `{others[0]}`")
    if os.path.isdir(name):
        raise UserError(f"--stdin-filename must name a file, and `{name}` is a folder")
    if sys.stdin is None:
        raise UserError("standard input is closed")
    return [name], {os.path.abspath(name): sys.stdin.buffer.read()}


def _split(text: str) -> list[str]:
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def _by_pattern(items: list[str]) -> dict[str, list[str]]:
    """Takes ruff's `a.py:GPU101,b.py:GPU102`, and flake8's `a.py:GPU101,GPU102` as well."""
    table: dict[str, list[str]] = {}
    pattern = None
    for item in items:
        named, _, rule = item.rpartition(":")
        pattern = named or pattern
        if pattern is None:
            raise UserError(f"--per-file-ignores takes PATTERN:RULES, such as `tests/*:GPU101`, not `{item}`")
        table.setdefault(pattern, []).append(rule.strip())
    return table


def whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)
