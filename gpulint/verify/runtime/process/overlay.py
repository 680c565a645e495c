"""Runs proposed versions of source files under the originals' names, while the originals stay as they are."""

import _io
import builtins
import io
import os
import sys
import tokenize
import types
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any

from gpulint.verify.runtime.patching import Function, after_import, around, replace
from gpulint.verify.runtime.settings import settings

_RUN_SCRIPT = "from gpulint.verify.runtime.process.overlay import run_script; run_script()"


def install() -> None:
    if not settings().overlay:
        return
    sys.dont_write_bytecode = True  # or the proposed code would be cached as the original's
    _restart_if_script_is_overlaid()

    @around(_io, "open_code")
    def open_code(original: Function, path: str) -> Any:
        if _is_cache_of_overlaid(path):
            raise FileNotFoundError(path)
        return original(_stand_in(path))

    replace(io, open_code=_io.open_code)
    sys.meta_path.append(_NewModules())

    @around(tokenize, "open")
    def open_for_tracebacks(original: Function, path: str) -> Any:
        return original(_stand_in(path))

    after_import("_pytest.assertion.rewrite", _overlay_test_modules)


class _NewModules:
    """Finds the proposed modules that have no original."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        file = f"{name.rpartition('.')[2]}.py"
        places = (os.path.realpath(os.path.join(folder, file)) for folder in path or sys.path)
        found = next((each for each in places if each in settings().overlay), None)
        return spec_from_file_location(name, found) if found else None


def _stand_in(path: Any) -> Any:
    return settings().overlay.get(os.path.realpath(path), path)


def _is_cache_of_overlaid(path: str) -> bool:
    name = os.path.basename(path)
    stem = name.partition(".")[0] + ".py"
    return name.endswith(".pyc") and any(os.path.basename(source) == stem for source in settings().overlay)


def _overlay_test_modules(rewrite: Any) -> None:
    """pytest reads and caches test modules itself. An overlaid one loses only its detailed assertion messages."""

    @around(rewrite.AssertionRewritingHook, "find_spec")
    def find_spec(original: Function, *args: Any, **kwargs: Any) -> Any:
        spec = original(*args, **kwargs)
        return None if spec and os.path.realpath(spec.origin) in settings().overlay else spec


def _restart_if_script_is_overlaid() -> None:
    """The interpreter reads its main script in C, out of reach, so it is started again with a script of ours."""
    if sys.argv and os.path.realpath(sys.argv[0]) in settings().overlay:
        options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
        os.execv(sys.executable, [sys.executable, *options, "-c", _RUN_SCRIPT, *sys.argv])


def run_script() -> None:
    del sys.argv[0]
    path = os.path.abspath(sys.argv[0])
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    replace(main, __file__=path, __builtins__=builtins)
    with io.open_code(path) as source:
        code = compile(source.read(), path, "exec")
    exec(code, vars(main))
