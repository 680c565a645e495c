"""Fixes for a tensor that a constructor stores: make it follow the module, or bring it to where each use needs it."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.devices import ConstantRead, Moved, Placement
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.objects import Stored, Tensor
from gpulint.analysis.domain.values import Device, Kind
from gpulint.analysis.queries.anchors.choosing import PROVED_BY_USE
from gpulint.analysis.queries.placements import is_only_met
from gpulint.analysis.queries.tensors import is_on_compute_device
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions, surgery
from gpulint.libraries.words import words
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support.placing import attributes, grounds
from gpulint.rules.support.reporting import Fact, fix, unproved
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOVES_AWAY = "may move a model elsewhere than to the current GPU"
_ONLY_TENSORS_HAVE = words("numpy item tolist detach data clone")
_RECORD_GRAPHS = words("CUDAGraph make_graphed_callables")
_RECORDS_GRAPH = "may record a CUDA graph"
_STAYS_ON_GPU = Precondition(
    "neither the model nor a copy of it goes to another device, where the constant would follow", unless=(_MOVES_AWAY,)
)
MAY_COPY = Precondition("no CUDA graph, which cannot copy from the CPU, records a use", unless=(_RECORDS_GRAPH,))


def stated_by(trace: Trace) -> Iterator[Fact]:
    if not trace.uses.words.isdisjoint(_RECORD_GRAPHS):
        yield Fact(_RECORDS_GRAPH)
    if not _leaves_models_on_gpu(trace):
        yield Fact(_MOVES_AWAY)


def _leaves_models_on_gpu(trace: Trace) -> bool:
    """Whether each move is shown to be of a tensor, or to the current GPU."""
    placements = trace.events(Placement)
    elsewhere = {each.site for each in placements if not _is_current_gpu(each.device)}
    to_gpu = {each.site for each in placements} - elsewhere
    return all(each.site in to_gpu or _is_of_tensor(each) for each in trace.events(Moved))


def _is_of_tensor(move: Moved) -> bool:
    site = move.site
    if is_tensor(move.subject) or nodes.last_name(site.receiver) in _ONLY_TENSORS_HAVE:
        return True
    return occurrences_in(site.statement).member_of(site.node) in _ONLY_TENSORS_HAVE


def _is_current_gpu(device: Device) -> bool:
    return device.kind is Kind.CUDA and device.index is None


def register(stored: Stored, needs: list[Precondition], *more: Edit) -> Proposal | None:
    """Never safe: any code that is handed the model, a library's too, can reach a buffer without naming it."""
    module, statement = stored.site.module, stored.site.statement
    if not isinstance(statement, nodes.Assign) or statement.targets != [stored.site.node]:
        return None
    if _precedes_base_constructor(stored.site):
        return None
    edits = surgery.assignment_to_call(
        module, statement, f'self.register_buffer("{stored.name}", ', ", persistent=False)"
    )
    is_plain = unproved(
        f"the module is always where `{stored.name}` is needed, and nothing casts, lays out, empties, exports, lists "
        "or broadcasts its buffers"
    )
    return fix("register it as a buffer", *edits, *more, needs=[*needs, *is_plain])


def _precedes_base_constructor(site: Site) -> bool:
    """A plain attribute may be set before `Module.__init__`, but no buffer."""
    function = site.function
    return function is not None and any(
        each.start > site.node.end for each in occurrences_in(function).calls("__init__")
    )


def follow_module(trace: Trace, stored: Stored) -> Iterator[Proposal | None]:
    """For a tensor that stays on the CPU."""
    if not attributes.is_constant(trace, stored):
        return
    reads, is_kept = attributes.reads_of(trace, stored), attributes.is_never_replaced(trace, stored)
    crashing = [each for each in reads if any(is_on_compute_device(other) for read in each for other in read.meets)]
    together = [grounds.has_partners_together(read) for each in reads for read in each]
    if (
        stored.owner.is_module
        and len(attributes.stores_of(stored)) == 1
        and isinstance(stored.owner.fields.get(stored.name), Tensor)
    ):
        yield register(stored, [is_kept])
    is_idle = Precondition(
        "no other use needs it on the CPU", all(is_only_met(read) for each in crashing for read in each)
    )
    needs = [is_idle, is_kept, *together, attributes.is_only_read(stored), grounds.CRASH_IS_UNHANDLED]
    yield from move_at_each_use(trace, crashing, needs, by_use_only=True)


def move_at_each_use(
    trace: Trace, reads: list[list[ConstantRead]], needs: list[Precondition], *more: Edit, by_use_only: bool = False
) -> Iterator[Proposal | None]:
    edits = []
    for events in reads:
        if (choice := grounds.shared_anchor(trace, events, by_use_only)) is None:
            return
        anchor, own = choice
        edits.append(expressions.append_call(*events[0].site, "to", anchor.device))
        needs = [*needs, *own, *([] if anchor.ground in PROVED_BY_USE else [_STAYS_ON_GPU])]
    yield fix("move it where it is used", *edits, *more, needs=needs) if edits else None
