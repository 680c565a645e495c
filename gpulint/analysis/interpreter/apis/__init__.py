"""What calls into Python's library, PyTorch and its frameworks do. Each module here fills `table`."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
