"""The values of a class's methods and attributes."""

from msgspec.structs import replace

from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import ClassValue, Context, Instance
from gpulint.analysis.domain.values import Thing, Value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.semantic.hierarchy import Class, Member
from gpulint.syntax import nodes


def member_of(flow: Flow, cls: Class | None, name: str, after: Class | None = None) -> Value | None:
    """With `after`, as `super()` finds it there."""
    owner = cls.owner_of(name, after) if cls is not None else None
    if owner is None:
        return None
    key, known = (owner, name), flow.program.members
    if key not in known:
        known[key] = Thing()  # attributes can refer to each other
        known[key] = _own_member(flow, owner, owner.members[name])
    return known[key]


def method_of(flow: Flow, instance: Instance, name: str) -> Function | None:
    member = member_of(flow, instance.cls, name)
    return replace(member, receiver=instance) if isinstance(member, Function) else None


def bound(method: Function, receiver: Value) -> Function:
    if method.node.decorators:
        if method.has_decorator("staticmethod"):
            return method
        if method.has_decorator("classmethod") and isinstance(receiver, Instance) and receiver.cls:
            receiver = ClassValue(receiver.cls)
    return replace(method, receiver=receiver)


def _own_member(flow: Flow, cls: Class, statement: Member) -> Value:
    namespace, closure = flow.program.namespace(cls.site.module), flow.program.closures.get(cls)
    if isinstance(statement, nodes.FunctionDef):
        return Function(statement, namespace, closure, cls)
    if isinstance(statement.value, nodes.Name) and cls.members.get(statement.value.id, statement) is not statement:
        return member_of(flow, cls, statement.value.id) or Thing()
    with flow.out_of_order(closure or flow.top_frame(namespace), Context()):
        return flow.evaluate(statement.value)
