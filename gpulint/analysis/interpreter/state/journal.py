"""Stores that a branch can undo."""

from collections.abc import Callable
from typing import Any, TypeVar

from gpulint.analysis.domain.values import Items, K, Slots, Status, Thing, Value

T = TypeVar("T")
Write = tuple[Slots[Any], Any, Value | None]
"""Where, under which key, and what."""


class Journal:
    def __init__(self) -> None:
        self.entries: list[Write] | None = None
        """What the open branch has overwritten. None outside any branch."""
        self.grown: dict[Items, int] = {}
        """The lists that it has added to, with their lengths before."""
        self.serial = 0
        self._branch_serial = 0

    def new_slots(self) -> Slots[Any]:
        return Slots.made_at(self.serial)

    def store(self, slots: Slots[K], key: K, value: Value) -> None:
        if self.entries is not None and slots.born < self._branch_serial:
            self.entries.append((slots, key, slots.get(key)))
        slots[key] = value

    def store_on(self, owner: Thing, name: str, value: Value) -> None:
        if owner.slots is None:
            owner.slots = Slots.made_at()
        self.store(owner.slots, name, value)

    def set_status(self, owner: Thing, which: Status, value: Value) -> None:
        if owner.slots is None:
            owner.slots = Slots.made_at()
        if owner.slots.status is None:
            owner.slots.status = Slots.made_at(owner.slots.born)
        self.store(owner.slots.status, which, value)

    def tentatively(self, action: Callable[[], T]) -> tuple[T, dict[tuple[int, object], Write]]:
        """Runs one path, then undoes its stores and returns them."""
        saved = self.entries, self._branch_serial
        entries: list[Write] = []
        self.serial += 1
        self.entries, self._branch_serial = entries, self.serial
        result = action()
        self.entries, self._branch_serial = saved
        if not entries:
            return result, {}
        writes = {(id(slots), key): (slots, key, slots.get(key)) for slots, key, _ in entries}
        for slots, key, old in reversed(entries):
            if old is None:
                slots.pop(key, None)
            else:
                slots[key] = old
        return result, writes
