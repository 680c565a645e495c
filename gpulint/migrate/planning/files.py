"""Rank 0 alone writes, and the others wait before they read what it wrote."""

from gpulint.libraries import python
from gpulint.libraries.words import words
from gpulint.migrate.planning.draft import Draft, by_site, is_whole_statement, nearest_statement, statement_at
from gpulint.migrate.script import can_indent
from gpulint.migrate.tracing.domain.events import Access, Backward, FileUsed, Trace
from gpulint.migrate.tracing.domain.marks import Cause, Disk, Word, has, only, without
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ON_MAIN = "if @is_main():"
_WRITES = (Access.WRITE, Access.FOLDER, Access.OPEN, Access.LOGGER)
_ONLY_WRITE = python.LOCAL_CALLS | words(
    "dump dumps safe_dump save savetxt state_dict writer DictWriter writeheader close round zip strftime now"
)
_SPEAK = words("print info debug warning")


def _concerns(write: FileUsed, read: FileUsed) -> bool:
    """Whether the two may be about one path, or about a folder and something in it."""
    written, wanted = only(write.marks, Word), only(read.marks, Word)
    if write.access is Access.FOLDER and read.path is not None:
        return bool(wanted) and wanted <= written and (read.access is Access.LIST or read.access is Access.READ)
    return bool(written and wanted) and (written <= wanted or wanted <= written)


def _is_in_effect(write: FileUsed, read: FileUsed) -> bool:
    return write.moment.time < read.moment.time and not write.moment.excludes(read.moment)


def racing_tests(trace: Trace) -> set[Site]:
    """The tests and listings whose result depends on how far rank 0 has got."""
    uses, passes = trace.of(FileUsed), [each.moment.time for each in trace.of(Backward)]

    def races(write: FileUsed, read: FileUsed) -> bool:
        if _is_in_effect(write, read):
            return _is_header(read.site)  # any other waits at a barrier
        return not any(read.moment.time < time < write.moment.time for time in passes)

    writes = [each for each in uses if each.access in _WRITES]
    listings = (each for each in uses if each.access is Access.LIST)
    return {read.site for read in listings if any(_concerns(each, read) and races(each, read) for each in writes)}


def _is_header(site: Site) -> bool:
    return isinstance(site.statement, nodes.If | nodes.Assert) or getattr(site.statement, "target", site) is None


def plan_reads(draft: Draft, training_starts: int) -> None:
    uses = draft.trace.of(FileUsed)
    writes = [each for each in uses if each.access in _WRITES]
    for site, reads in by_site(each for each in uses if each.access not in _WRITES).items():
        access, path = reads[0].access, reads[0].path
        if access is Access.DOWNLOAD:
            _download_once(draft, statement_at(site))
            continue
        earlier = [(write, read) for read in reads for write in writes if _is_in_effect(write, read)]
        is_reload = access is Access.LOAD and any(write.moment.time > training_starts for write, _ in earlier)
        if not is_reload and not any(_concerns(write, read) for write, read in earlier):
            continue
        is_test = access is Access.LIST and _is_header(site)
        # A walk through a folder finds the same on all ranks, and must not cost a collective for each entry.
        causes = [without(each.marks, Disk) if access is Access.LIST else each.marks for each in reads]
        if path is not None and any(has(each, Cause) for each in causes) and not is_test:
            draft.exchange("agree", path)  # which also waits for rank 0
        elif not is_test:
            statement = nearest_statement(reads[0].moment)
            draft.script.before(statement, "@barrier()")
            draft.meet_at(statement)
    for site, writers in by_site(each for each in writes if each.access is Access.WRITE and each.path is None).items():
        # What a command or a download writes is not known, and it is there to be read.
        if writers[0].moment.time < training_starts and is_whole_statement(site) and _fetches(site):
            draft.meet_after(statement_at(site), "@barrier()")


def _fetches(site: Site) -> bool:
    return not nodes.last_name(site.node).startswith(("log_", "set_", "configure", "write", "save"))


def _download_once(draft: Draft, statement: Site) -> None:
    if isinstance(statement.node, nodes.Compound) or not can_indent(statement):
        draft.refuse(statement, "All ranks would download this at once", "Make the data set in a statement of its own.")
    else:
        draft.script.under(statement, "with @main_first():")
        draft.meet_at(statement)


