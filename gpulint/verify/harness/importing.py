"""Imports a file as its own project would."""

import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType

_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+(\.+)", re.MULTILINE)


def import_file(path: str) -> ModuleType:
    file = Path(os.path.abspath(path))
    depth = max(map(len, _RELATIVE_IMPORT.findall(file.read_bytes())), default=0)
    root = file.parent
    while root != root.parent and (depth > 0 or (root / "__init__.py").exists()):
        root, depth = root.parent, depth - 1
    sys.path.insert(0, str(root))
    # Projects are usually started from a folder above their models, and sometimes from beside them.
    above = [folder for folder in file.parents if folder.is_relative_to(Path.cwd())]
    sys.path += [str(folder) for folder in (file.parent, *above, file.parent.parent) if str(folder) not in sys.path]
    parts = [part for part in file.with_suffix("").relative_to(root).parts if part != "__init__"]
    name = ".".join(parts)
    if all("." not in part for part in parts):
        spec = importlib.util.find_spec(name) if name not in sys.modules else sys.modules[name].__spec__
        if spec and spec.origin and os.path.realpath(spec.origin) == os.path.realpath(file):
            return importlib.import_module(name)
    return _import_under_free_name(file)


def _import_under_free_name(file: Path) -> ModuleType:
    """For `model.v2.py`, or a file named like a module that is already loaded."""
    spec = importlib.util.spec_from_file_location(f"_verified_{re.sub(r'[^a-z]', '_', file.stem)}", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
