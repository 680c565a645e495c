"""Executes `try`. The body is what runs, and a handler hides only the failures that it names."""

import builtins
from functools import partial

from msgspec.structs import replace

from gpulint.analysis.domain.events.ranks import Exit
from gpulint.analysis.domain.values import Likely, Thing
from gpulint.analysis.interpreter.state.branches import Arm, merge, narrowed, run_arm
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.python import EXITS
from gpulint.libraries.words import words
from gpulint.semantic.scopes import name_at, qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

Failures = frozenset[type[BaseException]]
_INTERRUPTIONS = words("KeyboardInterrupt SystemExit MemoryError OutOfMemoryError")
"""They can strike any run, and at any point. Handlers of other exceptions are fallbacks."""


def run_try(flow: Flow, node: nodes.Try) -> Exit | None:
    outer = flow.context
    clauses = list(zip(node.caught, node.handlers, strict=True))
    caught = outer.caught.union(*(failures_named(flow, named) for named, body in clauses if not _gives_up(flow, body)))

    def attempt() -> Exit | None:
        exit = flow.execute(node.body)
        flow.context = replace(flow.context, caught=outer.caught)
        return exit or flow.execute(node.otherwise)

    body = run_arm(flow, attempt, replace(outer, caught=caught))
    exit = merge(flow, [body, *(_handle(flow, body, *clause) for clause in clauses)], flow.site(node), Likely(True))
    flow.context = outer
    final_exit = _finally(flow, node.final, body) if node.final else None
    if body.exit is None:
        flow.context = replace(outer, condition=body.end.condition, guard=body.end.guard, fallback=body.end.fallback)
    else:  # only a handler leads on from here
        flow.context = replace(outer, fallback=outer.fallback or body.exit != "raise")
    return final_exit or exit


def _handle(flow: Flow, body: Arm, named: nodes.Expr | None, handler: list[nodes.Stmt]) -> Arm:
    each_named = named.items if isinstance(named, nodes.Display) else [named]
    interrupts = named is not None and all(each and name_at(flow.site(each)) in _INTERRUPTIONS for each in each_named)
    context = (
        narrowed(flow, flow.site(named), Thing(), True)
        if named and interrupts
        else replace(flow.context, fallback=True)
    )
    arm = run_arm(flow, partial(flow.execute, handler), context)
    arm.start = replace(arm.start, fallback=True)
    # A variable that had no value before can be of use only if the body got as far as giving it one.
    done = {key: write for key, write in body.writes.items() if interrupts or write[1] not in write[0]}
    arm.writes = {**done, **arm.writes}
    return arm


def _finally(flow: Flow, final: list[nodes.Stmt], body: Arm) -> Exit | None:
    first = len(flow.control.collectives)
    exit = flow.execute(final)
    for collective in flow.control.collectives[first:] if body.jump else ():
        collective.reportable = False  # the ranks that left early come through here too
    return exit


def _gives_up(flow: Flow, handler: list[nodes.Stmt]) -> bool:
    """It reports the failure and ends the program all the same."""
    inside = list(nodes.statements_in_scope(handler))
    if not handler or any(
        isinstance(each, nodes.Return) or getattr(each, "kind", "raise") != "raise" for each in inside
    ):
        return False
    last = handler[-1]
    return isinstance(last, nodes.Jump) or (
        isinstance(last, nodes.Evaluate) and qualified_name(flow.site(last.value)) in EXITS
    )


def failures_named(flow: Flow, named: nodes.Expr | None) -> Failures:
    return _failures(flow, flow.site(named)) if named is not None else frozenset([BaseException])


def _failures(flow: Flow, named: Site) -> Failures:
    if isinstance(named.node, nodes.Display):
        return frozenset().union(*(_failures(flow, named.at(each)) for each in named.node.items))
    found = flow.program.names.resolve(named.module, nodes.dotted(named.node) or "?")
    if isinstance(found, str):
        # Of a library's own exceptions, only those that are named after one of Python's are raised in its place.
        kind = AttributeError if found.endswith("AttributeError") else getattr(builtins, found, None)
        return frozenset([kind] if isinstance(kind, type) and issubclass(kind, BaseException) else [])
    if found is not None and isinstance(found.node, nodes.Assign) and isinstance(found.node.value, nodes.Display):
        return _failures(flow, found.at(found.node.value))
    is_own_class = found is not None and isinstance(found.node, nodes.ClassDef)
    return frozenset([] if is_own_class else [BaseException])
