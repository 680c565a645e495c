"""The job-wide rank is used as a GPU index."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import GpuChosen, MaskSet
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.values import Rank, contents_of
from gpulint.analysis.guesses.ranks import counts_machines
from gpulint.analysis.queries.switches import is_dormant
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions, imports, surgery
from gpulint.libraries.torch.distributed import THIS_MACHINE, RankScope
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import NOTE, WARNING, Fact, Report, Results, fix, unproved
from gpulint.semantic.effects import Effect
from gpulint.semantic.project import Launched
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ONE_MACHINE = "has its ranks meet on its own machine"
_SEVERAL_MACHINES = "counts its machines"
_FROM_TORCHRUN = 'int(os.environ["LOCAL_RANK"])'
_LOCAL_COUNTERPARTS = {
    "SLURM_PROCID": 'int(os.environ["SLURM_LOCALID"])',
    "OMPI_COMM_WORLD_RANK": 'int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])',
    "process_index": "local_process_index",
    "global_rank": "local_rank",
}


def check(trace: Trace) -> Results:
    if "MASTER_ADDR" in trace.uses.strings and not trace.uses.strings.isdisjoint(THIS_MACHINE):
        yield Fact(_ONE_MACHINE)
    if "distributed" in trace.uses.words and counts_machines(trace.uses):
        yield Fact(_SEVERAL_MACHINES)
    uses = [
        (each.device.site or each.site, each.device.index, each.context)
        for each in trace.events(GpuChosen)
        if not each.context.fallback
    ]
    for wrapped in trace.events(Wrapped):
        ids = wrapped.wrap.call.get(1, "device_ids")
        site = wrapped.wrap.call.site_of(1, "device_ids")
        uses += [(site, each, wrapped.context) for each in (contents_of(ids) if ids else ())]
        if (output := wrapped.wrap.call.keywords.get("output_device")) is not None:
            uses.append((wrapped.wrap.call.site_of(None, "output_device"), output, wrapped.context))
    masks = [(each.site, each.value, each.context) for each in trace.events(MaskSet) if not each.context.fallback]
    uses += masks
    by_rank: dict[Site, list[Site]] = {}
    for site, index, context in uses:
        if isinstance(index, Rank) and index.scope is RankScope.GLOBAL and not is_dormant(context):
            by_rank.setdefault(index.site, []).append(site)
    for origin, sites in by_rank.items():
        first, *others = dict.fromkeys(sites)
        local = _local_counterpart(origin)
        report = Report(
            WARNING,
            first,
            f"{first.quote} picks a GPU by the job-wide rank, which is out of range on every machine but the first",
            f"Use the local rank, `{local or _FROM_TORCHRUN}`",
            [(origin, "the job-wide rank"), *((each, "and used here") for each in others[:3])],
            _use_local_rank([first, *others]) if local is None and not masks else None,
        )
        project, launched = trace.project, trace.launched
        # The machines are offered for training. A tool that only evaluates needs a launch of its own.
        is_job = launched != Launched() or not trace.is_program or trace.may(Effect.RUNS_BACKWARD)
        is_offered = project.is_snippet or (project.offers_several_machines and is_job)
        if not launched.on_one_machine:
            yield replace(report, requires=() if is_offered else (_SEVERAL_MACHINES,), unless=(_ONE_MACHINE,))
        yield replace(report, severity=NOTE)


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
