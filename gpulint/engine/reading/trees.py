"""The trees of modules: parsed once, stored, and decoded when asked for."""

from collections import OrderedDict

import msgspec

from gpulint.engine.cache.store import Store
from gpulint.engine.reading.contents import Contents
from gpulint.engine.reading.light_nodes import read_quickly
from gpulint.engine.reading.parsing import parsed, units_within_limits
from gpulint.engine.world import ModuleSource, tree_name
from gpulint.source.units import Unit
from gpulint.syntax.nodes import Module

_MOST_DECODED_BYTES = 12_000_000
"""Of encoded trees. Decoded, they take about fifteen times as much."""
_DECODER = msgspec.msgpack.Decoder(Module)


class Trees:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._recent: OrderedDict[str, tuple[Module, int]] = OrderedDict()
        self._recent_bytes = 0

    def parse(self, path: str, digest: str, unit: Unit) -> Module:
        """Raises `Unreadable`."""

        def read(text: str) -> tuple[Module, bytes]:
            module = read_quickly(path, text)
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
        self._recent[name] = module, size
        self._recent_bytes += size
        while self._recent_bytes > _MOST_DECODED_BYTES:
            self._recent_bytes -= self._recent.popitem(last=False)[1][1]
