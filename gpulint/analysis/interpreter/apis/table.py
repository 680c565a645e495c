"""Ties the canonical name of a library function or method to what it does."""

from collections.abc import Callable

from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Value
from gpulint.analysis.interpreter.state.flow import Flow

FunctionModel = Callable[[Flow, str, Invocation], Value]
MethodModel = Callable[[Flow, Value, str, Invocation], Value | None]

FUNCTIONS: dict[str, FunctionModel] = {}
METHODS: dict[tuple[str, str], MethodModel] = {}
ANY_CLASS = "*"


def function(*names: str) -> Callable[[FunctionModel], FunctionModel]:
    def register(model: FunctionModel) -> FunctionModel:
        FUNCTIONS.update(dict.fromkeys(names, model))
        return model

    return register


def method(library_class: str, *names: str) -> Callable[[MethodModel], MethodModel]:
    def register(model: MethodModel) -> MethodModel:
        METHODS.update({(library_class, name): model for name in names})
        return model

    return register
