"""Gives logical GPUs to a process that no supervisor started. Nothing records what it does with them."""

import os
import tempfile

from gpulint.errors import UserError
from gpulint.verify.runtime import events
from gpulint.verify.runtime.devices import visibility
from gpulint.verify.runtime.process import kernels
from gpulint.verify.runtime.settings import CPU, MASK, RUN_FOLDER, Settings, settings


def make_logical_gpus(gpus: int) -> None:
    with tempfile.TemporaryDirectory(prefix="gpulint-verify-") as folder:
        Settings(backend=CPU, gpus=gpus, hardware_mask=os.environ.get(MASK)).save(folder)
        os.environ[RUN_FOLDER] = folder
        settings()  # is kept from here on
        del os.environ[RUN_FOLDER]
    events.on_giving_up.append(_refuse)
    visibility.install()
    kernels.install()
    from gpulint.verify.runtime import attach

    attach.attach()


def _refuse(reason: str) -> None:
    raise UserError(reason)
