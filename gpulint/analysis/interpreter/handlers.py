"""Executes `try`. The body is what runs; a handler is a fallback, and hides only the failures that it names."""

import builtins
from functools import partial

from msgspec.structs import replace

from gpulint.analysis.domain.events import Exit
from gpulint.analysis.domain.values import Likely
from gpulint.analysis.interpreter.state.branches import merge, run_arm
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.python import EXITS
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes

Failures = frozenset[type[BaseException]]


def run_try(flow: Flow, node: nodes.Try) -> Exit | None:
    outer = flow.context
    swallowing = [named for named, body in zip(node.caught, node.handlers, strict=True) if not _gives_up(flow, body)]
    caught = outer.caught.union(*(_failures(flow, named) for named in swallowing))

    def attempt() -> Exit | None:
        exit = flow.execute(node.body)
        flow.context = replace(flow.context, caught=outer.caught)
        return exit or flow.execute(node.otherwise)

    body = run_arm(flow, attempt, replace(outer, caught=caught))
    handlers = [run_arm(flow, partial(flow.execute, each), replace(outer, fallback=True)) for each in node.handlers]
    for handler in handlers:  # what it leaves alone is as the body left it
        handler.writes = {**body.writes, **handler.writes}
    exit = merge(flow, [body, *handlers], flow.site(node), Likely(True))
    if body.exit is None:
        flow.context = replace(
            flow.context, condition=body.end.condition, guard=body.end.guard, fallback=body.end.fallback
        )
    else:  # only a handler leads on from here
        flow.context = replace(flow.context, fallback=outer.fallback or body.exit != "raise")
    return flow.execute(node.final) or exit


def _gives_up(flow: Flow, handler: list[nodes.Stmt]) -> bool:
    """It reports the failure and ends the program all the same."""
    last = handler[-1] if handler else None
    if isinstance(last, nodes.Evaluate):
        return qualified_name(flow.site(last.value)) in EXITS
    return isinstance(last, nodes.Jump) and last.kind == "raise"


def _failures(flow: Flow, named: nodes.Expr | None) -> Failures:
    if isinstance(named, nodes.Display):
        return frozenset().union(*(_failures(flow, each) for each in named.items))
    found = flow.program.names.resolve(flow.module, nodes.dotted(named) or "?")
    if isinstance(found, str):
        kind = getattr(builtins, found, None)  # a library's own exception is none of Python's
        return frozenset([kind] if isinstance(kind, type) and issubclass(kind, BaseException) else [])
    is_own_class = found is not None and isinstance(found.node, nodes.ClassDef)
    return frozenset([] if is_own_class else [BaseException])
