"""A project's YAML and JSON files. Each is parsed only if it spells what is asked about."""

from collections.abc import Mapping
from functools import cached_property

from gpulint.engine.reading.contents import Contents
from gpulint.source import configs
from gpulint.source.configs import Setup
from gpulint.source.named_programs import named_programs
from gpulint.source.unreadable import Unreadable


class Configs:
    def __init__(self, digests: Mapping[str, str], contents: Contents) -> None:
        self._digests = digests
        self._contents = contents
        self._classes: dict[str, set[str]] = {}
        self._words: dict[str, dict[str, set[str]]] = {}

    def setups(self) -> dict[str, Setup]:
        found = {path: configs.setup_in(path, text) for path, text in self._texts.items()}
        return {path: setup for path, setup in found.items() if setup is not None}

    def programs(self) -> dict[str, list[str]]:
        """Those that each file names, as a job's description does."""
        return {path: named_programs(text) for path, text in self._texts.items() if ".py" in text}

    def answer(self, class_name: str) -> str:
        """Empty if no file names the class."""
        spelling = (path for path, text in self._texts.items() if class_name in text)
        return "named" if any(class_name in self._classes_in(path) for path in spelling) else ""

    def values_of(self, key: str) -> str:
        """With spaces between them."""
        spelling = (path for path, text in self._texts.items() if key in text)
        return " ".join(sorted({value for path in spelling for value in self._words_in(path).get(key, ())}))

    def _words_in(self, path: str) -> dict[str, set[str]]:
        if path not in self._words:
            self._words[path] = configs.words_in(path, self._texts[path])
        return self._words[path]

    def _classes_in(self, path: str) -> set[str]:
        if path not in self._classes:
            self._classes[path] = configs.classes_in(path, self._texts[path])
        return self._classes[path]

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {path: self._text(path, digest) for path, digest in self._digests.items()}

    def _text(self, path: str, digest: str) -> str:
        try:
            return configs.text_of(self._contents.document(path, digest).data)
        except Unreadable:
            return ""
