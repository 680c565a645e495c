"""Whether a project evidently runs a line on several ranks, or offers to."""

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.data import LoaderSharded, PreparedIteration
from gpulint.analysis.domain.events.frameworks import Prepared, TrainerBuilt
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.events.training import Backward, OptimizerMade
from gpulint.analysis.domain.events.wrappers import Fitted, Wrapped
from gpulint.analysis.domain.values import Happened, Route, Value, text_of
from gpulint.analysis.queries.trace import Trace
from gpulint.analysis.queries.usage import is_commanded
from gpulint.semantic.project import Standing
from gpulint.source.kinds import is_notebook

_MAKES_JOB: tuple[type[Event], ...] = (GroupStarted, Wrapped, Prepared)
_TRAINS: tuple[type[Event], ...] = (Backward, OptimizerMade, TrainerBuilt)
_DIVIDES_DATA: tuple[type[Event], ...] = (LoaderSharded, PreparedIteration)


def lacks_sign_of_ranks(trace: Trace, route: Route, always_fails_on_them: bool) -> bool:
    """Code for Accelerate, or behind an option, also serves one process, and many projects never start more."""
    if trace.launched.on_several_ranks or trace.events(Fitted):
        return False
    if route.is_assumed and trace.project.standing(trace.module.path) is Standing.OF_LIBRARY:
        return False  # its users choose
    if route.is_assumed and trace.launched.is_shown_alone and not always_has_ranks(trace):
        return True  # its `main` is run by a library, as Fire's is
    is_left_out = trace.once(_is_left_out)
    is_passed_over = is_left_out or trace.launched.is_shown_alone or _is_lone_notebook(trace)
    if not any(map(trace.events, _MAKES_JOB)):
        return is_passed_over and not route.is_assumed  # else a helper or a callback, for ranks that others start
    if route.is_assumed:
        return not always_fails_on_them or not (trace.events(GroupStarted) or _own_wrappers(trace))
    if trace.once(_starts_ranks):
        return False
    trains = any(map(trace.events, _TRAINS))
    if trace.once(_needs_launcher):
        return is_left_out or (is_passed_over and not trains)
    return is_passed_over or not trains or not (_own_wrappers(trace) or _shares_training(trace))


def keeps_to_one_gpu(trace: Trace) -> bool:
    """It always gives itself the same single GPU, which no two ranks can share under NCCL."""
    masks = [each.process.get(Milestone.MASK) for each in trace.events(GroupStarted) if each.is_nccl]
    return bool(masks) and all(map(_is_one_fixed_gpu, masks))


def _is_one_fixed_gpu(mask: Value | None) -> bool:
    if not isinstance(mask, Happened) or mask.route.is_optional or mask.detail is None:
        return False
    return mask.detail.sure and (text_of(mask.detail) or "").isdecimal()


def always_has_ranks(trace: Trace) -> bool:
    return trace.once(_starts_ranks) or trace.once(_needs_launcher)


def _is_left_out(trace: Trace) -> bool:
    """The project writes down launches on several ranks, and none leads to this program."""
    project, path = trace.project, trace.module.path
    return bool(project.offered.launched_folders) and not (project.may_run_in_job(path) or is_commanded(project, path))


def _is_lone_notebook(trace: Trace) -> bool:
    return is_notebook(trace.module.path) and "notebook_launcher" not in trace.uses.called


def _starts_ranks(trace: Trace) -> bool:
    return bool(trace.events(Fitted)) or any(Milestone.SPAWNED in each.process for each in trace.events(GroupStarted))


def _needs_launcher(trace: Trace) -> bool:
    if any(Milestone.GROUP_REQUIRED in each.process for each in trace.events(GroupStarted)):
        return True
    return any(each.context.condition is None and not each.context.is_assumed for each in _own_wrappers(trace))


def _own_wrappers(trace: Trace) -> list[Wrapped]:
    """Those that need a process group."""
    strategies = ((each, each.wrap.strategy) for each in trace.events(Wrapped))
    return [each for each, strategy in strategies if not strategy.splits_batch and not strategy.by_framework]


def _shares_training(trace: Trace) -> bool:
    """A framework runs the loop, or gets both the model and its data."""
    is_wrapped = any(each.wrap.strategy.by_framework for each in trace.events(Wrapped))
    return bool(trace.events(TrainerBuilt)) or (is_wrapped and any(map(trace.events, _DIVIDES_DATA)))
