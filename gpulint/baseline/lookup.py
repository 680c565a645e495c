"""Finds the baseline that applies to a file, and hides what it holds."""

import os
from typing import TYPE_CHECKING

from gpulint.config.settings import Configuration
from gpulint.findings import Finding
from gpulint.paths import path_from
from gpulint.source.document import Document

if TYPE_CHECKING:
    from gpulint.baseline.store import Entry

FILE_NAME = "gpulint-baseline.json"


class Baselines:
    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._nearest_by_folder: dict[str, str | None] = {}
        self._entries: dict[str, dict[str, list[Entry]]] = {}

    def path_for(self, file: str) -> str | None:
        """The configured baseline, or else the nearest one in a folder above the file."""
        return self._configuration.of_file(file).baseline or self._nearest(os.path.dirname(file))

    def recorded(self, file: str) -> "list[Entry]":
        path = self.path_for(file)
        if path is None:
            return []
        if path not in self._entries:
            from gpulint.baseline.store import load

            by_name: dict[str, list[Entry]] = {}
            for entry in load(path):
                by_name.setdefault(entry.path, []).append(entry)
            self._entries[path] = by_name
        return self._entries[path].get(name_in(path, file), [])

    def _nearest(self, folder: str) -> str | None:
        if folder not in self._nearest_by_folder:
            path, parent = os.path.join(folder, FILE_NAME), os.path.dirname(folder)
            if os.path.isfile(path):
                self._nearest_by_folder[folder] = path
            else:
                self._nearest_by_folder[folder] = None if parent == folder else self._nearest(parent)
        return self._nearest_by_folder[folder]


def name_in(baseline: str, file: str) -> str:
    return path_from(file, os.path.dirname(baseline))


def new_findings(findings: list[Finding], recorded: "list[Entry]", document: Document | None) -> list[Finding]:
    from gpulint.baseline.matching import FileEntries

    return FileEntries(recorded[0].path, findings, document).new_since(recorded)
