"""A tensor reaches the loss through a gather that loses its gradient."""

from collections.abc import Iterator

from gpulint.analysis.domain.events import Backward, Event, Milestone
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.rank_events import GatherApplied, GroupCall
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.guesses.variation import computes_loss, holds_labels, pairs_samples_up
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.distributed import PLAIN_GATHERS
from gpulint.rules.support.reporting import ERROR, WARNING, Report, Results
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HELP = "Gather with `torch.distributed.nn.functional.all_gather`, which passes gradients back to their ranks"


def check(trace: Trace) -> Results:
    gathers = [each for each in trace.events(GroupCall) if each.operation in PLAIN_GATHERS and _loses_gradient(each)]
    for backward in trace.events(Backward) if gathers else ():
        for gather in (mark.about for mark in backward.loss.marked(Trait.CUT)):
            if isinstance(gather, GroupCall) and gather in gathers and _has_gradient(gather):
                yield _cut(gather, _calls_around(gather), backward.site)
    for frame in {each: None for gather in gathers for each in gather.frame.stack()}:
        yield from _loss_without_gradient(frame, gathers)
    for applied in trace.events(GatherApplied):
        if _drops_others_gradients(applied):
            yield from _scored_against_own(applied)


def _loses_gradient(gather: GroupCall) -> bool:
    if not gather.is_world or gather.context.fallback or Milestone.ALONE in gather.process:
        return False
    owner = gather.frame.function.owner if gather.frame.function else None
    if owner is not None and "torch.autograd.Function" in owner.library_bases:
        return False
    return not any(_may_put_own_back(each, gather) for each in list(gather.frame.stack())[:2])


def _may_put_own_back(frame: Frame, gather: GroupCall) -> bool:
    """As in `gathered[rank] = own`, or a list that is joined around it."""
    module = frame.namespace.module
    body = [frame.function.node] if frame.function else module.body
    for node in (each for statement in body for each in nodes.walk(statement)):
        if isinstance(node, nodes.Subscript) and not isinstance(node.index, nodes.Constant):
            is_buffer = nodes.dotted(node.value) == nodes.dotted(gather.call.site_of(0, "tensor_list").node)
            is_stored = occurrences_in(frame.function.node if frame.function else module).assignment_to(node)
            if is_buffer or (is_stored and names_rank(uses_of(Site(module, node.index)))):
                return True
        if (
            isinstance(node, nodes.Conditional)
            and names_rank(uses_of(Site(module, node.test)))
            and frame is gather.frame
            and frame.function
        ):
            return True
    return False


def _has_gradient(gather: GroupCall) -> bool:
    given = gather.call.get(1, "tensor")
    return given is not None and not gather.context.no_grad and bool(given.marked(Trait.FORWARDED))


def _calls_around(event: Event) -> list[Site]:
    return [each.call_site for each in event.frame.stack() if each.call_site is not None and not each.is_entry]


def _cut(gather: GroupCall, calls: list[Site], loss: Site) -> Report:
    return Report(
        ERROR,
        gather.site,
        f"{gather.site.quote} returns copies without a gradient, and the loss is computed from them, so the model does not learn from that side of it",
        _HELP,
        [*((each, "reached through this call") for each in calls[:1]), (loss, "trained on here")],
        reached_by=[gather.context],
    )


def _loss_without_gradient(frame: Frame, gathers: list[GroupCall]) -> Results:
    """A loss function with no caller in sight: whatever it is given, nothing but copies reaches its result."""
    function = frame.function
    if function is None or not computes_loss(
        frame.owner.name if frame.name == "forward" and frame.owner else frame.name
    ):
        return
    reached = {mark.about for mark in history(value for value, _ in frame.results) if mark.trait is Trait.CUT}
    own = [each for each in gathers if each in reached]
    if not own or (frame.owner is not None and frame.owner.has_layers) or frame.results[-1][1].no_grad:
        return
    required = [each.name for each in function.node.parameters if each.default is None and each.kind == "positional"]
    inputs = [
        name
        for name in required
        if names.may_be_tensor(name) and not holds_labels(name) and not names.may_be_number(name)
    ]
    calls = [site for each in own for site in (each.site, *_calls_around(each)) if function.site.holds(site)]
    first = {name: site for site in calls for name in inputs if name in uses_of(site).words}
    if first and all(_is_only_gathered(frame, name, first.get(name)) for name in inputs):
        site = next(iter(first.values()))
        yield Report(
            WARNING,
            site,
            f"{site.quote} returns copies without a gradient, and `{frame.name}` computes its result from them alone, so on several GPUs that loss trains nothing",
            _HELP,
            [(own[0].site, "gathers here")],
        )


