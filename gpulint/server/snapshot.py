"""The open files as the engine is to see them, and the way back from its locations to the editor's."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from gpulint import engine
from gpulint.findings import Location
from gpulint.server.differences import Moves
from gpulint.server.texts import OpenFile, Text
from gpulint.source.decoding import decode_leniently
from gpulint.source.kinds import is_notebook
from gpulint.source.roots import find_root, scopes_of
from gpulint.source.unreadable import Unreadable


class Snapshot:
    """While a file does not parse, its last version that did stands in for it."""

    def __init__(self, files: Sequence[OpenFile], codec: PositionCodec, earlier: "Snapshot | None") -> None:
        self.files = {file.path: file for file in files}
        self.broken: dict[str, Unreadable] = {}
        self._codec = codec
        self._readable: dict[str, OpenFile] = {}
        self._closed: dict[str, Text] = {}
        self._moves: dict[str, Moves] = {}
        for path, file in self.files.items():
            is_known = earlier is not None and earlier.files.get(path) == file
            if problem := earlier.broken.get(path) if earlier and is_known else _problem_in(file):
                self.broken[path] = problem
                if last := (earlier and earlier._readable.get(path)) or (not is_known and self._saved(file)):
                    self._readable[path] = last
            else:
                self._readable[path] = file

    @cached_property
    def overlay(self) -> Mapping[str, bytes]:
        overlay = {}
        for path, file in (self.files | self._readable).items():
            with suppress(Unreadable):
                overlay[path] = file.data
        return overlay

    @cached_property
    def projects(self) -> list[list[str]]:
        """The paths that are checked together. Without a marker, those for which the same root is guessed."""
        roots: dict[str, str] = {}
        projects: dict[str, list[str]] = {}
        for path in self.files:
            folder = os.path.dirname(path)
            if folder not in roots:  # a guess walks the disk
                roots[folder] = find_root(path) or scopes_of([path], None)[0].root
            projects.setdefault(roots[folder], []).append(path)
        return list(projects.values())

    def checked_with(self, path: str) -> list[str]:
        """A file that is new or that git ignores counts only if it is named, so every request names the same ones."""
        return [each for paths in self.projects if path in paths for each in paths if each in self.overlay]

    def has_stand_in(self, path: str) -> bool:
        return path in self.broken and path in self._readable

    def find(self, uri: str) -> tuple[OpenFile, Text] | None:
        return next(((file, text) for file in self.files.values() for text in file.texts if text.uri == uri), None)

    def text_at(self, at: Location) -> Text | None:
        """None for a cell that the editor has no name for, and in a file that is not as it was checked."""
        if at.path in self.files:
            return None if self.has_stand_in(at.path) else self.files[at.path].text_of(at.cell)
        return None if is_notebook(at.path) else self._on_disk(at.path)

    def locate(self, at: Location) -> types.Location | None:
        """None if the place has been deleted since."""
        if text := self.text_at(at):
            return types.Location(text.uri, text.range(at.line, at.column, at.end_line, at.end_column))
        if at.path not in self.files:
            return types.Location(Path(at.path).as_uri(), types.Range(types.Position(0, 0), types.Position(0, 0)))
        old = self._readable[at.path].text_of(at.cell)
        new = next((text for text in self.files[at.path].texts if text.uri == old.uri), None)
        if new is None:
            return None
        if new.uri not in self._moves:
            self._moves[new.uri] = Moves(old, new)
        extent = self._moves[new.uri].follow(at)
        return types.Location(new.uri, extent) if extent else None

    def _on_disk(self, path: str) -> Text | None:
        if path not in self._closed:
            try:
                source = decode_leniently(Path(path).read_bytes())
            except OSError:
                return None
            self._closed[path] = Text(Path(path).as_uri(), None, source, self._codec)
        return self._closed[path]

    def _saved(self, file: OpenFile) -> OpenFile | None:
        """For a buffer that is broken from the start."""
        if is_notebook(file.path) or (text := self._on_disk(file.path)) is None:
            return None
        saved = OpenFile(file.path, [Text(file.texts[0].uri, None, text.source, self._codec)])
        return None if _problem_in(saved) else saved


def _problem_in(file: OpenFile) -> Unreadable | None:
    try:
        return engine.why_unreadable(file.path, file.data)
    except Unreadable as problem:
        return problem.with_traceback(None)
