"""The files through which the user's pytest asks for one test, and the test's processes answer."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec
import pytest
from msgspec import Struct

Kind = Literal["own", "echo", "unexpected-pass"]
"""Why a report has failed, if it has. An echo only follows from another process's end."""
Identity = list[str]
"""A test's file, and the names that lead to it there. Unlike a node id, xdist leaves them alone."""


def identity_of(item: pytest.Item) -> Identity:
    below_file = [
        node.name for node in item.listchain() if not isinstance(node, pytest.File) and node.path == item.path
    ]
    return [str(item.path), *below_file]


class Order(Struct):
    test: Identity
    arguments: list[str]
    start_folder: str
    import_path: list[str]
    ranks: int | None
    process_group: bool
    answers: str
    """The folder for the ranks' files."""
    scratch: str
    """The folder that holds their `tmp_path`."""


class Reported(Struct, tag=True):
    report: dict[str, Any]
    """As pytest serialises it for xdist."""
    kind: Kind
    is_phase: bool
    """False for a subtest."""


class ExpectsFailure(Struct, tag=True):
    reason: str


class Warned(Struct, tag=True):
    category: str
    """The nearest of Python's own."""
    text: str
    path: str
    line: int


class Ended(Struct, tag=True):
    """The rank has ended by itself."""

    status: int


Answer = Reported | ExpectsFailure | Warned | Ended


def save(order: Order, file: Path) -> None:
    file.write_text(_dump(order), encoding="utf-8")


def load(file: Path) -> Order:
    return msgspec.convert(json.loads(file.read_bytes()), Order)


class RankFiles:
    def __init__(self, order: Order, rank: int) -> None:
        self.rank = rank
        self._answers, self.stdout, self.stderr, self.stack, self.has_failed = (
            Path(order.answers, f"{rank}.{name}") for name in ("answers", "stdout", "stderr", "stack", "failed")
        )

    def add(self, answer: Answer) -> None:
        with self._answers.open("a", encoding="utf-8") as file:
            file.write(_dump(answer) + "\n")

    def answers(self) -> list[Answer]:
        *whole, _ = text_of(self._answers).split("\n")  # a rank may be killed as it writes
        return [msgspec.convert(json.loads(line), Answer) for line in whole]


def files_of(order: Order) -> list[RankFiles]:
    return [RankFiles(order, rank) for rank in range(order.ranks or 1)]


def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""


def _dump(message: Struct) -> str:
    """msgspec's own encoder refuses lone surrogates, and a report may hold any object."""
    tag = {"type": type(message).__name__} if isinstance(message, Answer) else {}
    return json.dumps(msgspec.structs.asdict(message) | tag, default=str, skipkeys=True)
