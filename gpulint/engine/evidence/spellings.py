"""Finds the modules that spell a word, so that a question about the whole project parses only those."""

from collections.abc import Collection

from gpulint.engine.reading.contents import Contents
from gpulint.engine.world import World
from gpulint.source.unreadable import Unreadable

SEPARATOR = "\0"


class Spellings:
    def __init__(self, world: World, contents: Contents) -> None:
        self._modules = world.modules
        self._checked = {path for path, source in world.modules.items() if source.is_checked}
        self._contents = contents
        self._texts: dict[str, str] = {}
        self._answers = dict(world.spelled)

    def answer(self, word: str) -> str:
        if word not in self._answers:
            self._answers[word] = SEPARATOR.join(sorted(path for path in self._checked if word in self._text(path)))
        return self._answers[word]

    def revised(self, word: str, answer: str, changed: Collection[str]) -> str:
        """Looks only at the modules that changed since the answer was given."""
        kept = self._checked.intersection(answer.split(SEPARATOR)).difference(changed)
        return SEPARATOR.join(sorted(kept.union(path for path in changed if word in self._text(path))))

    def _text(self, path: str) -> str:
        if path not in self._texts:
            source = self._modules[path]
            try:
                units = self._contents.document(source.file, source.digest).units
                self._texts[path] = units[path.removeprefix(source.file)].text
            except Unreadable:
                self._texts[path] = ""
        return self._texts[path]
