"""Runs the fixtures' forking.py, and keeps the cycle collector away from the launcher's imports.

Scanning them takes a third of a short run. The scripts run in forks, with the collector on for all that they make.
The folder holds nothing else, since verify first checks the folder of each script that a command names.
"""

import gc
import os
import runpy
import sys
from pathlib import Path

FIXTURES = Path(__file__).parents[3] / "fixtures" / "verify"
LAUNCHER = os.getpid()


def freeze_launcher() -> None:
    if os.getpid() == LAUNCHER:  # a script may fork too
        gc.freeze()


gc.disable()
os.register_at_fork(before=freeze_launcher, after_in_child=gc.enable)
sys.path[0] = str(FIXTURES)
runpy.run_path(str(FIXTURES / "forking.py"), run_name="__main__")
