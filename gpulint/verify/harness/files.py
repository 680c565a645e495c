"""Finds the models of a file and has each one checked."""

import difflib
import inspect
from types import ModuleType
from typing import Any

from torch import nn

from gpulint.verify.harness.importing import import_file
from gpulint.verify.harness.request import Request
from gpulint.verify.harness.trials import Model, attempt, report
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.observers import values


def check_file(request: Request) -> None:
    imported = attempt(lambda: import_file(request.path))
    if imported.failures:
        report("", "", "failed", findings=imported.failures, lines=imported.lines)
    elif imported.crash:
        report("", "", "not-run", reason=_import_obstacle(imported.crash["summary"]), site=imported.crash["site"])
    elif imported.lines and values.is_enabled:  # fixes are being judged, and importing ran some of them
        report("", "", "passed", lines=imported.lines)
    if imported.crash:
        return
    values.is_enabled = False
    module = imported.value
    classes = model_classes(module)
    if request.name:
        classes = {request.name: named(module, request.name, list(classes))}
    if not classes:
        report("", "", "not-run", reason="it defines no `nn.Module` with a `forward`")
    for position, (name, builder) in enumerate(classes.items()):
        emit("models", names=list(classes)[position:])
        Model(name, builder, module, request).check()
    emit("models", names=[])


def _import_obstacle(summary: str) -> str:
    if summary.startswith("SystemExit"):
        return 'it exits when imported. Put its script part under `if __name__ == "__main__":`, or run it after `--`'
    return f"it raised {summary}"


def model_classes(module: ModuleType) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, nn.Module)
        and (value.__module__, value.__name__) == (module.__name__, name)
        and value.forward is not nn.Module.forward
        and not inspect.isabstract(value)
    }


def named(module: ModuleType, name: str, classes: list[str]) -> Any:
    if not callable(getattr(module, name, None)):
        guesses = difflib.get_close_matches(name, classes, n=1)
        advice = f"Did you mean `{guesses[0]}`?" if guesses else f"Its models are: {', '.join(classes) or 'none'}."
        emit("unavailable", reason=f"{module.__file__} has no class or function `{name}`. {advice}")
        raise SystemExit(2)
    return getattr(module, name)
