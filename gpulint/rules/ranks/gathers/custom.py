"""An autograd function gathers, and its backward pass keeps only this rank's slice of the gradient.

That is right if every rank computes the whole loss. It is not if each scores only its own samples.
"""

from collections.abc import Iterator

from gpulint.analysis.domain.events.ranks import GatherApplied
from gpulint.analysis.guesses.ranks import may_synchronize
from gpulint.analysis.guesses.variation import holds_features, pairs_samples_up
from gpulint.rules.support.reporting import WARNING, Report, Results
from gpulint.semantic.scopes import name_at, names_bound_by, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_CALLERS = 2


def check(applied: GatherApplied) -> Results:
    backward = applied.cls.method("backward")
    if backward is None or applied.context.no_grad or applied.context.fallback or applied.cls.mentions("group"):
        return
    if any(may_synchronize(name) or name in ("all_to_all", "apply") for name in uses_of(backward).called):
        return
    for call in [applied.site, *applied.frame.calls[:_MOST_CALLERS]]:
        if (pairing := _own_against_gathered(call)) is not None:
            yield Report(
                WARNING,
                call,
                f"{call.quote} keeps only this rank's slice of the gradient, but each rank scores only its own samples "
                "against it, so what the other ranks' losses add is lost",
                "All-reduce the gradient in `backward`, or gather with `torch.distributed.nn.functional.all_gather`",
                [(pairing, "own samples against gathered ones"), (backward, "does not reduce")],
                reached_by=[applied.context],
            )
            return


def _own_against_gathered(call: Site) -> Site | None:
    function = call.function
    statements = [call.at(each) for each in nodes.statements_in_scope(call.function_or_module.body)]
    simple = [each for each in statements if not isinstance(each.node, nodes.Compound)]
    given = {nodes.dotted(each) for each in getattr(call.node, "arguments", ())[:1]}
    inputs = {each.name for each in function.parameters if holds_features(each.name)} if function else set()
    gathered = _gathered_names(simple, name_at(call))
    own, results = (given | inputs) - gathered, set(names_bound_by(call.statement))
    for pairing, sides in _pairings(each for each in simple if each.node.end >= call.node.end):
        has_gathered = any(each.holds(call) or _root(each.node) in results for each in sides)
        if has_gathered and any(_root(each.node) in own for each in sides if not each.holds(call)):
            return pairing
    return None


def _gathered_names(statements: list[Site], gatherer: str) -> set[str]:
    """The variables that are at some time computed from any gather."""
    found: set[str] = set()
    for statement in (each for each in statements if isinstance(each.node, (nodes.Assign, nodes.Update))):
        assert isinstance(statement.node, (nodes.Assign, nodes.Update))
        uses = uses_of(statement.at(statement.node.value))
        if gatherer in uses.called or any(map(may_synchronize, uses.called)) or not found.isdisjoint(uses.words):
            found.update(names_bound_by(statement.node))
    return found


def _root(node: nodes.Node) -> str | None:
    """The `x` of `x.t()`, or of `scale * x`."""
    if isinstance(node, nodes.Binary):
        return _root(node.right if node.operator == "*" else node.left)
    chain = node.function if isinstance(node, nodes.Call) else node
    return (nodes.dotted(chain) or "").partition(".")[0] or None


def _pairings(statements: Iterator[Site]) -> Iterator[tuple[Site, list[Site]]]:
    for statement in statements:
        for node in nodes.walk(statement.node):
            if isinstance(node, nodes.Binary) and node.operator == "@":
                yield statement.at(node), [statement.at(node.left), statement.at(node.right)]
            elif isinstance(node, nodes.Call) and pairs_samples_up(name_at(statement.at(node))):
                yield statement.at(node), [statement.at(each) for each in node.arguments]
