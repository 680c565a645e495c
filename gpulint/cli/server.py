"""`gpulint server`."""

import argparse
import signal
from functools import partial
from importlib.util import find_spec

from gpulint.cli import options
from gpulint.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stdio", action="store_true", help="talk over standard input and output, which is the only way"
    )
    parser.add_argument("--no-baseline", action="store_true", help="include the findings that the baseline holds")
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    if find_spec("pygls") is None:
        raise UserError(
            "the language server needs pygls. Install gpulint with its extra `server`: see docs/editors.md."
        )
    from gpulint.server.features import Server
    from gpulint.server.session import Session

    # Unwinding would wait for pygls's reader, which only more input can wake. Workers end with their pipes.
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    configure = partial(options.configuration_for, args)
    configure()  # so that a bad flag is an error now
    return Server(Session(configure, options.engine_options_for(args), not args.no_baseline)).serve()
