"""Checkpoints whose keys are the names that `named_parameters()` and its like give."""

from gpulint.analysis.domain.events.files import Loaded, Saved
from gpulint.analysis.domain.events.models import PartsNamed
from gpulint.analysis.domain.values import Entries, Thing
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import WARNING, Fact, Report, Results
from gpulint.rules.wrappers.keys.state_dicts import has_prefix, names_of, renames_keys
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes

_EDITS = ("replace", "removeprefix", "split", "partition", "lstrip")


def keys_from_names(trace: Trace) -> Results:
    """A function that saves or loads by a model's own names has the prefix exactly if that model is wrapped."""
    # A wrapper hands the call on to its model, which is no second call.
    calls = {(each.site, each.frame): each for each in reversed(trace.events(PartsNamed))}
    for named in calls.values():
        is_wrapped, site = has_prefix(named.model), named.site
        saves = [each for each in trace.events(Saved) if each.frame is named.frame and each.serial > named.serial]
        loads = [each for each in trace.events(Loaded) if each.frame is named.frame and each.serial < named.serial]
        if is_wrapped is None or not (saves or loads) or renames_keys(site.module) or not _makes_keys(named):
            continue
        for saved in (each for each in saves if isinstance(each.content, Entries) and not each.content.slots):
            label = "saved with `module.` keys" if is_wrapped else "saved without `module.` keys"
            for name in names_of(saved.path, (), named.model):
                yield Fact(f"named:{is_wrapped}:{name}", site, label)
        for loaded in loads if not is_wrapped else ():
            names = names_of(loaded.call.get(0, "f") or Thing(), (), named.model)
            for name in names:
                yield Report(
                    WARNING,
                    site,
                    f"{site.quote} gives names without `module.`, but the checkpoint's keys were made from a "
                    "wrapper's names, so none of them matches",
                    "Take the names from `.module` when saving",
                    requires=(f"named:True:{name}",),
                    unless=tuple(f"named:False:{each}" for each in names),
                    reached_by=[named.context],
                )


def _makes_keys(named: PartsNamed) -> bool:
    """Whether the loop uses each name, unchanged, at the start of a dict's key."""
    return any(
        (isinstance(parent, nodes.Subscript) and parent.index is key)
        or (isinstance(parent, nodes.Comprehension) and parent.key is key)
        or (isinstance(parent, nodes.Compare) and parent.operands[0] is key and parent.operators == ["in"])
        for key, parent in _uses_of_name(named)
    )


def _uses_of_name(named: PartsNamed) -> list[tuple[nodes.Node, nodes.Node]]:
    """Each use, with an f-string standing for the name that starts it. Empty if the name is edited."""
    found = occurrences_in(named.site.statement)
    loop = found.parents.get(named.site.node)
    target = loop.target if isinstance(loop, (nodes.Loop, nodes.Clause)) else None
    if not isinstance(target, nodes.Display) or not target.items:
        return []
    uses: list[tuple[nodes.Node, nodes.Node]] = []
    for each in found.names(nodes.last_name(target.items[0])):
        parent = found.parents[each]
        is_cut = isinstance(parent, nodes.Subscript) and parent.value is each
        if found.member_of(each) in _EDITS or found.assignment_to(each) or is_cut:
            return []
        is_start = isinstance(parent, nodes.FormattedText) and parent.parts[0] is each
        uses.append((parent, found.parents[parent]) if is_start else (each, parent))
    return uses
