"""Starts everything that can start in one module: its top level, then each class and function that has not run."""

import os
import traceback
from collections.abc import Callable

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.frames import Frame, Function
from gpulint.analysis.domain.objects import ClassValue, Context, Instance, Invocation, Wrapper
from gpulint.analysis.domain.values import Slots, Value
from gpulint.analysis.guesses.names import sets_up
from gpulint.analysis.guesses.programs import drives_run, may_start_run
from gpulint.analysis.interpreter.calls.functions import call_function, is_model_entry
from gpulint.analysis.interpreter.lookup.instances import instantiate
from gpulint.analysis.interpreter.lookup.members import bound
from gpulint.analysis.interpreter.methods import MethodPlan, plan_for, users_of_wrappers
from gpulint.analysis.interpreter.nested import calls_left
from gpulint.analysis.interpreter.state.branches import run_arm
from gpulint.analysis.interpreter.state.control import Control
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.analysis.interpreter.state.memory import Budget
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.scopes import ModuleScope, defines_method, uses_of
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_PROGRAM_STEPS = 12_000
"""Statements that a module's top level may run before calls are no longer followed."""
_ENTRY_STEPS = 2_500
_SHARED_STEPS = 20_000
"""What all of a module's functions may run between them, before each gets only `_FEW_STEPS`."""
_FEW_STEPS = 300
_FEWEST_SETTINGS = 4


class Starter:
    def __init__(self, flow: Flow) -> None:
        self.faults: list[str] = []
        self._flow = flow
        self._namespace = flow.program.namespace(flow.program.root)
        self._top = Frame(self._namespace, self._namespace.slots)
        self._inherited: dict[Milestone, Value] = {}
        self._steps = _SHARED_STEPS
        self._assumed: Site | None = None
        self._defined = {each.name for each in self._namespace.scope.definitions}
        self.is_program = _is_program(self._namespace.scope)

    def run(self) -> None:
        self._start("the top level", self._run_top_level, self.is_program, _PROGRAM_STEPS)
        called = self._namespace.scope.everything.called
        done: set[nodes.Node] = set()
        while pending := [pair for pair in self._flow.program.definitions.items() if pair[0] not in done]:
            # Callers go first, so that what they call is seen with its real arguments.
            pending.sort(key=lambda pair: isinstance(pair[1], Function) and pair[1].node.name in called)
            for node, value in pending:
                done.add(node)
                if isinstance(value, ClassValue):
                    self._assumed = value.cls.site
                    self._run_class(value.cls)
                elif isinstance(value, Function) and self._has_not_run(value) and not self._only_passes_on(value):
                    self._assumed = None if self._is_main(value) else value.site
                    self._start_as_called(value)

    def _start(self, name: str, action: Callable[[], object], follows_all: bool, steps: int = _ENTRY_STEPS) -> None:
        flow = self._flow
        steps = steps if self._steps > 0 else _FEW_STEPS
        saved = flow.events, flow.memory
        flow.frame, flow.context, flow.control = self._top, Context(assumed_start=self._assumed), Control()
        flow.journal.entries, flow.journal.grown = None, {}
        flow.process, flow.budget = Slots.made_at(), Budget(steps, follows_all)
        flow.process.update(self._inherited)
        try:
            action()
        except Exception as error:  # a fault of ours must cost one function, not the module
            self.faults.append(describe_fault(f"the analysis of {name}", error))
            flow.events, flow.memory = saved
        self._steps -= steps - flow.budget.steps_left if follows_all else 0

    def _run_top_level(self) -> None:
        flow = self._flow
        flow.program.top_level_running = True
        for statement in self._namespace.module.body:  # what follows an `exit()` is checked too
            if self.is_program or not self._is_table_of_settings(statement):
                flow.execute([statement])
        flow.program.top_level_running = False
        mask = flow.happened(Milestone.MASK)
        if mask is not None and _runs_on_import(mask.site):
            self._inherited[Milestone.MASK] = mask

    def _is_table_of_settings(self, statement: nodes.Stmt) -> bool:
        """As a model zoo has for its variants. Like an imported module's global, it is computed if something asks."""
        if type(statement) is not nodes.Assign or [*map(type, statement.targets)] != [nodes.Name]:
            return False
        table = statement.value
        table = table.arguments[0] if type(table) is nodes.Call and len(table.arguments) == 1 else table
        if type(table) is not nodes.DictDisplay or len(table.values) < _FEWEST_SETTINGS:
            return False
        makers = {nodes.dotted(each.function) if type(each) is nodes.Call else None for each in table.values}
        scope = self._namespace.scope
        plain = (
            each.name for each in scope.definitions if each.name in makers and _only_fills_dict(scope.uses(each), each)
        )
        return makers <= {"dict", *plain} and not _is_read_by_top_level(scope, statement)

    def _has_not_run(self, function: Function) -> bool:
        return function.node not in self._flow.memory.runs or function.node in self._flow.memory.partly_run

    def _only_passes_on(self, function: Function) -> bool:
        """As a model zoo's factories do: it hands settings to the module's own definitions, which get their turn."""
        scope, uses = self._namespace.scope, function.uses
        if not all(isinstance(each, (nodes.Assign, nodes.Return)) for each in function.node.body):
            return False
        is_local = all(call in ("dict", "functools.partial") or call in self._defined for call in uses.calls)
        has_data = any(each.kind == "positional" and each.default is None for each in function.node.parameters)
        return (
            is_local
            and not has_data
            and not uses.names_cuda
            and not drives_run(uses)
            and not may_start_run(scope.everything)
        )

    def _start_as_called(self, function: Function) -> None:
        """Unknown arguments would take a nested function into branches that none of its calls can reach."""
        left = calls_left(self._flow, function)
        for call, guard in [(None, None)] if left is None else left:
            self._start_function(replace(function, guard=guard or function.guard), drives_run(function.uses), call=call)

    def _start_function(
        self, function: Function, follows_all: bool, keep_changes: bool = False, call: Invocation | None = None
    ) -> None:
        flow = self._flow

        def run() -> None:
            flow.process.born = flow.journal.serial  # what the process did outlives the undoing of this run
            flow.context = replace(flow.context, guard=function.guard)
            call_function(flow, function, call or Invocation(function.site, open=True), is_entry=True)

        action = run if keep_changes else lambda: run_arm(flow, run, flow.context)
        self._start(f"`{function.node.name}`", action, follows_all)

    def _is_main(self, function: Function) -> bool:
        """A program hands it to a library that calls it, as in `fire.Fire(main)`."""
        name, top = function.node.name, self._namespace.scope.top_level
        is_handed = function.owner is None and name in top.words and name not in top.called
        return is_handed and "__main__" in top.strings and function.node not in self._flow.memory.runs

    def _run_class(self, cls: Class) -> None:
        if any(isinstance(each, nodes.FunctionDef) for each in cls.members.values()):
            made: list[tuple[Instance, MethodPlan]] = []
            self._start(f"`{cls.name}`", lambda: made.append(_stand_in(self._flow, cls)), follows_all=False)
            for instance, plan in made:
                self._run_methods(cls, instance, plan)

    def _run_methods(self, cls: Class, instance: Instance, plan: MethodPlan) -> None:
        flow = self._flow
        if plan.initializer is not None:
            is_driver = not cls.is_module and drives_run(uses_of(cls.site))
            follows_all = plan.wraps or is_driver or drives_run(plan.initializer.uses)
            self._start_function(plan.initializer, follows_all, keep_changes=True)
            if (group := flow.happened(Milestone.GROUP)) is not None:
                self._inherited[Milestone.OWNER_GROUP] = group
        for method in plan.methods:
            is_inherited = method.owner is not cls
            if is_inherited and plan.wraps:
                if not any(isinstance(each, Wrapper) for each in instance.fields.values()):
                    self._start_function(bound(method, instance), follows_all=True, keep_changes=True)
            elif is_inherited or self._has_not_run(method) or is_model_entry(method):
                follows_all = plan.wraps or drives_run(method.uses)
                self._start_function(bound(method, instance), follows_all, keep_changes=sets_up(method.node.name))
        for method in users_of_wrappers(flow, cls, instance) if plan.wraps else ():
            if self._has_not_run(method):
                self._start_function(bound(method, instance), follows_all=True)
        self._inherited.pop(Milestone.OWNER_GROUP, None)


