"""Folders that are there before the ranks start, so that nobody races to make them."""

import posixpath
from pathlib import PurePosixPath

from gpulint.analysis.domain.events.files import Access, PathUsed
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const
from gpulint.analysis.queries.ranks.paths import is_same_path
from gpulint.analysis.queries.trace import Trace
from gpulint.source.launches import Folders, plain_word

MADE_BY_LAUNCHES = "each launch script sees to it that the folder is there"


def is_made_by_launches(trace: Trace, use: PathUsed) -> bool:
    launched = trace.launched
    given = {value for settings in launched.settings for _, value in settings}
    removals = (each for each in trace.events(PathUsed) if each.access in (Access.REMOVE, Access.DISCARD))
    if not launched.folders or any(each.serial < use.serial and is_same_path(each, use) for each in removals):
        return False
    return all(_is_among(use, each, given) for each in launched.folders)


def _is_among(use: PathUsed, folders: Folders, given: set[str]) -> bool:
    """A folder below one that the script makes is still raced for."""
    path, template = use.path, posixpath.normpath(template_of(use.path))
    for option in (each for each in path.marked(Trait.OPTION) if each.about in folders.options):
        is_default = isinstance(path, Const) and path.site is not None and option.site.holds(path.site)
        if is_default or template == "{}":
            return True
    alike = (PurePosixPath(each) for each in folders.paths if each.count("/") == template.count("/"))
    matching = (each for each in alike if each.match(template.replace("{}", "*")))
    return bool(template.strip("{}/.")) and any(_may_be_named_alike(each, template, given) for each in matching)


def _may_be_named_alike(made: PurePosixPath, template: str, given: set[str]) -> bool:
    """What the program computes of the name must be a variable of the script, or a value that it is given."""
    computed = (name for name, part in zip(made.parts, PurePosixPath(template).parts, strict=False) if "{}" in part)
    return all("$" in name or any(each and each in plain_word(name) for each in given) for name in computed)
