"""Which of a class's methods are started for want of a caller, and in which order."""

from collections.abc import Iterable
from typing import NamedTuple

from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Instance, Wrapper
from gpulint.analysis.guesses.names import sets_up
from gpulint.analysis.guesses.programs import may_wrap
from gpulint.analysis.interpreter.lookup.members import member_of, method_of
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.lightning import STEP_HOOKS
from gpulint.semantic.effects import Effect, own_effects
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of


class MethodPlan(NamedTuple):
    initializer: Function | None
    methods: list[Function]
    wraps: bool
    """The class, or one of its bases, puts a wrapper on a model."""


def plan_for(flow: Flow, cls: Class, instance: Instance) -> MethodPlan:
    wraps = not cls.is_module and any(map(may_wrap, cls.uses))
    own = _methods(flow, cls, [name for name in cls.members if name != "__init__"])
    inherited = _inherited_wrapping(flow, cls) if wraps else _inherited_entries(flow, cls)
    called = uses_of(cls.site).own_calls

    def order(method: Function) -> tuple[bool, ...]:
        name = method.node.name
        is_entry, is_setup = name == "forward", sets_up(name) or (wraps and method.owner is not cls)
        # Nothing shows that one set-up method runs after another that wraps.
        wraps_here = (wraps or is_setup) and may_wrap(method.uses)
        return (name in called and not is_entry, not is_setup, wraps_here, not is_entry)

    return MethodPlan(method_of(flow, instance, "__init__"), sorted([*inherited, *own], key=order), wraps)


def _methods(flow: Flow, cls: Class, wanted: Iterable[str]) -> list[Function]:
    found = (member_of(flow, cls, name) for name in wanted if cls.method(name) is not None)
    return [each for each in found if isinstance(each, Function)]


def _inherited_wrapping(flow: Flow, cls: Class) -> list[Function]:
    """The methods of base classes that put a wrapper in a field."""
    inherited = _methods(
        flow, cls, [name for name in cls.method_names if name not in cls.members and name != "__init__"]
    )
    return [each for each in inherited if may_wrap(each.uses) and (sets_up(each.node.name) or _only_wraps(each))]


def _only_wraps(method: Function) -> bool:
    """One that also trains is no set-up that other methods can rely on."""
    return (
        own_effects(method.uses).isdisjoint((Effect.RUNS_BACKWARD, Effect.STEPS)) and len(method.node.parameters) == 1
    )


def _inherited_entries(flow: Flow, cls: Class) -> list[Function]:
    """An inherited `forward` or step hook is what makes the methods that a subclass overrides model code."""
    wanted = [name for name in ("forward", *sorted(STEP_HOOKS)) if name not in cls.members] if cls.is_module else []
    overridden = cls.members.keys() - {"__init__"}
    return [each for each in _methods(flow, cls, wanted) if not each.uses.own_calls.isdisjoint(overridden)]


def users_of_wrappers(flow: Flow, cls: Class, instance: Instance) -> list[Function]:
    """A base class may not expect the wrapper that its subclass puts in a field."""
    wrapped = [name for name, value in instance.fields.items() if isinstance(value, Wrapper)]
    wanted = [name for name in cls.method_names if name not in cls.members and name[0] != "_" and not sets_up(name)]
    return [each for each in _methods(flow, cls, wanted) if any(_reads_from(each, name) for name in wrapped)]


def _reads_from(method: Function, name: str) -> bool:
    if name not in method.uses.words:
        return False
    found = occurrences_in(method.node)
    return any(map(found.member_of, found.fields(name)))
