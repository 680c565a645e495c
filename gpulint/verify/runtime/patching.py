"""Replaces attributes of other people's modules and classes."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


def replace(owner: object, **attributes: object) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def around(owner: object, name: str) -> Callable[[Function], None]:
    """Decorates `advice(original, *args, **kwargs)`, which then runs in place of `owner.name`."""

    def install(advice: Function) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def advised(*args: Any, **kwargs: Any) -> Any:
            return advice(original, *args, **kwargs)

        setattr(owner, name, advised)

    return install


def do_nothing(*args: object, **kwargs: object) -> None:
    pass


class _ImportWatcher:
    def __init__(self, name: str, advice: Callable[[Callable[[], None]], None]) -> None:
        self.name, self.advice = name, advice

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            # Libraries look for a module long before they import it, so the watcher stays until it has run.
            @around(spec.loader, "exec_module")
            def execute(original: Function, module: ModuleType) -> None:
                if module.__name__ != name or self not in sys.meta_path:
                    original(module)
                    return
                sys.meta_path.remove(self)
                self.advice(lambda: original(module))

        return spec


def around_import(name: str, advice: Callable[[Callable[[], None]], None]) -> None:
    """When `name` is first imported, calls `advice` with the function that executes the module."""
    sys.meta_path.insert(0, _ImportWatcher(name, advice))


def after_import(name: str, callback: Callable[[Any], None]) -> None:
    def advice(execute: Callable[[], None]) -> None:
        execute()
        callback(sys.modules[name])

    if name in sys.modules:
        callback(sys.modules[name])
    else:
        around_import(name, advice)
