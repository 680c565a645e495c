"""Matches the launches found in scripts and notebooks with the project's modules."""

import posixpath
from collections.abc import Mapping

from gpulint.analysis.project import LaunchMask
from gpulint.diagnostics import Span
from gpulint.engine.summaries import Summary
from gpulint.source.launches import Launch, Mask
from gpulint.source.shell import UNKNOWN


def launch_masks(summaries: Mapping[str, Summary], places: Mapping[str, str]) -> dict[str, list[LaunchMask]]:
    """The masks of each module whose every known launch sets one. `places` maps where a module lies to its path."""
    launches: dict[str, list[tuple[str, Mask | None]]] = {}
    for file, summary in summaries.items():
        if summary.own_mask:
            launches.setdefault(file, []).append((file, summary.own_mask))
        for launch in summary.launches:
            candidates = _candidates(launch, posixpath.dirname(file), places)
            for module in candidates:
                launches.setdefault(module, []).append((file, launch.mask if len(candidates) == 1 else None))
    return {
        module: [LaunchMask(mask.value, Span(file, mask.start, mask.end)) for file, mask in found if mask]
        for module, found in launches.items()
        if all(mask for _, mask in found)
    }


def _candidates(launch: Launch, script_folder: str, places: Mapping[str, str]) -> set[str]:
    """A script may be started from its own folder or from any above, and `$HERE/` may mean any of them."""
    written = posixpath.join(launch.folder, launch.program)
    if UNKNOWN in written:
        written = written.rpartition(UNKNOWN)[2].partition("/")[2]
    parts = script_folder.split("/") if script_folder else []
    bases = ("/".join(parts[:length]) for length in range(len(parts) + 1))
    paths = (posixpath.normpath(posixpath.join(base, written)) for base in bases)
    return {places[path] for path in paths if path in places}
