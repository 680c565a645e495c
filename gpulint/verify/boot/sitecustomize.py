"""Python imports this at start-up, because the supervisor puts its folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start() -> None:
    # The command may use an interpreter without gpulint, and must not see the other packages of gpulint's own.
    spec = importlib.machinery.PathFinder.find_spec("gpulint", [os.path.abspath(os.path.join(_HERE, "../../.."))])
    assert spec is not None and spec.loader is not None
    sys.modules["gpulint"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["gpulint"])
    importlib.import_module("gpulint.verify.runtime.startup").start()


def _run_shadowed_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", sys.path)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
_run_shadowed_sitecustomize()
_start()
