"""Which releases of a library the project allows."""

from collections.abc import Iterable

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from gpulint.analysis.queries.trace import Trace

LIGHTNING = ("lightning", "pytorch-lightning")


def excludes(trace: Trace, packages: Iterable[str], release: str) -> bool:
    """Whether the project pins one of the packages to something older than `release`."""
    limit = Version(release)
    for requirement in (each for package in packages for each in trace.project.requirements(package)):
        try:
            bounds = [(each.operator, Version(each.version.removesuffix(".*"))) for each in SpecifierSet(requirement)]
        except (InvalidSpecifier, InvalidVersion):
            continue
        for operator, version in bounds:
            if (operator in ("==", "===", "<=", "~=") and version < limit) or (operator == "<" and version <= limit):
                return True
    return False
