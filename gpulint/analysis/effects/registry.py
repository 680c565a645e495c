"""Ties the canonical name of a library function or method to what it does."""

from collections.abc import Callable

from gpulint.analysis.flow import Flow
from gpulint.analysis.state import Invocation
from gpulint.analysis.values import Value

FunctionEffect = Callable[[Flow, str, Invocation], Value]
MethodEffect = Callable[[Flow, Value, str, Invocation], Value | None]

FUNCTIONS: dict[str, FunctionEffect] = {}
METHODS: dict[tuple[str, str], MethodEffect] = {}
ANY_CLASS = "*"


def function(*names: str) -> Callable[[FunctionEffect], FunctionEffect]:
    def register(effect: FunctionEffect) -> FunctionEffect:
        FUNCTIONS.update(dict.fromkeys(names, effect))
        return effect

    return register


def method(library_class: str, *names: str) -> Callable[[MethodEffect], MethodEffect]:
    def register(effect: MethodEffect) -> MethodEffect:
        METHODS.update({(library_class, name): effect for name in names})
        return effect

    return register
