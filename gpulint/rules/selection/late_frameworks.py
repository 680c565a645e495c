"""For GPU304: a model is put on the current GPU before the framework that selects each rank's own has started."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import Placement, UnselectedGpuUsed
from gpulint.analysis.domain.events.frameworks import FrameworkStarted
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.values import Likely
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.ranks.processes import has_own_mask
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.accelerate import STATES
from gpulint.libraries.names import last_part
from gpulint.libraries.others import DEVICE_SELECTORS
from gpulint.libraries.transformers import ARGUMENT_CLASSES, ARGUMENT_PARSERS
from gpulint.rules.support.reporting import NOTE, WARNING, Report, Results
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of, uses_in
from gpulint.syntax import nodes

_STARTERS = frozenset(map(last_part, STATES | ARGUMENT_CLASSES))


def moved_before_framework(trace: Trace) -> Results:
    start = next(iter(trace.events(FrameworkStarted)), None)
    if start is None or start.context.fallback or trace.launched.has_one_gpu_each:
        return
    early = {each.site for each in trace.events(UnselectedGpuUsed) if each.serial < start.serial}
    moves = (each for each in trace.events(Placement) if each.serial < start.serial and each.site in early)
    found = [each for each in moves if _moves_model(each) and _is_made_by_all(each, start)]
    if found and not _may_select_earlier(trace, start):
        move, *others = found
        yield Report(
            WARNING if trace.launched.on_several_ranks else NOTE,
            move.site,
            f"{move.site.quote} runs before each rank's GPU is selected, so all ranks put their copy on GPU 0",
            "Leave the move to the framework, or make it afterwards, to the framework's `device`",
            [(start.site, "selects the GPU only here"), *((each.site, "also too early") for each in others[:3])],
            explains=[each.site for each in others],
            reached_by=[move.context],
        )


def _moves_model(move: Placement) -> bool:
    name = nodes.last_name(move.site.receiver)
    return is_module(move.subject) or name == "from_pretrained" or (move.subject is not None and names.is_model(name))


def _is_made_by_all(move: Placement, start: FrameworkStarted) -> bool:
    """A test of its own may keep the move for runs on one GPU."""
    context = move.context
    if move.process is not start.process or context.guard is not None or context.fallback or has_own_mask(move):
        return False
    shared = set(start.context.conditions())
    return all(each in shared or each.by_raising or isinstance(each.value, Likely) for each in context.conditions())


def _may_select_earlier(trace: Trace, start: FrameworkStarted) -> bool:
    """By hand, or through a framework's object that the trace has not seen being made."""
    if Milestone.DEVICE_SELECTED in start.process or trace.mentions("set_device", "init_dist", *ARGUMENT_PARSERS):
        return True
    seen = {each.site.node for each in trace.events(FrameworkStarted)}
    for module in trace.modules:
        uses, found = uses_in(module), occurrences_in(module)
        bases = (
            base for each in scope_of(module).definitions if isinstance(each, nodes.ClassDef) for base in each.bases
        )
        if not DEVICE_SELECTORS.isdisjoint(uses.packages) or not _STARTERS.isdisjoint(map(nodes.last_name, bases)):
            return True
        if not seen.issuperset(call for name in _STARTERS & uses.called for call in found.calls(name)):
            return True
    return False
