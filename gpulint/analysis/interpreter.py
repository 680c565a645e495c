"""Ties the parts of the analysis together, so that each can call the others through `Flow`."""

from gpulint.analysis import attributes, calls, statements
from gpulint.analysis.expressions import EVALUATORS
from gpulint.analysis.flow import Flow
from gpulint.analysis.state import Invocation
from gpulint.analysis.statements import EXECUTORS
from gpulint.analysis.values import Value
from gpulint.syntax import nodes


class Interpreter(Flow):
    def evaluate(self, node: nodes.Expr) -> Value:
        return EVALUATORS[type(node)](self, node)

    def execute(self, body: list[nodes.Stmt]) -> str | None:
        self.steps_left -= len(body)
        for statement in body:
            if (exit := EXECUTORS[type(statement)](self, statement)) is not None:
                return exit
        return None

    def call(self, callee: Value, call: Invocation) -> Value:
        return calls.call_value(self, callee, call)

    def call_method(self, receiver: Value, name: str, call: Invocation) -> Value:
        return calls.call_method(self, receiver, name, call)

    def attribute(self, owner: Value, name: str, node: nodes.Node) -> Value:
        return attributes.read(self, owner, name, node)

    def assign(self, target: nodes.Expr, value: Value) -> None:
        statements.assign(self, target, value)
