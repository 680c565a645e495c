"""Ties the parts of the interpreter together, so that each can call the others through `Flow`."""

from gpulint.analysis.domain.events.ranks import Exit
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Value
from gpulint.analysis.interpreter import statements
from gpulint.analysis.interpreter.access import attributes
from gpulint.analysis.interpreter.calls import dispatch
from gpulint.analysis.interpreter.expressions import EVALUATORS
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.analysis.interpreter.statements import EXECUTORS
from gpulint.syntax import nodes


class Interpreter(Flow):
    def evaluate(self, node: nodes.Expr) -> Value:
        return EVALUATORS[type(node)](self, node)

    def execute(self, body: list[nodes.Stmt]) -> Exit | None:
        self.budget.steps_left -= len(body)
        for statement in body:
            if (exit := EXECUTORS[type(statement)](self, statement)) is not None:
                return exit
        return None

    def call(self, callee: Value, call: Invocation) -> Value:
        return dispatch.call_value(self, callee, call)

    def call_method(self, receiver: Value, name: str, call: Invocation) -> Value:
        return dispatch.call_method(self, receiver, name, call)

    def attribute(self, owner: Value, name: str, node: nodes.Node) -> Value:
        return attributes.read(self, owner, name, node)

    def assign(self, target: nodes.Expr, value: Value) -> None:
        statements.assign(self, target, value)
