"""Tests that keep no rank from its backward pass: they ask for the form of a result, or choose how to run it."""

from gpulint.analysis.domain.events.ranks import Split
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.guesses.variation import may_run_backward
from gpulint.semantic.local.bindings import targets_named
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes


def asks_for_loss_table(split: Split) -> bool:
    """In `if not losses:` before `losses["total"]`, what a step returns is tested for having entries at all."""
    test = split.site.node.operand if isinstance(split.site.node, nodes.Unary) else split.site.node
    if split.test.cause is None or split.test.cause.trait is not Trait.OWN_DATA or not isinstance(test, nodes.Name):
        return False
    found = occurrences_in(split.site.function_or_module)
    stores = [found.assignment_to(each) for each in targets_named(found, test.id)]
    if not stores or not all(each is not None and isinstance(each.value, nodes.Call) for each in stores):
        return False
    entries = (entry for each in found.names(test.id) if (entry := _entry_of(found, each)))
    return any(
        nodes.last_name(found.call_taking(each)) == "backward" or found.member_of(each) == "backward"
        for each in entries
    )


def has_backward_on_both_arms(split: Split) -> bool:
    """The other arm may get there by a way that the analysis does not follow, such as from a given gradient."""
    branch = split.site.statement
    return isinstance(branch, nodes.If) and all(
        any(may_run_backward(uses_of(split.site.at(each))) for each in arm) for arm in (branch.body, branch.otherwise)
    )


def _entry_of(found: Occurrences, table: nodes.Name) -> nodes.Subscript | None:
    entry = found.parents.get(table)
    if not isinstance(entry, nodes.Subscript) or not isinstance(entry.index, nodes.Constant):
        return None
    return entry if isinstance(entry.index.value, str) else None
