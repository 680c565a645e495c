"""Works out what the baselines should hold after a check."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from gpulint.baseline import store
from gpulint.baseline.lookup import FILE_NAME, Baselines, name_in
from gpulint.baseline.matching import FileEntries
from gpulint.catalog import UNREADABLE_FILE
from gpulint.config.settings import Configuration
from gpulint.linting import Report, by_file
from gpulint.source.roots import find_root


class Recording(NamedTuple):
    baselines: dict[str, list[store.Entry]]
    """The entries of each, by its path."""
    unchecked: list[str]
    """The files that keep their recorded findings because they cannot be read now."""
    suspects: list[str]
    """The files that cannot be read now, and that no baseline accepts as such."""
    hidden: int
    """How many entries of other files are kept because one of the suspects may be the cause of their findings."""


def record(paths: Sequence[str], report: Report, configuration: Configuration) -> Recording:
    """The entries of files and rules that this check left out are kept, and those that a broken file may hide."""
    baselines = Baselines(configuration)
    default = _default_path(paths, configuration)
    targets = {file: baselines.path_for(file) or default for file in report.files}
    old = {path: store.load(path) if os.path.exists(path) else [] for path in sorted(set(targets.values()))}
    unreadable = {file for result in report.results for file in result.unreadable}
    # A file with recorded findings was once readable, so its GPU001 is a slip to mend and not a legacy to accept.
    once_read = {_file_of(entry, path) for path in old for entry in old[path] if entry.code != UNREADABLE_FILE}
    unchecked = once_read & targets.keys() & unreadable
    checked = targets.keys() - unchecked
    found = dict(by_file(report.findings))

    def entries_of(file: str) -> FileEntries:
        return FileEntries(name_in(targets[file], file), found.get(file, []), report.document(file))

    suspects = {file for file in unreadable if not _is_accepted(file, baselines, configuration)}
    hidden: dict[str, list[store.Entry]] = {}
    # Any finding may rest on any file: even one that nothing imports can save a checkpoint that another loads.
    for file in (checked & once_read) - unreadable if suspects else ():
        name, reports = name_in(targets[file], file), configuration.of_file(file).reports
        recorded = [entry for entry in old[targets[file]] if entry.path == name and reports(entry.code, file)]
        hidden[file] = entries_of(file).vanished([entry for entry in recorded if entry.code != UNREADABLE_FILE])
    if any(hidden.values()):
        checked -= suspects  # if their GPU001 were recorded, the next recording would drop what this one keeps
    content = {path: _kept(path, entries, checked, configuration) for path, entries in old.items()}
    for file in checked & (found.keys() | hidden.keys()):
        content[targets[file]] += [*entries_of(file).entries, *hidden.get(file, ())]
    return Recording(content, sorted(unchecked), sorted(suspects), sum(map(len, hidden.values())))


def _is_accepted(unreadable: str, baselines: Baselines, configuration: Configuration) -> bool:
    path = baselines.path_for(unreadable)
    recorded = baselines.recorded(unreadable) if path and os.path.exists(path) else []
    return configuration.of_file(unreadable).excludes(unreadable) or any(
        entry.code == UNREADABLE_FILE for entry in recorded
    )


def _default_path(paths: Sequence[str], configuration: Configuration) -> str:
    common = os.path.commonpath([os.path.abspath(path) for path in paths])
    folder = common if os.path.isdir(common) else os.path.dirname(common)
    return os.path.join(configuration.of_folder(folder).root or find_root(folder) or folder, FILE_NAME)


def _file_of(entry: store.Entry, baseline: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(baseline), entry.path))


def _kept(path: str, entries: list[store.Entry], checked: set[str], configuration: Configuration) -> list[store.Entry]:
    kept = []
    for entry in entries:
        file = _file_of(entry, path)
        was_checked = file in checked and configuration.of_file(file).reports(entry.code, file)
        if os.path.exists(file) and not was_checked:
            kept.append(entry)
    return kept
