"""Why `gpulint fix` may not write a file. Known while planning, it costs only the fixes that need that file."""

import os
from collections.abc import Sequence
from functools import cached_property

from gpulint.config.settings import Configuration
from gpulint.edits.writing import why_unwritable
from gpulint.paths import display_path, path_within
from gpulint.source.roots import find_root, scopes_of


class Obstacles:
    def __init__(self, paths: Sequence[str], configuration: Configuration) -> None:
        self._paths = [os.path.abspath(path) for path in paths]
        self._configuration = configuration

    def __call__(self, path: str) -> str | None:
        target = os.path.realpath(path)
        if target != path and path_within(target, os.path.realpath(self._project_of(path))) is None:
            return (
                f"{display_path(path)} is left alone: a symlink leads out of the project, to {target}. "
                "To fix that file, name it by that path."
            )
        return why_unwritable(path)

    def _project_of(self, path: str) -> str:
        """The outermost, since a linked folder may be a project in its own right."""
        roots = [*self._roots, self._configuration.of_file(path).root]
        around = [root for root in roots if root and path_within(path, root)]
        return min(around, key=len, default=os.path.dirname(path))

    @cached_property
    def _roots(self) -> list[str | None]:
        return [find_root(os.getcwd()), *(scope.root for scope in scopes_of(self._paths, None))]
