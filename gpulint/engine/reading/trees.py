"""The trees of modules: parsed once, stored, and decoded when asked for."""

from collections import OrderedDict

import msgspec

from gpulint.engine.cache.store import Store
from gpulint.engine.reading.contents import Contents
from gpulint.engine.reading.light_nodes import read_quickly
from gpulint.engine.reading.parsing import parsed, units_within_limits
from gpulint.engine.world import ModuleSource, tree_name
from gpulint.semantic.remembering import forget_trees
from gpulint.source.units import Unit
from gpulint.syntax.nodes import Module

_MOST_DECODED_BYTES = 12_000_000
"""Of encoded trees. Decoded, they take about fifteen times as much."""
_MOST_REPLACED_BYTES = 400_000
"""Likewise. Until then, the analysis's caches may hold on to earlier versions of edited modules."""
_DECODER = msgspec.msgpack.Decoder(Module)


class Trees:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._recent: OrderedDict[str, tuple[Module, int]] = OrderedDict()
        self._recent_bytes = 0
        self._names: dict[str, str] = {}
        """Of each module's latest tree."""
        self._replaced_bytes = 0

    def parse(self, path: str, digest: str, unit: Unit) -> Module:
        """Raises `Unreadable`."""

        def read(text: str) -> tuple[Module, bytes]:
            module = read_quickly(path, text)
            module.cells = unit.cells
            return module, msgspec.msgpack.encode(module)

        module, blob = parsed(unit, read)
        self.store.write(tree_name(path, digest), blob)
        self._remember(tree_name(path, digest), module, len(blob))
        return module

    def module(self, path: str, source: ModuleSource, contents: Contents) -> Module:
        """Raises `Unreadable`."""
        name = tree_name(path, source.digest)
        if name in self._recent:
            self._recent.move_to_end(name)
            return self._recent[name][0]
        blob = self.store.read(name) or b""
        try:
            module = _DECODER.decode(blob)
        except (msgspec.DecodeError, ValueError):
            units = units_within_limits(contents.document(source.file, source.digest))
            return self.parse(path, source.digest, units[path.removeprefix(source.file)])
        self._remember(name, module, len(blob))
        return module

    def _remember(self, name: str, module: Module, size: int) -> None:
        if (earlier := self._names.get(module.path, name)) != name:
            self.store.remove(earlier)
            self._replaced_bytes += size
        if self._replaced_bytes > _MOST_REPLACED_BYTES:
            forget_trees()
            self._replaced_bytes = 0
        self._names[module.path] = name
        self._recent_bytes += size - self._recent.pop(earlier, (module, 0))[1]
        self._recent[name] = module, size
        while self._recent_bytes > _MOST_DECODED_BYTES:
            self._recent_bytes -= self._recent.popitem(last=False)[1][1]
