"""Describes an exception: where the user's code was, and whether devices are to blame."""

import os
import re
import sys
import traceback
from typing import TypedDict

from gpulint.verify.runtime.events import ACCOUNT, Finding
from gpulint.verify.runtime.scene import Scene, history
from gpulint.verify.runtime.sites import Site, is_ours

DESCRIPTION = "_gpulint_description"
"""The attribute of a re-raised exception that holds the description of the original."""

_ABOUT_ANOTHER_PROCESS = {"ProcessRaisedException", "ProcessExitedException", "ChildFailedError"}
_LOST_PEER = re.compile("Connection (closed|reset) by peer|Broken pipe|remote process exited")
_NEEDS_REAL_CUDA = re.compile(
    "not compiled with CUDA|no NVIDIA driver|dummy base class|ATen_cuda|_cuda_[a-z]|from the '(CUDA|CPU)' backend"
    "|libcuda|[Tt]riton|must be a CUDA tensor|not implemented for '(Half|BFloat16)'|_cpu. not implemented for"
    "|not implemented on the CPU|not linked with support for cuda|ProcessGroupGloo|[Gg]loo does not|CUDA graph"
)


class Crash(TypedDict):
    summary: str
    site: Site | None
    finding: Finding | None
    """Set when the exception itself shows that devices are to blame."""
    suspect: Finding | None
    """What to report if the crash goes away without DataParallel's replicas."""
    cause: str
    """`no-torch`, `echo` (of another process's crash), `limit` (of logical GPUs), or empty."""
    rank: int | None
    path: str | None


def describe(error: BaseException) -> Crash:
    known: Crash | None = getattr(error, DESCRIPTION, None)
    scene = Scene(error, [step for step in traceback.walk_tb(error.__traceback__) if not is_ours(step[0])])
    if known:
        for part in (known, known["finding"], known["suspect"]):
            if part and not part["site"]:  # the replica ran library code only
                part["site"] = scene.site
        return known
    crash = Crash(
        summary=scene.summary,
        site=scene.site,
        finding=None,
        suspect=None,
        cause=_cause(error),
        rank=_rank(),
        path=_path(error),
    )
    if crash["cause"] == "no-torch":
        crash["summary"] = f"{sys.executable} has no torch"
    if "gpulint.verify.runtime.mode" in sys.modules and not crash["cause"]:
        from gpulint.verify.runtime.failures import diagnosis

        crash["finding"] = getattr(error, ACCOUNT, None) or diagnosis.explain(scene)
        crash["suspect"] = None if crash["finding"] else diagnosis.suspect_replication(scene)
    if error.__cause__ not in (None, error) and error.__cause__ and not crash["finding"]:
        crash["finding"] = describe(error.__cause__)["finding"]
    return crash


def _rank() -> int | None:
    given = os.environ.get("RANK", os.environ.get("LOCAL_RANK", ""))
    return int(given) if history.rank is None and given.isdecimal() else history.rank


def _path(error: BaseException) -> str | None:
    path = error.filename if isinstance(error, OSError) else None
    return os.path.abspath(os.fsdecode(path)) if isinstance(path, str | bytes | os.PathLike) else None


def _cause(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return "no-torch"
    if type(error).__name__ in _ABOUT_ANOTHER_PROCESS or _LOST_PEER.search(str(error)):
        return "echo"
    machine = sys.modules.get("gpulint.verify.runtime.devices.machine")
    is_limit = _NEEDS_REAL_CUDA.search(str(error)) or _is_gap_in_stand_ins(error)
    return "limit" if machine and machine.IS_LOGICAL and is_limit else ""


def _is_gap_in_stand_ins(error: BaseException) -> bool:
    """Whether the program used what stands in for CUDA in a way that only the real thing allows."""
    innermost = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1:]
    modules = [
        *(frame.f_globals.get("__name__", "") for frame in innermost),
        type(getattr(error, "obj", None)).__module__,
    ]
    is_ours = any(module.startswith("gpulint.verify.runtime.logical") for module in modules)
    return is_ours and isinstance(error, AttributeError | NotImplementedError | KeyError)
