"""Finds the modules that spell a word, so that a question about the whole project parses only those."""

from collections.abc import Collection

from gpulint.engine.reading.contents import Contents
from gpulint.engine.world import World
from gpulint.source.unreadable import Unreadable

SEPARATOR = "\0"


class Spellings:
    def __init__(self, world: World, contents: Contents) -> None:
        self._modules = world.modules
        self._contents = contents
        self._texts: dict[str, str] = {}
        self._answers: dict[str, str] = {}

    def answer(self, word: str) -> str:
        if word not in self._answers:
            checked = (path for path, source in self._modules.items() if source.is_checked)
            self._answers[word] = SEPARATOR.join(path for path in checked if word in self._text(path))
        return self._answers[word]

    def still_holds(self, word: str, answer: str, changed: Collection[str]) -> bool:
        """Looks only at the modules that changed since the answer was given."""
        listed = set(answer.split(SEPARATOR)) - {""}
        return listed <= self._modules.keys() and all(
            (word in self._text(path)) is (path in listed) for path in changed
        )

    def _text(self, path: str) -> str:
        if path not in self._texts:
            source = self._modules[path]
            try:
                units = self._contents.document(source.file, source.digest).units
                self._texts[path] = units[path.removeprefix(source.file)].text
            except Unreadable:
                self._texts[path] = ""
        return self._texts[path]
