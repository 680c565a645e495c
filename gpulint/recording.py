"""Works out what the baselines should hold after a check."""

import os
from collections.abc import Sequence

from gpulint.baseline import store
from gpulint.baseline.lookup import FILE_NAME, Baselines, name_in
from gpulint.baseline.matching import FileEntries
from gpulint.config.settings import Configuration
from gpulint.linting import Report, by_file
from gpulint.source.roots import find_root


def record(paths: Sequence[str], report: Report, configuration: Configuration) -> dict[str, list[store.Entry]]:
    """The entries of each baseline. Those of files and rules that this check left out are kept."""
    baselines = Baselines(configuration)
    default = _default_path(paths, configuration)
    targets = {file: baselines.path_for(file) or default for file in report.files}
    content = {path: _kept(path, targets, configuration) for path in sorted(set(targets.values()))}
    for file, findings in by_file(report.findings):
        path = targets[file]
        content[path] += FileEntries(name_in(path, file), findings, report.document(file)).entries
    return content


def _default_path(paths: Sequence[str], configuration: Configuration) -> str:
    common = os.path.commonpath([os.path.abspath(path) for path in paths])
    folder = common if os.path.isdir(common) else os.path.dirname(common)
    return os.path.join(configuration.of_folder(folder).root or find_root(folder) or folder, FILE_NAME)


def _kept(path: str, checked: dict[str, str], configuration: Configuration) -> list[store.Entry]:
    kept = []
    for entry in store.load(path) if os.path.exists(path) else []:
        file = os.path.normpath(os.path.join(os.path.dirname(path), entry.path))
        was_checked = file in checked and configuration.of_file(file).reports(entry.code, file)
        if os.path.exists(file) and not was_checked:
            kept.append(entry)
    return kept
