"""For GPU301: indices that count physical GPUs, though the mask has renumbered them."""

from gpulint.analysis.domain.events import GpuChosen, Wrapped
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Device, Value, gpu_number_of
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support.masks import Mask
from gpulint.rules.support.reporting import ERROR, WARNING, Report, fix
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_RENUMBERED = "Count from 0: CUDA renumbers the visible GPUs in the order of the mask"


def beyond_mask(trace: Trace, mask: Mask, site: Site, values: list[Value]) -> Report | None:
    numbers = [number for value in values if (number := gpu_number_of(value)) is not None]
    if not numbers or max(numbers) < len(mask.gpus):
        return None
    repair = _renumber(trace, values, mask, site)
    left = "GPU 0" if len(mask.gpus) == 1 else f"GPUs 0 to {len(mask.gpus) - 1}"
    message = f"{site.quote} asks for GPU {max(numbers)}, but `CUDA_VISIBLE_DEVICES={mask.value}` leaves only {left}"
    return Report(
        ERROR if mask.sure else WARNING, site, message, _RENUMBERED, [(mask.place, "the mask is set here")], repair
    )


def _renumber(trace: Trace, values: list[Value], mask: Mask, site: Site) -> Proposal | None:
    edits: list[Edit] = []
    for value in values:
        number, spelled = gpu_number_of(value), value.site if isinstance(value, (Const, Device)) else None
        if str(number) not in mask.gpus or spelled is None or spelled.module is not site.module:
            return None
        if not isinstance(spelled.node, nodes.Constant):
            return None
        position = mask.gpus.index(str(number))
        is_text = isinstance(spelled.node.value, str)
        edits.append(
            expressions.requote(*spelled, f"cuda:{position}")
            if is_text
            else expressions.replace_with(*spelled, str(position))
        )
    # Numbers kept in a variable may also feed the mask itself.
    statement = nodes.enclosing_statements(site.module, edits[0].start)[-1]
    is_in_place = statement.start <= site.node.start < statement.end and not isinstance(
        getattr(statement, "value", None), (nodes.Constant, nodes.Display)
    )
    is_literal_mask = isinstance(mask.place, Site) and mask.value in _constants_in(mask.place)
    if isinstance(mask.place, Site) and not is_in_place and not is_literal_mask:
        return None
    is_safe = mask.sure and isinstance(mask.place, Site) and not _leaves_physical_index(trace, mask)
    return fix(
        "count from 0", *edits, needs=[Precondition("every index counts physical GPUs under this mask", is_safe)]
    )


def _constants_in(site: Site) -> list[object]:
    return [each.value for each in nodes.walk(site.node) if isinstance(each, nodes.Constant)]


def _leaves_physical_index(trace: Trace, mask: Mask) -> bool:
    """Under the mask `1,2`, a `cuda:1` is valid and so not renumbered, though it may mean the first GPU."""
    ambiguous = {
        int(gpu) for place, gpu in enumerate(mask.gpus) if gpu.isdecimal() and place != int(gpu) < len(mask.gpus)
    }
    return any(each.device.number in ambiguous for each in trace.events(GpuChosen))


def shared_option(event: Wrapped | GpuChosen, ids: Value, site: Site | None = None) -> Report | None:
    if event.mask is None or event.mask.detail is None or event.context.fallback:
        return None
    in_mask = {mark.about for mark in event.mask.detail.marked(Trait.OPTION)}
    shared = sorted(str(mark.about) for mark in history([ids]) if mark.trait is Trait.OPTION and mark.about in in_mask)
    if not shared:
        return None
    site = site or (
        ids.site if isinstance(ids, Device) and ids.site and not isinstance(ids.index, Const) else event.site
    )
    message = (
        f"{site.quote} repeats the option `{shared[0]}`, which also sets `CUDA_VISIBLE_DEVICES`, so it crashes unless "
        "the GPUs are counted from 0"
    )
    return Report(WARNING, site, message, _RENUMBERED, [(event.mask.site, "the mask is set here")])
