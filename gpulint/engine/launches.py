"""Matches the launches found in scripts and notebooks with the project's modules."""

import posixpath
from collections.abc import Mapping

from msgspec.structs import replace

from gpulint.diagnostics import Span
from gpulint.engine.reading.summaries import Summary
from gpulint.semantic.project import Launched, LaunchMask
from gpulint.source.launches import Launch, RankCount
from gpulint.source.shell import UNKNOWN


def launches_by_module(summaries: Mapping[str, Summary], places: Mapping[str, str]) -> dict[str, Launched]:
    """`places` maps where a module lies to its path."""
    launches: dict[str, list[tuple[str, Launch]]] = {}
    for file, summary in summaries.items():
        if summary.own_mask:
            launches.setdefault(file, []).append((file, Launch(file, "", summary.own_mask)))
        for launch in summary.launches:
            candidates = _candidates(launch, posixpath.dirname(file), places)
            for module in candidates:
                launches.setdefault(module, []).append(
                    (file, launch if len(candidates) == 1 else replace(launch, mask=None))
                )
    return {module: _together(found) for module, found in launches.items()}


def _together(launches: list[tuple[str, Launch]]) -> Launched:
    masks = [
        LaunchMask(each.mask.value, Span(file, each.mask.start, each.mask.end)) for file, each in launches if each.mask
    ]
    counts = {each.ranks for _, each in launches}
    return Launched(
        tuple(masks) if len(masks) == len(launches) else (),
        on_several_ranks=RankCount.SEVERAL in counts,
        on_one_rank=RankCount.ONE in counts,
        sharded=any(each.sharded for _, each in launches),
    )


def _candidates(launch: Launch, script_folder: str, places: Mapping[str, str]) -> set[str]:
    """A script may be started from its own folder or from any above, and `$HERE/` may mean any of them."""
    written = posixpath.join(launch.folder, launch.program)
    if UNKNOWN in written:
        written = written.rpartition(UNKNOWN)[2].partition("/")[2]
    parts = script_folder.split("/") if script_folder else []
    bases = ("/".join(parts[:length]) for length in range(len(parts) + 1))
    paths = (posixpath.normpath(posixpath.join(base, written)) for base in bases)
    return {places[path] for path in paths if path in places}
