"""For GPU301: indices that count physical GPUs, though the mask has renumbered them."""

from collections.abc import Iterable

from gpulint.analysis.domain.events.devices import GpuChosen, Placement
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.values import Const, Device, Value, contents_of, gpu_number_of
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions
from gpulint.libraries.torch.cuda import MASK_VARIABLE
from gpulint.libraries.words import words
from gpulint.rules.outcome import EACH_CALLER
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.selection.mask_changes import is_final
from gpulint.rules.support import literals
from gpulint.rules.support.masks import Mask, shared_options
from gpulint.rules.support.reporting import ERROR, WARNING, Report, fix
from gpulint.semantic.everywhere.mentions import may_be_imported, uses_under_any_alias
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_RENUMBERED = "Count from 0: CUDA renumbers the visible GPUs in the order of the mask"
_COUNTERS = words("device_count _cuda_getDeviceCount")
_PRINTERS = words("print debug info warning")
_FORMATTERS = words("str repr format")


def beyond_mask(trace: Trace, event: Wrapped | GpuChosen, mask: Mask, site: Site, values: list[Value]) -> Report | None:
    numbers = [number for value in values if (number := gpu_number_of(value)) is not None]
    if not numbers or max(numbers) < len(mask.gpus):
        return None
    repair = _renumber(trace, event, mask, site, values)
    left = "GPU 0" if len(mask.gpus) == 1 else f"GPUs 0 to {len(mask.gpus) - 1}"
    message = f"{site.quote} asks for GPU {max(numbers)}, but `CUDA_VISIBLE_DEVICES={mask.value}` leaves only {left}"
    return Report(
        ERROR if mask.sure else WARNING,
        site,
        message,
        _RENUMBERED,
        [(mask.place, "the mask is set here")],
        repair,
        reached_by=[event.context],
    )


def _renumber(trace: Trace, event: Wrapped | GpuChosen, mask: Mask, site: Site, values: list[Value]) -> Proposal | None:
    changes: dict[nodes.Node, nodes.Node] = {}  # each expression to replace, with the literal that it stands for
    bypassed: set[nodes.Node] = set()
    for value in values:
        spelled = value.site if isinstance(value, (Const, Device)) else None
        if spelled is None or spelled.module is not site.module or not isinstance(spelled.node, nodes.Constant):
            return None
        if literals.is_device_argument(spelled):
            changes[spelled.node] = spelled.node
        elif (variable := literals.variable_holding(trace.project, spelled)) is None:
            return None
        elif not variable.is_shared:
            # A list changes as a whole, so that each finding on one of its items offers the same edits.
            whole = variable.value if isinstance(variable.value, nodes.Display) else spelled.node
            changes[whole] = whole
        elif variable.is_constant and (uses := _literals_at_uses(variable)):
            changes.update(uses)
            bypassed.update(_items(variable.value))
        else:
            return None
    needs = [
        Precondition(
            "the program sets this mask wherever the line runs", _always_holds(trace, event, mask, site, changes)
        ),
        Precondition(
            "nothing removes or replaces the mask",
            not isinstance(mask.place, Site) or is_final(trace, mask.place, mask.value),
        ),
        Precondition("every index counts physical GPUs under this mask", not _leaves_physical_index(trace, mask)),
        Precondition(
            "the constant is not there to choose among the visible GPUs", len(bypassed) in (0, len(mask.gpus))
        ),
        Precondition("no count of the visible GPUs guards the index", not any(map(_counts_gpus, trace.modules))),
        Precondition("no handler relies on the failure", not event.context.caught),
        Precondition(
            "no run puts the device into text without using it",
            _always_fails(trace, mask) or not any(_is_made_text(site.at(each)) for each in changes),
        ),
    ]
    edits = [edit for use, literal in changes.items() for edit in _edits(site.at(use), literal, mask)]
    return fix("count from 0", *edits, needs=needs)


def _always_fails(trace: Trace, mask: Mask) -> bool:
    moves = (each for each in trace.events(Placement) if each.context.condition is None and each.device.sure)
    return any((each.device.number or 0) >= len(mask.gpus) for each in moves)


def _is_made_text(index: Site) -> bool:
    """A device object can be built for any index, and may end up in a run's name."""
    found = occurrences_in(index.module)
    store = index.statement
    targets = store.targets if isinstance(store, nodes.Assign) else []
    spelled = (nodes.last_name(each) for each in targets)
    uses = [index.node, *(use for name in spelled for use in found.named(name))]
    return any(_is_in_text(found, each) for each in uses)


def _is_in_text(found: Occurrences, node: nodes.Node) -> bool:
    parent = found.parents.get(node)
    if isinstance(parent, nodes.Display) or (isinstance(parent, nodes.Call) and nodes.last_name(parent) == "device"):
        return _is_in_text(found, parent)
    if isinstance(parent, nodes.Call):
        return nodes.last_name(parent) in _FORMATTERS and parent.function is not node
    return isinstance(parent, nodes.FormattedText) or (isinstance(parent, nodes.Binary) and parent.operator == "%")


