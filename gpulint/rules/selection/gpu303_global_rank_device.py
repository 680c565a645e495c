"""The job-wide rank is used as a GPU index, or the local rank as the job-wide one."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.devices import GpuChosen, MaskSet
from gpulint.analysis.domain.events.ranks import GroupCall, GroupStarted
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.values import Rank, Value, contents_of
from gpulint.analysis.guesses.ranks import asks_if_group_runs, offers_machines
from gpulint.analysis.queries.switches import is_dormant
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions, imports, surgery
from gpulint.libraries.torch.distributed import THIS_MACHINE, RankScope
from gpulint.rules.proposals import Proposal
from gpulint.rules.selection.local_for_global import local_rank_for_job
from gpulint.rules.support.reporting import NOTE, WARNING, Fact, Report, Results, fix, unproved
from gpulint.semantic.scopes import qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ONE_MACHINE = "has its ranks meet on its own machine"
_FROM_TORCHRUN = 'int(os.environ["LOCAL_RANK"])'
_LOCAL_COUNTERPARTS = {
    "SLURM_PROCID": 'int(os.environ["SLURM_LOCALID"])',
    "OMPI_COMM_WORLD_RANK": 'int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])',
    "process_index": "local_process_index",
    "global_rank": "local_rank",
}


class _Use(NamedTuple):
    site: Site
    gpu: Value | None
    event: Event


def check(trace: Trace) -> Results:
    if "MASTER_ADDR" in trace.uses.strings and not trace.uses.strings.isdisjoint(THIS_MACHINE):
        yield Fact(_ONE_MACHINE)
    yield from local_rank_for_job(trace)
    by_rank: dict[Site, list[_Use]] = {}
    for use in _uses(trace):
        if isinstance(use.gpu, Rank) and use.gpu.scope is RankScope.GLOBAL and not is_dormant(use.event.context):
            by_rank.setdefault(use.gpu.site, []).append(use)
    for origin, uses in by_rank.items():
        if _is_asked_before_group(trace, origin):
            continue
        first, *others = dict.fromkeys(each.site for each in uses)
        local, sets_mask = _local_counterpart(origin), any(isinstance(each.event, MaskSet) for each in uses)
        report = Report(
            WARNING,
            first,
            f"{first.quote} picks a GPU by the job-wide rank, which is out of range on every machine but the first",
            f"Use the local rank, `{local or _FROM_TORCHRUN}`",
            [(origin, "the job-wide rank"), *((each, "and used here") for each in others[:3])],
            _use_local_rank([first, *others]) if local is None and not sets_mask else None,
        )
        harmful = (each for each in uses if _takes_effect(each) and not _is_for_one_launcher(trace, each, origin))
        if (use_on_several := next(harmful, None)) is not None and _spans_machines(trace, origin):
            yield replace(report, unless=(_ONE_MACHINE,), reached_by=[use_on_several.event.context])
        yield replace(report, severity=NOTE)


def _uses(trace: Trace) -> Iterator[_Use]:
    for chosen in trace.events(GpuChosen):
        if not chosen.context.fallback:
            yield _Use(chosen.device.site or chosen.site, chosen.device.index, chosen)
    for wrapped in trace.events(Wrapped):
        call = wrapped.wrap.call
        ids = call.get(1, "device_ids")
        yield from (_Use(call.site_of(1, "device_ids"), each, wrapped) for each in (contents_of(ids) if ids else ()))
        if (output := call.keywords.get("output_device")) is not None:
            yield _Use(call.site_of(None, "output_device"), output, wrapped)
    yield from (_Use(each.site, each.value, each) for each in trace.events(MaskSet) if not each.context.fallback)


def _is_asked_before_group(trace: Trace, origin: Site) -> bool:
    """A helper asks the group only if there is one, and is called before it starts, so its other answer counts."""
    asked = [each for each in trace.events(GroupCall) if each.site == origin]
    starts = trace.events(GroupStarted)
    return bool(asked and starts) and all(
        each.serial < starts[0].serial
        and not each.context.is_assumed
        and any(asks_if_group_runs(uses_of(test.site)) for test in each.context.conditions())
        for each in asked
    )


def _spans_machines(trace: Trace, origin: Site) -> bool:
    """This very program is launched on several, or it, or the code that finds its rank, asks how many there are."""
    launched = trace.launched
    if launched.on_one_machine or launched.on_several_machines:
        return launched.on_several_machines
    if trace.project.is_snippet:
        return True
    finder = uses_of(origin.at(origin.function or origin.statement))
    return trace.is_program and (offers_machines(trace.uses) or offers_machines(finder))


def _takes_effect(use: _Use) -> bool:
    """`torch.device` accepts any index."""
    return not isinstance(use.event, GpuChosen) or qualified_name(use.event.site) != "torch.device"


def _is_for_one_launcher(trace: Trace, use: _Use, origin: Site) -> bool:
    """Another branch starts the group in another way, which may be the one for several machines."""
    if _local_counterpart(origin) is not None:
        return False
    starts = (each for each in trace.events(GroupStarted) if each.process is use.event.process)
    return any(contradict(each.context.conditions(), use.event.context.conditions()) for each in starts)


def _local_counterpart(origin: Site) -> str | None:
    if isinstance(origin.node, nodes.Binary):
        return "rank % torch.cuda.device_count()"
    spelled = uses_of(origin).words | uses_of(origin).strings
    return next((local for name, local in _LOCAL_COUNTERPARTS.items() if name in spelled), None)


def _use_local_rank(sites: list[Site]) -> Proposal | None:
    edits: set[Edit] = set()
    for site in sites:
        index = _index_in(site.node)
        if index is None:
            return None
        environment, name = imports.spell(site, "os", "environ"), surgery.quoted_inside(site, "LOCAL_RANK")
        edits.update(environment.edits)
        edits.add(expressions.replace_with(site.module, index, f"int({environment.code}[{name}])"))
    needs = unproved("the launcher sets `LOCAL_RANK`")
    if len({site.module for site in sites}) > 1:
        needs += unproved("every caller of the edited code passes it the rank")
    return fix("use the local rank that torchrun sets", *edits, needs=needs)


def _index_in(node: nodes.Node) -> nodes.Node | None:
    if isinstance(node, nodes.FormattedText):
        return node.parts[-1]
    if isinstance(node, nodes.Display):
        return node.items[0] if len(node.items) == 1 else None
    is_rank_itself = isinstance(node, (nodes.Name, nodes.Attribute)) or (
        isinstance(node, nodes.Call) and not node.arguments
    )
    return node if is_rank_itself else None