def _stand_in(flow: Flow, cls: Class) -> tuple[Instance, MethodPlan]:
    instance = instantiate(flow, cls, Invocation(cls.site, open=True), generic=True)
    instance.unbuilt = None
    return instance, plan_for(flow, cls, instance)


def _only_fills_dict(uses: Uses, definition: nodes.Node) -> bool:
    return type(definition) is nodes.FunctionDef and uses.calls <= {"dict"} and not uses.names_cuda


def _is_read_by_top_level(scope: ModuleScope, table: nodes.Assign) -> bool:
    name = nodes.last_name(table.targets[0])
    later = (each for each in scope.module.body if each.start > table.start and type(each) is not nodes.FunctionDef)
    return len(scope.binders[name]) > 1 or any(name in scope.uses(each).words for each in later)


def _is_program(scope: ModuleScope) -> bool:
    top = scope.top_level
    if "__main__" in top.strings or top.names_cuda or drives_run(top):
        return True
    acts = any(isinstance(each, (nodes.Evaluate, nodes.Loop)) for each in nodes.unconditional(scope.module.body))
    return acts and (not defines_method(scope.module, "forward") or drives_run(scope.everything))


def _runs_on_import(site: Site) -> bool:
    return not any(isinstance(each, nodes.Compound) for each in nodes.enclosing_blocks(site.module, site.node.start))


def describe_fault(what: str, error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    return f"{what} failed: {type(error).__name__}: {error} ({os.path.basename(place.filename)}:{place.lineno})"
