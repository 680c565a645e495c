"""An NCCL process uses its current GPU without ever choosing one."""

from gpulint.analysis.domain.events import CurrentDeviceUsed, Milestone
from gpulint.analysis.domain.values import Const, Happened
from gpulint.analysis.queries.processes import has_own_mask, may_select_device
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import ERROR, WARNING, Fact, Report, Results
from gpulint.semantic.scopes import name_at


def check(trace: Trace) -> Results:
    if may_select_device(trace):
        yield from (Fact(_chosen_for(module.path)) for module in trace.modules)
        return
    uses: dict[Happened, list[CurrentDeviceUsed]] = {}
    for use in trace.events(CurrentDeviceUsed):
        group = use.process.get(Milestone.NCCL)
        if isinstance(group, Happened) and not has_own_mask(use) and not use.context.fallback and use.group is not None:
            uses.setdefault(group, []).append(use)
    for group, found in uses.items():
        is_bound = isinstance(group.detail, Const) and group.detail.value
        moves = [each for each in found if name_at(each.site) not in ("barrier", "pin_memory", "synchronize")]
        if is_bound and not moves:
            continue
        use = (moves or found)[0]
        outcome = (
            "and the job hangs or NCCL reports a duplicate GPU"
            if moves
            else "which costs it memory and can hang the job"
        )
        yield Report(
            ERROR if moves else WARNING,
            group.site,
            f"no process selects its GPU, so {use.site.quote} means GPU 0 on every rank, {outcome}",
            "Call `torch.cuda.set_device(local_rank)` before `init_process_group`",
            [(use.site, "uses the current GPU")],
            unless=(_chosen_for(group.site.module.path),)
            if group.site.module is not trace.module or use.frame.function is not None
            else (),
            explains=[each.site for each in found],
        )


def _chosen_for(path: str) -> str:
    return f"a caller selects the GPU:{path}"
