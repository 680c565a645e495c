"""What calls into Python's library, PyTorch and its frameworks do. Each module here fills `table`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
