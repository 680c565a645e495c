"""Checkpoints whose keys are the names that `named_parameters()` and its like give."""

from gpulint.analysis.domain.wrapper_events import PartsNamed
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes

_EDITS = ("replace", "removeprefix", "split", "partition", "lstrip")


def makes_keys(named: PartsNamed) -> bool:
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
