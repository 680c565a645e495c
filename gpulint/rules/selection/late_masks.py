"""For GPU302: when a mask that is set after CUDA has started does no harm."""

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import CurrentDeviceUsed, GpuChosen, MaskSet
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.events.wrappers import Fitted, Wrapped
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Const,
    Happened,
    Value,
    is_none,
    text_of,
)
from gpulint.analysis.domain.variation import depends_on_rank
from gpulint.analysis.queries.ranks.ranked_gpus import is_fixed_gpu, ranked_choice
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.others import MASK_READERS
from gpulint.libraries.torch.cuda import MASK_VARIABLE
from gpulint.libraries.torch.distributed import SIZE_VARIABLES
from gpulint.libraries.words import words
from gpulint.rules.support import masks
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import name_at, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_GETTERS = words("get getenv pop")
_SPELLS_OUT = words("join map list str")
_COUNTS_RANKS = words("world_size get_world_size local_world_size") | SIZE_VARIABLES


def is_for_others(mask: MaskSet, text: str) -> bool:
    """A late mask still reaches child processes and other libraries."""
    if Milestone.STARTED_CHILD in mask.process or mask.context.fallback:
        return True
    if text in ("", "-1") and mask.value.sure:
        return True
    function = mask.frame.function
    uses = function.uses if function else uses_in(mask.site.module)
    return not uses.words.isdisjoint(MASK_READERS | {"Popen", "Process", "spawn"}) or not uses.packages.isdisjoint(
        MASK_READERS
    )


def is_put_back(mask: MaskSet) -> bool:
    """It undoes an earlier assignment with the value that the variable had, so the finding belongs to that one."""
    if not isinstance(mask.value_site.node, nodes.Name):
        return False
    given = values_of(mask.value_site)
    return bool(given) and all(map(_reads_mask, given))


def repeats_earlier(trace: Trace, mask: MaskSet) -> bool:
    """The assignment before it gave the same GPUs, so that one is in force, or has the finding."""
    earlier = [each for each in between(trace.events(MaskSet), -1, mask.serial) if each.process is mask.process]
    if not earlier or not are_among(earlier[-1].context.conditions(), mask.context.conditions()):
        return False
    first, later = earlier[-1].value, mask.value
    return first is later or (
        first.sure and later.sure and text_of(later) is not None and text_of(first) == text_of(later)
    )


def _reads_mask(node: nodes.Expr | None) -> bool:
    if isinstance(node, nodes.Call) and nodes.last_name(node) in _GETTERS and node.arguments:
        key = node.arguments[0]
    elif isinstance(node, nodes.Subscript):
        key = node.index
    else:
        return False
    return isinstance(key, nodes.Constant) and key.value == MASK_VARIABLE


def changes_nothing(trace: Trace, mask: MaskSet, text: str) -> bool:
    """A program that only uses the first GPU gets GPU 0 with such a mask and without it."""
    if not _is_written_out(mask.value) or (masks.visible_gpus(text) or [])[:1] != ["0"]:
        return False
    # A class may offer DDP to a program that starts no group.
    wraps = any(each.wrap.strategy.splits_batch or each.context.condition is None for each in trace.events(Wrapped))
    if wraps or bool(trace.events(Fitted)) or bool(trace.events(GroupStarted)) or "device_map" in trace.uses.words:
        return False
    found = occurrences_in(trace.module)
    return all(_is_printed(found, each) for each in found.named("device_count"))


def is_set_by_launches(trace: Trace, text: str) -> bool:
    """The shell has chosen already: the same GPUs, or one for this process."""
    launched = trace.launched
    return launched.picks_gpu or {each.value for each in launched.masks} == {text}


def _is_written_out(value: Value) -> bool:
    """No user can change it: it is a constant, or the GPU's arm of `"0" if torch.cuda.is_available() else "cpu"`."""
    if value.sure or not isinstance(value, Const) or value.site is None or value.marked(Trait.OPTION):
        return value.sure
    choice = occurrences_in(value.site.module).parents.get(value.site.node)
    return (
        isinstance(choice, nodes.Conditional)
        and name_at(value.site.at(choice.test)) == "is_available"
        and isinstance(choice.otherwise, nodes.Constant)
    )


def _is_printed(found: Occurrences, node: nodes.Node) -> bool:
    return any(
        isinstance(each, nodes.Call) and nodes.dotted(each.function) == "print" for each in found.ancestors(node)
    )


def picks_same_gpus_by_index(trace: Trace, mask: MaskSet) -> bool:
    """The option or rank behind the mask also names the GPU, and nothing falls back on the first or on all of them."""
    if _repeats_selection(mask):
        return True
    chosen = trace.events(GpuChosen)
    is_by_rank = depends_on_rank([mask.value]) and ranked_choice(trace, mask) is not None
    if is_by_rank and any(is_fixed_gpu(each.device) and not each.context.fallback for each in chosen):
        return False
    if not is_by_rank and not any(masks.has_same_source(mask, each) for each in chosen):
        return False
    if Milestone.DEVICE_SELECTED not in mask.process and any(
        each.process is mask.process and not each.frame.in_model for each in trace.events(CurrentDeviceUsed)
    ):
        return False
    wraps = (each.wrap for each in trace.events(Wrapped))
    return not any(each.strategy.splits_batch and is_none(each.call.get(1, "device_ids")) for each in wraps)


def _repeats_selection(mask: MaskSet) -> bool:
    """The same function has made a GPU current by the variable that the mask is made from."""
    selection = mask.process.get(Milestone.DEVICE_SELECTED)
    if not isinstance(selection, Happened) or selection.site.function_or_module is not mask.site.function_or_module:
        return False
    call = selection.site.node
    index = call.argument(0, "device") if isinstance(call, nodes.Call) else None
    if not isinstance(index, nodes.Name) or call.start > mask.site.node.start:
        return False
    is_on_the_way = set(selection.route.conditions()) <= set(mask.context.conditions())
    used = (each.id for each in nodes.walk(mask.value_site.node) if isinstance(each, nodes.Name))
    return is_on_the_way and index.id in used


def lists_gpus_of_ranks(mask: MaskSet) -> bool:
    """It is `range(world_size)` written out, which renumbers no GPU and hides none that a rank takes."""
    value = _definition(mask.value_site)
    parts = list(nodes.walk(value.node))
    ranges = [each for each in parts if isinstance(each, nodes.Call) and nodes.dotted(each.function) == "range"]
    if len(ranges) != 1 or len(ranges[0].arguments) != 1:
        return False
    count = value.at(ranges[0].arguments[0])
    around = (each for each in parts if each is not ranges[0] and not count.holds(value.at(each)))
    if any(
        isinstance(each, (nodes.Binary, nodes.Subscript, nodes.Compare))
        or (isinstance(each, nodes.Call) and nodes.last_name(each) not in _SPELLS_OUT)
        for each in around
    ):
        return False
    spelled = (uses_of(each) for each in (count, _definition(count)))
    is_plain = not any(isinstance(each, nodes.Binary) for each in nodes.walk(count.node))
    return is_plain and any(_COUNTS_RANKS & (each.words | each.strings) for each in spelled)


def _definition(site: Site) -> Site:
    given = values_of(site) if isinstance(site.node, nodes.Name) else []
    return site.at(given[0]) if len(given) == 1 and given[0] is not None else site
