"""What ties a project's files to each other."""

from msgspec import Struct

from gpulint.semantic.links import Links


class Ties(Struct, frozen=True):
    links: dict[str, Links] = {}
    """By module. A file that cannot be read counts as one that may load anything."""
    started: dict[str, list[str]] = {}
    """The modules that each script, notebook or README launches."""
    installers: dict[str, list[str]] = {}
    """For a list of requirements, the files that name it."""
    named: dict[str, list[str]] = {}
    """For each file that is no module, the paths of the Python files that it names, as written."""
    project_names: dict[str, list[str]] = {}
    """What each build file may call its project."""
    is_nested: bool = False
    """The project lies in another."""

    @property
    def scripts(self) -> list[str]:
        return [path for path, links in self.links.items() if links.is_script]