def _counts_gpus(module: nodes.Module) -> bool:
    """A test of the count may keep the run away from the index, which then means a visible GPU."""
    found, counts = occurrences_in(module), uses_under_any_alias(module, *_COUNTERS)
    for node, parent in found.parents.items():
        if isinstance(node, nodes.Constant) and node.value == MASK_VARIABLE:
            is_item_read = isinstance(parent, nodes.Subscript) and not is_bound(found, parent)
            if is_item_read or (isinstance(parent, nodes.Call) and nodes.last_name(parent) in ("get", "getenv")):
                counts.append(parent)
    return not all(_is_only_printed(found, each) for each in counts)


def _is_only_printed(found: Occurrences, node: nodes.Node) -> bool:
    for parent in found.ancestors(node):
        if isinstance(parent, (nodes.Conditional, nodes.Logical, nodes.Walrus, nodes.Clause)):
            return False
        if isinstance(parent, nodes.Call) and nodes.last_name(parent) in _PRINTERS:
            return True
    return False


def _items(literal: nodes.Node) -> list[nodes.Node]:
    return [*literal.items] if isinstance(literal, nodes.Display) else [literal]


def _literals_at_uses(variable: literals.Variable) -> dict[nodes.Node, nodes.Node]:
    """A shared constant keeps its value, so it is the uses that change. Empty if one of them cannot."""
    found: dict[nodes.Node, nodes.Node] = {}
    items = _items(variable.value)
    for use in variable.device_uses:
        if not isinstance(use, nodes.Subscript):
            found[use] = variable.value
        elif isinstance(use.index, nodes.Constant) and type(at := use.index.value) is int and at < len(items):
            found[use] = items[at]
        else:
            return {}
    return found


def _edits(use: Site, literal: nodes.Node, mask: Mask) -> list[Edit | None]:
    if use.node is literal and isinstance(literal, nodes.Display):
        return [edit for each in literal.items for edit in _edits(use.at(each), each, mask)]
    renumbered = [_renumbered(each, mask) for each in _items(literal)]
    if None in renumbered:
        return [None]
    if isinstance(literal, nodes.Display):
        return [expressions.replace_with(*use, repr(renumbered))]
    only = renumbered[0]
    return [expressions.requote(*use, only) if isinstance(only, str) else expressions.replace_with(*use, str(only))]


def _renumbered(literal: nodes.Node, mask: Mask) -> int | str | None:
    value = literal.value if isinstance(literal, nodes.Constant) else None
    gpu = str(value).removeprefix("cuda:")
    if gpu not in mask.gpus:
        return None
    return f"cuda:{mask.gpus.index(gpu)}" if isinstance(value, str) else mask.gpus.index(gpu)


def _always_holds(
    trace: Trace, event: Wrapped | GpuChosen, mask: Mask, site: Site, changed: Iterable[nodes.Node]
) -> bool:
    """Without the mask, the old indices are right on a machine that has so many GPUs."""
    place = mask.place
    if event.mask is None or not mask.sure or not isinstance(place, Site):
        return False
    shared = set(event.context.conditions())
    if not all(each in shared or each.left_behind for each in event.mask.route.conditions()):
        return False
    around = nodes.enclosing_blocks(place.module, place.node.start)[:-1]
    if place.module is not site.module:
        return not around and site.module is trace.module
    if not around or all(around[0].start <= each.start < around[0].end for each in changed):
        return True
    # Set under `__main__` or in a function, it does not hold for a module that imports the code.
    tops = (nodes.enclosing_blocks(site.module, each.start)[0] for each in changed)
    return not any(
        may_be_imported(trace.project, site.module, each.name)
        for each in tops
        if isinstance(each, (nodes.FunctionDef, nodes.ClassDef))
    )


def _leaves_physical_index(trace: Trace, mask: Mask) -> bool:
    """Under the mask `1,2`, a `cuda:1` is valid and so not renumbered, though it may mean the first GPU."""
    ambiguous = {
        int(gpu) for place, gpu in enumerate(mask.gpus) if gpu.isdecimal() and place != int(gpu) < len(mask.gpus)
    }
    given = (each.wrap.call.get(1, "device_ids") for each in trace.events(Wrapped))
    lists = [[gpu_number_of(item) or 0 for item in contents_of(each)] for each in given if each is not None]
    valid = [number for each in lists if max(each, default=0) < len(mask.gpus) for number in each]
    return not ambiguous.isdisjoint([*valid, *(each.device.number for each in trace.events(GpuChosen))])


def shared_option(event: Wrapped | GpuChosen, ids: Value, site: Site | None = None) -> Report | None:
    if event.mask is None or event.mask.detail is None or event.context.fallback:
        return None
    shared = shared_options(event.mask.detail, ids)
    if not shared:
        return None
    site = site or _where_built(ids) or event.site
    message = (
        f"{site.quote} repeats the option `{shared[0]}`, which also sets `CUDA_VISIBLE_DEVICES`, so it crashes unless "
        "the GPUs are counted from 0"
    )
    related = [(event.mask.site, "the mask is set here"), (event.site, EACH_CALLER)]
    return Report(WARNING, site, message, _RENUMBERED, related, reached_by=[event.context])


def _where_built(ids: Value) -> Site | None:
    """The expression that makes a device of the option. A literal is only the option's default."""
    site = ids.site if isinstance(ids, Device) else None
    return None if site is None or isinstance(site.node, nodes.Constant) else site
