"""Which releases of a library the project allows."""

from collections.abc import Iterable

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from gpulint.analysis.queries.trace import Trace
from gpulint.syntax.sites import Site

LIGHTNING = ("lightning", "pytorch-lightning")


def specifiers(trace: Trace, site: Site, package: str) -> set[str]:
    """Those that may govern the code at the site, or the module that the trace came there from."""
    paths = (trace.module.path, site.module.path)
    return {each for path in paths for each in trace.project.requirements(package, path)}


def excludes(trace: Trace, site: Site, packages: Iterable[str], release: str) -> bool:
    """Whether one of the packages is pinned to something older than `release` for the code at the site."""
    limit = Version(release)
    for requirement in (each for package in packages for each in specifiers(trace, site, package)):
        # Older installers accept a build's label, as in `~=1.13.0+cu116`, with any operator.
        public = ",".join(each.partition("+")[0] for each in requirement.split(","))
        try:
            bounds = [(each.operator, Version(each.version.removesuffix(".*"))) for each in SpecifierSet(public)]
        except (InvalidSpecifier, InvalidVersion):
            continue
        for operator, version in bounds:
            if (operator in ("==", "===", "<=", "~=") and version < limit) or (operator == "<" and version <= limit):
                return True
    return False
