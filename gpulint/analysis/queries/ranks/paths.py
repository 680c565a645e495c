"""Whether two uses of the disk name the same path, which is often known only as the same variable."""

from gpulint.analysis.domain.events.files import PathUsed
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.strings import pieces_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Device, Number, Thing, Value
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes

PathKey = tuple[object, ...]
"""A path's characters, with an identity in place of each unknown part."""


def key_of(path: Value) -> PathKey:
    spelled: list[object] = []
    for part in pieces_of(path):
        if isinstance(part, Const) and part.sure:
            spelled += str(part.value)
        else:
            spelled.append(_identity(part))
    while spelled[:2] == [".", "/"]:
        del spelled[:2]
    while spelled[-1:] == ["/"]:
        spelled.pop()
    return tuple(spelled)


def _identity(part: Value) -> object:
    if isinstance(part, Const):  # two options with one default may still be set apart
        return part.value, frozenset(mark.about for mark in part.marked(Trait.OPTION))
    # An argument is copied as it is passed, and the copies share their fields.
    return id(part.slots) if isinstance(part, Thing) and part.slots is not None else id(part)


def is_same_path(first: PathUsed, later: PathUsed) -> bool:
    return key_of(first.path) == key_of(later.path) or _is_same_variable(first, later)


def lies_in(inner: PathUsed, folder: PathUsed) -> bool:
    outer, spelled = key_of(folder.path), key_of(inner.path)
    if bool(outer) and spelled[: len(outer) + 1] == (*outer, "/"):
        return True
    # Constants that are joined become one, of which the folder's is then no part.
    if not (isinstance(inner.path, Const) and isinstance(folder.path, Const) and _options(folder) <= _options(inner)):
        return False
    return str(inner.path.value).startswith(str(folder.path.value).rstrip("/") + "/")


def cannot_hold(folder: PathUsed, inner: PathUsed) -> bool:
    """The other path is not this folder nor inside it: it is a parent, or their spelled-out parts differ."""
    pairs = zip(key_of(folder.path), key_of(inner.path), strict=False)
    first = next((pair for pair in pairs if pair[0] != pair[1]), None)
    return lies_in(folder, inner) if first is None else all(isinstance(each, str) for each in first)


def _options(use: PathUsed) -> set[object]:
    return {mark.about for mark in use.path.marked(Trait.OPTION)}


def _is_same_variable(first: PathUsed, later: PathUsed) -> bool:
    """`first` may use a variable that was chosen from several, one of which `later` names."""
    name = nodes.dotted(later.named_by.node)
    if name is None or first.frame is not later.frame:
        return False
    found = occurrences_in(first.frame.function_or_module)
    named = first.named_by.node
    stores = [found.assignment_to(each) for each in found.names(named.id)] if isinstance(named, nodes.Name) else []
    last = max((each for each in stores if each and each.end <= named.start), key=lambda each: each.end, default=None)
    choices = [last.value.then, last.value.otherwise] if last and isinstance(last.value, nodes.Conditional) else []
    start = next((each.start for each in (named, *choices) if nodes.dotted(each) == name), None)
    if start is None:
        return False
    head, *members = name.split(".")
    mentions = [*found.names(head), *(each for member in members for each in found.attributes(member))]
    return not any(start < each.start < later.site.node.start and is_bound(found, each) for each in mentions)


def differs_between_ranks(path: Value) -> bool:
    holds_own_gpu = any(isinstance(each, Device) and each.borrowed for each in pieces_of(path))
    return holds_own_gpu or any(mark.trait in (Trait.RANKED, Trait.OWN_DATA) for mark in history([path]))


def holds_time(path: Value) -> bool:
    return any(mark.trait in (Trait.CLOCK, Trait.TIMESTAMP) for mark in history([path]))


def is_from_settings(path: Value) -> bool:
    """It consists of constants, options, counters and the time alone."""
    return all(
        isinstance(each, (Const, Number)) or bool(each.marked(Trait.OPTION)) or holds_time(each)
        for each in pieces_of(path)
    )