def _is_only_gathered(frame: Frame, name: str, gather: Site | None) -> bool:
    """After the gather, the input is read at most on the path for a single process, or only tested."""
    assert frame.function is not None
    found = occurrences_in(frame.function.node)
    reads = [each for each in found.names(name) if not isinstance(found.parents.get(each), nodes.If)]
    if gather is None:
        return not reads
    around = nodes.enclosing_statements(gather.module, gather.node.start)
    branch = around[-2] if isinstance(around[-2], nodes.If) else around[-1]
    if name in map(nodes.dotted, getattr(around[-1], "targets", ())):
        return not any(each.start < branch.start and _is_copied(found, each, name) for each in reads)
    reads = [each for each in reads if found.member_of(each) not in ("shape", "size", "device", "dtype")]
    return not any(
        each.start > branch.end or (each.start < branch.start and _is_copied(found, each, name)) for each in reads
    ) and not any(gather.node.end < each.start < _end_of_arm(branch, gather) for each in reads)


def _end_of_arm(branch: nodes.Stmt, site: Site) -> int:
    arms = (each for each in nodes.blocks_of(branch) if each and each[0].start <= site.node.start < each[-1].end)
    return next((each[-1].end for each in arms), branch.end)


def _is_copied(found: Occurrences, read: nodes.Node, name: str) -> bool:
    """Whether something other than the variable itself is made from it."""
    node: nodes.Node | None = read
    while node is not None and not isinstance(node, (nodes.Assign, nodes.Update, nodes.Return)):
        node = found.parents.get(node)
    return node is not None and [nodes.dotted(each) for each in getattr(node, "targets", ())] != [name]


def _drops_others_gradients(applied: GatherApplied) -> bool:
    backward = applied.cls.method("backward")
    if backward is None or applied.context.no_grad or applied.context.fallback or applied.cls.mentions("group"):
        return False
    called = uses_of(backward).called
    return not any(sign in name for name in called for sign in ("reduce", "all_to_all", "send", "gather", "apply"))


def _scored_against_own(applied: GatherApplied) -> Results:
    """Keeping only this rank's slice of the gradient is right if every rank computes the whole loss."""
    for call in [applied.site, *_calls_around(applied)][:3]:
        given = call.node.arguments[0] if isinstance(call.node, nodes.Call) and call.node.arguments else None
        statement, function = call.statement, call.function
        target = statement.targets[0] if isinstance(statement, nodes.Assign) else None
        if not isinstance(given, nodes.Name) or nodes.dotted(target) == given.id:
            continue
        pairs = _pairings(Site(call.module, each) for each in (function.body if function else call.module.body))
        for site, sides in pairs:
            is_gathered = [
                each.holds(call) or (nodes.dotted(target) in uses_of(each).words and each.node.start > call.node.end)
                for each in sides
            ]
            is_own = [_root(each.node) == given.id for each in sides]
            if any(is_gathered) and any(is_own) and not _is_rebound(call, given.id):
                yield Report(
                    WARNING,
                    call,
                    f"{call.quote} keeps only this rank's slice of the gradient, but each rank scores only its own samples against it, so what the other ranks' losses add is lost",
                    "All-reduce the gradient in `backward`, or gather with `torch.distributed.nn.functional.all_gather`",
                    [(site, "own samples against gathered ones"), (applied.cls.method("backward"), "does not reduce")],
                )
                return


def _is_rebound(call: Site, name: str) -> bool:
    found = occurrences_in(call.function or call.module)
    return any(each.start > call.node.end and found.assignment_to(each) for each in found.names(name))


def _root(node: nodes.Node) -> str | None:
    """The `x` of `x.t()`, or of `scale * x`."""
    if isinstance(node, nodes.Binary):
        return _root(node.right) if node.operator == "*" else _root(node.left)
    return (
        nodes.callee_name(node.function if isinstance(node, nodes.Call) else node).partition(".")[0]
        if isinstance(node, nodes.Expr)
        else None
    )


def _pairings(statements: Iterator[Site]) -> Iterator[tuple[Site, list[Site]]]:
    for statement in statements:
        for node in nodes.walk(statement.node):
            if isinstance(node, nodes.Binary) and node.operator == "@":
                yield statement.at(node), [statement.at(node.left), statement.at(node.right)]
            elif isinstance(node, nodes.Call) and pairs_samples_up(name_at(statement.at(node))):
                yield statement.at(node), [statement.at(each) for each in node.arguments]
