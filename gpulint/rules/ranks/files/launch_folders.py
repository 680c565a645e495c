"""Folders that are there before the ranks start, so that nobody races to make them."""

import posixpath
from pathlib import PurePosixPath

from gpulint.analysis.domain.events.files import PathUsed
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const
from gpulint.analysis.queries.trace import Trace
from gpulint.source.launches import Folders

MADE_BY_LAUNCHES = "each launch script sees to it that the folder is there"


def is_made_by_launches(trace: Trace, use: PathUsed) -> bool:
    return bool(trace.launched.folders) and all(_is_among(use, each) for each in trace.launched.folders)


def _is_among(use: PathUsed, folders: Folders) -> bool:
    """A folder below one that the script makes is still raced for."""
    path, template = use.path, posixpath.normpath(template_of(use.path))
    for option in (each for each in path.marked(Trait.OPTION) if each.about in folders.options):
        is_default = isinstance(path, Const) and path.site is not None and option.site.holds(path.site)
        if is_default or template == "{}":
            return True
    alike = (PurePosixPath(each) for each in folders.paths if each.count("/") == template.count("/"))
    return bool(template.strip("{}/.")) and any(each.match(template.replace("{}", "*")) for each in alike)
