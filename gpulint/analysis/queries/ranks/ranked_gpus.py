"""Whether ranks have a GPU each, and whether a device is the same one for all of them."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.devices import GpuChosen
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.values import Device, Rank, Thing, contents_of
from gpulint.analysis.queries.trace import Trace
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


def is_fixed_gpu(device: Device) -> bool:
    """Its index is written in the code, with at most the CPU as a fallback, and no setting can change it."""
    if device.number is None or device.marks or device.borrowed or device.site is None:
        return False
    return device.sure or "torch.cuda.is_available" in uses_of(device.site.at(device.site.statement)).calls