def plan_writes(draft: Draft) -> None:
    """Comes last, since no collective may end up under a test of the rank."""
    script = draft.script
    shared = {step.site.node for moment in draft.meetings for step in moment.steps}
    writes = by_site(each for each in draft.trace.of(FileUsed) if each.access in _WRITES)
    guarded: list[Site] = []
    for site, events in writes.items():
        access, statement = events[0].access, statement_at(site)
        if any(each.holds(site) for each in guarded):
            continue
        is_whole = is_whole_statement(site) if access is not Access.OPEN else _only_writes(statement, site)
        if is_whole and access is not Access.LOGGER and statement.node not in shared and can_indent(statement):
            guarded.append(statement)
        elif access is Access.OPEN:
            _open_on_main(draft, site, events[0].path)
        else:
            assert isinstance(site.node, nodes.Call)
            script.apply("on_main", site.at(site.node.function))
    _guard(draft, guarded, shared)


def _only_writes(statement: Site, opening: Site) -> bool:
    """Whether a `with open(...)` does nothing that the other ranks need."""
    block = statement.node
    if not isinstance(block, nodes.With) or opening.node not in block.contexts:
        return False
    inside = list(nodes.walk(block))
    if any(isinstance(each, nodes.Return | nodes.Jump | nodes.Yield | nodes.Update | nodes.Import) for each in inside):
        return False
    if any(isinstance(each, nodes.Call) and nodes.last_name(each) not in _ONLY_WRITE for each in inside):
        return False
    targets = [target for each in inside if isinstance(each, nodes.Assign) for target in each.targets]
    around = occurrences_in(statement.function or statement.module)
    return all(
        isinstance(each, nodes.Name) and all(statement.holds(statement.at(use)) for use in around.names(each.id))
        for each in targets
    )


def _open_on_main(draft: Draft, call: Site, path: Site | None) -> None:
    assert isinstance(call.node, nodes.Call)
    mode = call.node.argument(1, "mode")
    is_read_too = isinstance(mode, nodes.Constant) and set(str(mode.value)) & set("rx")
    if nodes.last_name(call.node) == "File" or is_read_too:
        message = f"Every rank would hold {call.quote} open for writing"
        draft.refuse(call, message, "Write the file in a `with` block that does nothing else.")
    elif path is not None:
        draft.script.apply("main_path", path)
    elif call.receiver is not None and nodes.last_name(call.node) == "open":
        draft.script.apply("main_file", call.at(call.receiver))
    else:
        draft.refuse(call, f"Every rank would write to the file of {call.quote}", "Pass the path directly.")


def _guard(draft: Draft, statements: list[Site], shared: set[nodes.Node]) -> None:
    """An `if` that does nothing but write, and say so, gets the rank in its own test."""
    own = {each.node for each in statements}
    for statement in statements:
        around = nodes.enclosing_statements(statement.module, statement.node.start)
        parent = around[-2] if len(around) > 1 else None
        if (
            isinstance(parent, nodes.If)
            and not parent.otherwise
            and parent not in shared
            and all(each in own or _speaks(each) for each in parent.body)
            and not any(isinstance(each, nodes.Walrus) for each in nodes.walk(parent.test))
            and _asks_only(parent.test)
        ):
            is_loose = isinstance(parent.test, nodes.Conditional) or getattr(parent.test, "operator", "") == "or"
            draft.script.surround(statement.at(parent.test), "@is_main() and " + "(" * is_loose, ")" * is_loose)
        else:
            draft.script.under(statement, _ON_MAIN)


def _speaks(statement: nodes.Stmt) -> bool:
    return (
        isinstance(statement, nodes.Evaluate) and nodes.last_name(statement.value) in _SPEAK and _asks_only(statement)
    )


def _asks_only(node: nodes.Node) -> bool:
    harmless = python.PATH_TESTS | python.LOCAL_CALLS | _SPEAK | words("min max dirname")
    return all(nodes.last_name(each) in harmless for each in nodes.walk(node) if isinstance(each, nodes.Call))
