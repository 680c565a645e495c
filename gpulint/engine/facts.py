"""The facts of modules: parsed once, stored, and decoded when asked for."""

from collections import OrderedDict

import msgspec

from gpulint.engine.cheap_nodes import cheap_nodes
from gpulint.engine.contents import Contents
from gpulint.engine.parsing import parsed, units_within_limits
from gpulint.engine.store import Store
from gpulint.engine.world import ModuleSource, facts_name
from gpulint.source.units import Unit
from gpulint.syntax.nodes import Module
from gpulint.syntax.reader import read_module

_MOST_DECODED_BYTES = 12_000_000
"""Of encoded facts. Decoded, they take about fifteen times as much."""
_DECODER = msgspec.msgpack.Decoder(Module)


class Facts:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._recent: OrderedDict[str, tuple[Module, int]] = OrderedDict()
        self._recent_bytes = 0

    def parse(self, path: str, digest: str, unit: Unit) -> bytes:
        """Raises `Unreadable`."""
        with cheap_nodes():
            blob = parsed(unit, lambda text: msgspec.msgpack.encode(read_module(path, text)))
        self.store.write(facts_name(path, digest), blob)
        return blob

    def module(self, path: str, source: ModuleSource, contents: Contents) -> Module:
        """Raises `Unreadable`."""
        name = facts_name(path, source.digest)
        if name in self._recent:
            self._recent.move_to_end(name)
            return self._recent[name][0]
        blob = self.store.read(name) or b""
        try:
            module = _DECODER.decode(blob)
        except (msgspec.DecodeError, ValueError):
            units = units_within_limits(contents.document(source.file, source.digest))
            blob = self.parse(path, source.digest, units[path.removeprefix(source.file)])
            module = _DECODER.decode(blob)
        self._recent[name] = module, len(blob)
        self._recent_bytes += len(blob)
        while self._recent_bytes > _MOST_DECODED_BYTES:
            self._recent_bytes -= self._recent.popitem(last=False)[1][1]
        return module
