"""Which of a project's files an import means, without knowing `sys.path`."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

_LIBRARIES = {
    *("torchvision", "torchaudio", "torchtext", "torchmetrics", "pytorch_lightning", "lightning", "lightning_fabric"),
    *("accelerate", "deepspeed", "fairscale", "apex", "horovod", "transformers", "diffusers", "peft", "timm", "mmcv"),
    *("mmengine", "triton", "safetensors", "tokenizers", "numpy", "scipy", "pandas", "sklearn", "cv2", "PIL"),
    *("matplotlib", "tensorflow", "keras", "jax", "tensorboard", "wandb", "tqdm", "yaml", "hydra", "ray"),
}
"""Names that a project's own `wandb.py` or `lightning/` folder wraps far more often than it replaces."""
_SOURCE_FOLDERS = ("src", "lib")

Parts = tuple[str, ...]


class Resolver:
    """`places` maps each module's path to where it lies for imports, which differs only for `%%writefile` cells.

    `root_package` is the dotted name under which the root itself may be imported. `declared` names the packages
    that the project installs, which no guess may shadow. Python looks beside the `scripts` first, even in a package.
    """

    def __init__(
        self,
        places: Mapping[str, str],
        root_package: Sequence[str],
        declared: Collection[str],
        scripts: Collection[str] = (),
    ) -> None:
        self._scripts = scripts
        self._places = places
        self._root_package = tuple(root_package)
        self._declared = {name.replace("-", "_") for name in declared}
        self._modules: dict[Parts, str] = {}
        self._packages: set[Parts] = set()
        # Later entries win: real files over written ones, and a package over a module of its name.
        for path, place in sorted(places.items(), key=lambda item: (item[0] == item[1], "__init__" in item[1])):
            if place.endswith((".py", ".pyw")):
                parts = tuple(place.rpartition(".")[0].split("/"))
                if parts[-1] == "__init__":
                    parts = parts[:-1]
                    self._packages.add(parts)
                self._modules[parts] = path

    def resolve(self, name: str, importer: str) -> str | None:
        folder = tuple(self._places.get(importer, importer).split("/")[:-1])
        bare = name.lstrip(".")
        parts = tuple(bare.split(".")) if bare else ()
        if dots := len(name) - len(bare):
            kept = len(folder) - (dots - 1)
            if kept >= 0:
                return self._modules.get(folder[:kept] + parts)
            # Above the root, only the way back into it is known.
            return self._modules.get(parts[-kept:]) if parts[:-kept] == self._root_package[kept:] else None
        return next(self._absolute(parts, folder, importer), None) if parts else None

    def possible(self, name: str, importer: str) -> list[str]:
        """What importing a module or its member may load: where nothing resolves, each module that ends in the name."""
        bare = name.lstrip(".")
        dots, parts = name.removesuffix(bare), tuple(bare.split("."))
        prefixes = [parts[:length] for length in range(len(parts), -1, -1)]
        for prefix in prefixes:
            if found := self.resolve(dots + ".".join(prefix), importer):
                return [found]
        if dots or parts[0] == "torch" or parts[0] in _LIBRARIES or parts[0] in sys.stdlib_module_names:
            return []
        return [
            self._modules[module]
            for prefix in prefixes[:-1]
            for module in self._by_last_part.get(prefix[-1], ())
            if module[-len(prefix) :] == prefix
        ]

    def _absolute(self, parts: Parts, folder: Parts, importer: str) -> Iterator[str]:
        """Candidates, the likeliest first."""
        top = parts[0]
        is_standard = top in sys.stdlib_module_names
        if top == "torch" or (is_standard and len(parts) == 1):
            return
        is_foreign = is_standard or top in _LIBRARIES
        ancestors = [folder[:length] for length in range(len(folder), -1, -1)]
        outside_packages = [base for base in ancestors if base not in self._packages]

        for base in [*outside_packages, *((*base, name) for base in outside_packages for name in _SOURCE_FOLDERS)]:
            found = self._modules.get(base + parts)
            shadows = is_foreign and len(parts) == 1 and not self._is_library_itself(base, top, folder)
            if found and not shadows and (found != importer or base + parts in self._packages):
                own = self._modules.get(folder + parts) if importer in self._scripts else None
                yield own if own and own != importer else found
        depth = len(self._root_package)
        if depth and parts[:depth] == self._root_package and (() in self._packages or not is_foreign):
            yield from filter(None, [self._modules.get(parts[depth:])])
        if is_foreign or top.lower() in self._declared:
            return
        # Scripts are run from inside packages, and paths are added to `sys.path`.
        beside = (self._modules.get(base + parts) for base in ancestors if base in self._packages)
        yield from (found for found in beside if found and found != importer)
        elsewhere = [
            self._modules[module]
            for module in self._by_last_part.get(parts[-1], ())
            if module[-len(parts) :] == parts and (len(parts) > 1 or not self._is_deep_in_package(module[:-1]))
        ]
        if len(elsewhere) == 1 and elsewhere[0] != importer:
            yield elsewhere[0]

    def _is_library_itself(self, base: Parts, top: str, folder: Parts) -> bool:
        package = (*base, top)
        return package in self._packages and (folder[: len(package)] == package or base in ((), ("src",)))

    def _is_deep_in_package(self, folder: Parts) -> bool:
        return folder in self._packages and folder[:-1] in self._packages

    @cached_property
    def _by_last_part(self) -> dict[str, list[Parts]]:
        index: dict[str, list[Parts]] = {}
        for module in filter(None, self._modules):
            index.setdefault(module[-1], []).append(module)
        return index
