"""The folder from which a code host counts a report's paths."""

import os
from pathlib import Path

from gpulint.linting import Report
from gpulint.paths import path_within


def repository_root(report: Report) -> str:
    """The repository that the command ran in, or else the one that it was pointed at, or else the working directory."""
    working = os.getcwd()
    # A workflow reports to its own repository, also from inside a submodule.
    workspace = os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or working)
    around = _repositories(working)
    candidates = [*{workspace}.intersection(around), *around, *(_repositories(report.files[0]) if report.files else ())]
    holding = (root for root in candidates if all(path_within(file, root) for file in report.files))
    return next(holding, around[0] if around else working)


def _repositories(path: str) -> list[str]:
    """At or above it, the nearest first. In a linked work tree or a submodule, `.git` is a file."""
    return [str(folder) for folder in (Path(path), *Path(path).parents) if os.path.exists(folder / ".git")]
