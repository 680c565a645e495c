"""For GPU301: options that one rank has saved are restored over each process's own `local_rank`."""

from collections.abc import Iterator

from gpulint.analysis.guesses.files import is_writer
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import WARNING, Report, Results
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_RANK = "local_rank"


def restored_over_rank(trace: Trace) -> Results:
    uses = trace.uses
    if _RANK not in uses.words or _RANK in uses.strings or uses.called.isdisjoint(("setattr", "update")):
        return
    if "set_device" not in uses.called and "device_ids" not in uses.words:
        return
    top, found = Site(trace.module, trace.module.body[0]), occurrences_in(trace.module)
    for restore, holder, source in _copies_of_all_keys(found):
        inside = occurrences_in(top.at(restore).function_or_module)
        ranks = [each for each in found.attributes(_RANK) if nodes.dotted(each.value) == holder]
        if any(found.assignment_to(each) and each.start > restore.start for each in ranks):
            continue
        picks = [each for each in inside.parents if _picks_gpu(top.at(each))]
        later = [each for each in inside.attributes(_RANK) if each in ranks and each.start > restore.start]
        use = min(later, key=lambda each: each.start, default=None)
        if use is None or not any(each.end > use.start for each in picks):
            continue
        if (save := _save_of(top, holder, _spellings(top.at(source), inside))) is not None:
            yield Report(
                WARNING,
                top.at(restore),
                f"{top.at(restore).quote} restores every saved option, `{_RANK}` included, "
                "so each process takes the rank and the GPU of the one that saved them",
                f"Leave `{_RANK}` out, or set it again afterwards",
                [(save, "saved with the other options"), (top.at(use), "read afterwards")],
            )


def _copies_of_all_keys(found: Occurrences) -> Iterator[tuple[nodes.Call, str, nodes.Node]]:
    """Each call that sets all of a mapping's keys on an object, with that object's name and the mapping."""
    for call in found.calls("setattr"):
        outer = found.parents.get(found.parents.get(call, call))
        while isinstance(outer, nodes.If) and not outer.otherwise and _only_leaves_out_names(outer.test):
            outer = found.parents.get(outer)
        holder = nodes.dotted(call.arguments[0]) if len(call.arguments) == 3 else None
        if holder and isinstance(outer, nodes.Loop) and len(outer.body) == 1:
            yield call, holder, outer.subject
    for call in (each for each in found.calls("update") if len(each.arguments) == 1):
        members = getattr(call.function, "value", None)
        if isinstance(members, nodes.Call) and nodes.dotted(members.function) == "vars" and members.arguments:
            yield call, nodes.dotted(members.arguments[0]) or "", call.arguments[0]
        elif isinstance(members, nodes.Attribute) and members.name == "__dict__":
            yield call, nodes.dotted(members.value) or "", call.arguments[0]


def _only_leaves_out_names(test: nodes.Node) -> bool:
    if not isinstance(test, nodes.Compare) or test.operators not in (["!="], ["not in"]):
        return False
    names = test.operands[1].items if isinstance(test.operands[1], nodes.Display) else test.operands[1:]
    return all(isinstance(each, nodes.Constant) and isinstance(each.value, str) for each in names)


def _picks_gpu(site: Site) -> bool:
    if isinstance(site.node, nodes.Call):
        return name_at(site) == "set_device"
    return isinstance(site.node, nodes.Keyword) and site.node.name == "device_ids"


def _spellings(source: Site, found: Occurrences) -> set[str]:
    """The file names and keys by which the mapping was read."""
    names = [each.id for each in nodes.walk(source.node) if isinstance(each, nodes.Name)]
    stores = [store for name in names for store in found.assignments_to(found.names(name))]
    return {text for each in (source.node, *stores) for text in uses_of(source.at(each)).strings if len(text) > 2}


def _save_of(top: Site, holder: str, spellings: set[str]) -> Site | None:
    """A call that writes the whole object under one of those names."""
    found = occurrences_in(top.module)
    for node in found.names(holder) if spellings else ():
        if found.member_of(node) not in (None, "__dict__"):
            continue
        calls = (each for each in found.ancestors(node) if isinstance(each, nodes.Call))
        outer = next((each for each in calls if nodes.last_name(each) != "vars"), None)
        if outer is not None and is_writer(name_at(top.at(outer))) and spellings & uses_of(top.at(outer)).strings:
            return top.at(outer)
    return None
