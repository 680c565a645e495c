"""On which ranks, and whether with gradients, a decorator lets its function run."""

from collections.abc import Callable

from msgspec.structs import replace

from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Context, Invocation
from gpulint.analysis.domain.values import RankTest, Value
from gpulint.analysis.guesses.programs import may_test_rank
from gpulint.analysis.guesses.ranks import guard_of_decorator
from gpulint.analysis.interpreter.calls.parameters import Probe
from gpulint.analysis.interpreter.state.branches import branch
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.lightning import MAIN_ONLY_DECORATOR
from gpulint.libraries.torch.distributed import RankScope
from gpulint.semantic.scopes import name_at, qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def call_decorated(flow: Flow, function: Function, run: Callable[[], Value]) -> Value:
    outer = flow.context
    guard: RankTest | None = None
    for decorator in function.node.decorators:
        site = function.site.at(decorator)
        if name_at(site) in ("no_grad", "inference_mode"):
            flow.context = replace(flow.context, no_grad=True)
        else:
            guard = guard or _guard_of(flow, function, site)
    results: list[Value] = []
    if guard is None:
        results.append(run())
    else:
        branch(flow, guard.site, guard, lambda: results.append(run()), lambda: None)
    flow.context = outer
    return results[0]


def _guard_of(flow: Flow, function: Function, site: Site) -> RankTest | None:
    name = name_at(site)
    if name in flow.program.main_process_tests or qualified_name(site) == MAIN_ONLY_DECORATOR:
        return RankTest(site, RankScope.GLOBAL, main=True)
    guessed = guard_of_decorator(name, site)
    is_worth_trying = guessed is not None or (flow.budget.follows_all and name not in ("property", "staticmethod"))
    tried = _tried_on_probe(flow, function, site) if is_worth_trying else None
    return tried if tried is not None and (tried.always_splits or guessed is None) else guessed


def _tried_on_probe(flow: Flow, function: Function, site: Site) -> RankTest | None:
    """Applies one of the project's decorators to a probe, to see on which ranks it lets the function run."""
    if not isinstance(site.node, (nodes.Name, nodes.Attribute)):
        return None
    with flow.out_of_order(flow.top_frame(function.namespace), Context()):
        value = flow.evaluate(site.node)
        if not isinstance(value, Function) or not may_test_rank(value.uses):
            return None
        probe = Probe([])
        flow.call(flow.call(value, Invocation(site, [probe])), Invocation(site, open=True))
    guards = [context.guard for context in probe.called_in if not context.fallback]
    if not guards:
        return RankTest(site, RankScope.UNKNOWN, main=True, always_splits=False)
    return replace(guards[0], site=site) if guards[0] is not None and all(guards) else None
