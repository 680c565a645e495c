"""Under `--gpulint`, lets conftest files and test modules see the GPUs that their tests will see."""

import argparse
import os

import pytest

from gpulint.errors import UserError
from gpulint.pytest_plugin import requirements, wishes
from gpulint.verify.runtime import in_place
from gpulint.verify.runtime.settings import RUN_FOLDER


def show_gpus(flags: argparse.Namespace) -> None:
    if RUN_FOLDER in os.environ or flags.help or flags.version:  # a process under verify has them already
        return
    try:
        gpus = wishes.of_flags(flags).gpus
        requirements.require_torch()
        in_place.make_logical_gpus(gpus)
    except UserError as error:
        raise pytest.UsageError(f"gpulint: {error}") from None
