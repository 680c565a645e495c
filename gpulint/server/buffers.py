"""Picks the files to check from pygls's documents."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pygls.uris import to_fs_path, uri_scheme
from pygls.workspace import TextDocument, Workspace

from gpulint.server.texts import OpenFile, Text, lines_with_ends
from gpulint.source.ignoring import INSTALLED_PACKAGES
from gpulint.source.kinds import NOTEBOOK_SUFFIX, is_code, is_notebook

_THIS_HOST = re.compile(r"^//(localhost/)?")
"""POSIX has no other hosts' paths, and `abspath` would keep the two slashes."""


class _Buffer(TextDocument):
    """pygls would misplace every change that follows a form feed."""

    @property
    def lines(self) -> Sequence[str]:
        return lines_with_ends(self.source)


def adopt_new_documents(workspace: Workspace) -> None:
    for key, each in workspace.text_documents.items():
        if not isinstance(each, _Buffer):
            workspace.text_documents[key] = _Buffer(
                each.uri, each.source, each.version, each.language_id, position_codec=each.position_codec
            )


def open_files(workspace: Workspace) -> list[OpenFile]:
    return [file for file in _all(workspace) if not _is_library(Path(file.path)) and not os.path.isdir(file.path)]


def _is_library(path: Path) -> bool:
    """Following a definition into one must not start an analysis of it."""
    is_standard = any(os.path.exists(folder / "__future__.py") for folder in path.parents)
    return is_standard or path.suffix == ".pyi" or not INSTALLED_PACKAGES.isdisjoint(path.parts)


def _all(workspace: Workspace) -> Iterator[OpenFile]:
    for notebook in workspace.notebook_documents.values():
        cells = (workspace.get_text_document(cell.document) for cell in notebook.cells)
        texts = [_text(cell) for cell in cells if cell.version is not None]  # a client may keep Markdown to itself
        if texts and (path := _path(notebook.uri, NOTEBOOK_SUFFIX)) and is_notebook(path):
            yield OpenFile(path, texts)
    for document in workspace.text_documents.values():
        path = _path(document.uri, ".py")
        if path and not workspace.get_notebook_document(cell_uri=document.uri):
            # Some editors show a notebook as one Python text, which then counts as one cell.
            is_module = is_code(path) and not is_notebook(path) and uri_scheme(document.uri) == "file"
            if is_module or document.language_id == "python":
                yield OpenFile(path, [_text(document)])


def _text(document: TextDocument) -> Text:
    return Text(document.uri, document.version, document.source, document.position_codec, document.language_id or "")


def _path(uri: str, suffix: str) -> str | None:
    """A buffer that was never saved is a project of its own, in a folder that does not exist."""
    if uri_scheme(uri) == "untitled":
        folder = f"gpulint-untitled-{hashlib.sha256(ascii(uri).encode()).hexdigest()[:16]}"
        return os.path.join(tempfile.gettempdir(), folder, f"untitled{suffix}")
    path = to_fs_path(uri)
    return path and os.path.abspath(_THIS_HOST.sub("/", path))
