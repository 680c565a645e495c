"""For GPU406: every rank logs to a tracker's run that only the main process has opened."""

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.files import RunOpened, RunOpenedOnMain, RunUsed
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Const, Likely
from gpulint.analysis.queries.ranks.fields import tests_ranked_field
from gpulint.analysis.queries.ranks.processes import Ranks
from gpulint.analysis.queries.ranks.variation import may_part_ranks
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.others import TRACKER
from gpulint.rules.ranks.files.users import are_alternatives
from gpulint.rules.support.reporting import WARNING, Report, Results, calls_to
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    openings = _openings_on_main(trace) if trace.events(RunUsed) else []
    uses: dict[Site, dict[Site, RunUsed]] = {}
    for use in trace.events(RunUsed) if openings else ():
        earlier = (each for each in openings if each.process is use.process and each.serial < use.serial)
        opened = next((each for each in earlier if not are_alternatives(each.context, use.context)), None)
        if opened is not None and _is_reached_by_all(trace, use, opened) and not _may_be_replaced(trace, use.site):
            uses.setdefault(opened.site, {}).setdefault(use.site, use)
    for opening, found in uses.items():
        use, *others = found.values()
        yield Report(
            WARNING,
            use.site,
            f"{use.site.quote} runs on every rank, but only the main process has opened a run, so the others crash",
            "Put it under a test for the main process",
            [
                (opening, "opens the run on the main process alone"),
                *calls_to(use.frame, use.site, opening),
                *((each.site, "also on every rank") for each in others),
            ],
            explains=[each.site for each in others],
            reached_by=[use.context],
        )


def _openings_on_main(trace: Trace) -> list[Event]:
    """Empty if any call in sight may open a run on another rank, be it one that is switched off."""
    opened = trace.events(RunOpened)
    guarded = [each for each in opened if (guard := each.context.guard) and guard.main and guard.always_splits]
    calls = (Site(module, call) for module in trace.modules for call in occurrences_in(module).calls("init"))
    written = {each for each in calls if qualified_name(each) == TRACKER}
    if len(guarded) < len(opened) or not written <= {each.site for each in guarded}:
        return []
    return [each for each in (*guarded, *trace.events(RunOpenedOnMain)) if not each.context.fallback]


def _is_reached_by_all(trace: Trace, use: RunUsed, opened: Event) -> bool:
    context = use.context
    if context.guard is not None or context.fallback or may_part_ranks(context):
        return False
    if any(map(_may_be_caught, use.way_there)):
        return False
    further = (each for each in context.conditions() if not are_among([each], opened.context.conditions()))
    if any(map(_may_ask_for_run, further)) or tests_ranked_field(trace.project, context):
        return False
    return trace.once(Ranks).are_several(use)


def _may_be_replaced(trace: Trace, use: Site) -> bool:
    """The other ranks may get a stand-in for the library or for the function."""
    package, *_, function = qualified_name(use).split(".")
    for found in map(occurrences_in, trace.modules):
        members = [each for each in found.attributes(function) if nodes.last_name(each.value) == package]
        values = (each.value for each in found.assignments_to([*found.names(package), *members]))
        if not all(isinstance(each, nodes.Constant) for each in values):
            return True
    return False


def _may_be_caught(site: Site) -> bool:
    """The library raises an error of its own."""
    blocks = (each for each in site.around if isinstance(each, (nodes.Try, nodes.With)))
    return any(isinstance(each, nodes.Try) or "suppress" in uses_of(site.at(each)).called for each in blocks)


def _may_ask_for_run(test: Condition) -> bool:
    """Anything but a count of steps or a plain option may have another answer where there is no run."""
    if isinstance(test.value, (Const, Likely)) or test.by_raising:
        return False
    node = test.site.node
    if isinstance(node, nodes.Compare):
        counted = node.operands[0]
        return not (node.operators == ["=="] and isinstance(counted, nodes.Binary) and counted.operator == "%")
    return nodes.dotted(node) is None or not test.value.marked(Trait.OPTION)
