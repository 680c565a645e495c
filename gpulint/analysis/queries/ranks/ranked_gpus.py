"""Whether ranks have a GPU each, and whether a device is the same one for all of them."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.devices import GpuChosen
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.values import Const, Device, Rank, Thing, contents_of
from gpulint.analysis.queries.trace import Trace, between
from gpulint.semantic.scopes import uses_of
from gpulint.syntax.sites import Site


def ranked_choice(trace: Trace, event: Event) -> Site | None:
    """Where the event's process picks a GPU by its rank. That shows that it sees its peers' GPUs too."""
    return trace.once(_ranked_choices).get(id(event.process))


def _ranked_choices(trace: Trace) -> dict[int, Site]:
    found: dict[int, Site] = {}
    for chosen in trace.events(GpuChosen):
        if isinstance(chosen.device.index, Rank) and not chosen.context.fallback:
            found.setdefault(id(chosen.process), chosen.site)
    for wrapped in trace.events(Wrapped):
        call = wrapped.wrap.call
        if any(isinstance(each, Rank) for each in contents_of(call.get(1, "device_ids") or Thing())):
            found.setdefault(id(wrapped.process), call.site_of(1, "device_ids"))
    return found


def may_own_fixed_gpu(trace: Trace, event: Event) -> bool:
    """The launch shows each rank another GPU, or this process has joined as a fixed rank and speaks for no other."""
    starts = between(trace.events(GroupStarted), -1, event.serial)
    ranks = [each.call.get(4, "rank") for each in starts if each.process is event.process and not each.context.fallback]
    return trace.launched.has_one_gpu_each or any(
        isinstance(each, Const) and each.sure and each.value != -1 for each in ranks[-1:]
    )


def is_fixed_gpu(device: Device) -> bool:
    """Its index is written in the code, with at most the CPU as a fallback, and no setting can change it."""
    if device.number is None or device.marks or device.borrowed or device.site is None:
        return False
    return device.sure or "torch.cuda.is_available" in uses_of(device.site.at(device.site.statement)).calls
