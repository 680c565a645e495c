"""On which ranks, and whether with gradients, a decorator lets its function run, and whether the ranks then meet."""

from collections.abc import Callable

from msgspec.structs import replace

from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.marks import PER_RANK, remarked
from gpulint.analysis.domain.objects import Context, Invocation
from gpulint.analysis.domain.values import RankTest, Value
from gpulint.analysis.domain.variation import perhaps_one_rank
from gpulint.analysis.guesses.programs import may_test_rank
from gpulint.analysis.guesses.ranks import guard_of_decorator
from gpulint.analysis.interpreter.calls.parameters import Probe
from gpulint.analysis.interpreter.calls.wrapping_code import may_keep_ranks_out, operations_after_function
from gpulint.analysis.interpreter.state.branches import branch
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.accelerate import ONE_PROCESS_DECORATORS
from gpulint.libraries.lightning import MAIN_ONLY_DECORATOR
from gpulint.libraries.torch.distributed import RankScope
from gpulint.semantic.scopes import name_at, qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def call_decorated(flow: Flow, function: Function, call: Invocation, run: Callable[[], Value]) -> Value:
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
    codes = filter(None, (_code_of(flow, function.site.at(each)) for each in function.node.decorators))
    operations = {each for code in codes for each in operations_after_function(code)}
    for operation in sorted(operations):
        flow.perform(operation, call.site, reportable=False)
    return remarked(results[0], drop=PER_RANK) if operations - {"barrier"} else results[0]


def _code_of(flow: Flow, decorator: Site) -> Site | None:
    """The project's function or class that is the decorator, or makes it."""
    node = decorator.node.function if isinstance(decorator.node, nodes.Call) else decorator.node
    found = flow.program.names.resolve(decorator.module, nodes.dotted(node) or "?")
    return found if isinstance(found, Site) and isinstance(found.node, (nodes.FunctionDef, nodes.ClassDef)) else None


def _guard_of(flow: Flow, function: Function, site: Site) -> RankTest | None:
    name = name_at(site)
    if name in flow.program.main_process_tests or qualified_name(site) == MAIN_ONLY_DECORATOR:
        return RankTest(site, RankScope.GLOBAL, main=True)
    guessed = guard_of_decorator(name, site)
    is_worth_trying = guessed is not None or (flow.budget.follows_all and name not in ("property", "staticmethod"))
    tried = _tried_on_probe(flow, function, site) if is_worth_trying else None
    if guard := tried if tried is not None and (tried.always_splits or guessed is None) else guessed:
        return guard
    code = None if flow.frame.in_model or function.node.name == "forward" else _code_of(flow, site)
    is_unsure = name in ONE_PROCESS_DECORATORS or (code is not None and may_keep_ranks_out(code))
    return perhaps_one_rank(site) if is_unsure else None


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
        return perhaps_one_rank(site)
    return replace(guards[0], site=site) if guards[0] is not None and all(guards) else None
