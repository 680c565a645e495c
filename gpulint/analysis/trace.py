"""Follows everything that starts in one module: its top level, then each class and function that has not run."""

import os
import re
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from gpulint.analysis.attributes import has_decorator
from gpulint.analysis.branches import run_arm
from gpulint.analysis.classes import Class
from gpulint.analysis.events import Event, Process
from gpulint.analysis.flow import Region
from gpulint.analysis.functions import call_function, is_model_entry
from gpulint.analysis.instances import instantiate
from gpulint.analysis.interpreter import Interpreter
from gpulint.analysis.project import Project
from gpulint.analysis.searching import called_names
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Context, Frame, Invocation
from gpulint.analysis.symbols import namespace_of
from gpulint.analysis.values import ClassValue, Function, Instance, Value, Wrapper, new_slots
from gpulint.knowledge import conventions, frameworks
from gpulint.syntax import nodes

E = TypeVar("E", bound=Event)

_PROGRAM_STEPS = 12_000
"""Statements that a module's top level may run before calls are no longer followed."""
_ENTRY_STEPS = 2_500
_SHARED_STEPS = 20_000
"""What all of a module's functions may run between them, before each gets only `_FEW_STEPS`."""
_FEW_STEPS = 300


class Trace:
    """What happens in and below one module."""

    def __init__(self, module: nodes.Module, project: Project) -> None:
        self.module = module
        self.project = project
        self.faults: list[str] = []
        self._flow = flow = Interpreter(project, module)
        namespace = namespace_of(flow, module.path)
        assert namespace is not None
        self._top = Frame(namespace, namespace.slots)
        self._inherited = new_slots()
        self._steps = _SHARED_STEPS
        self.is_program = self._top_level_is_program()
        self._start("the top level", self._run_top_level, self.is_program, _PROGRAM_STEPS)
        self._run_definitions()

    def events(self, kind: type[E]) -> list[E]:
        return self._flow.events.get(kind, [])

    @property
    def modules(self) -> list[nodes.Module]:
        """Every module that the trace has looked into."""
        return [each.module for each in self._flow.namespaces.values() if each is not None]

    @property
    def functions(self) -> list[nodes.FunctionDef]:
        """Every function that the trace has run."""
        return [node for node, count in self._flow.runs.items() if count]

    def _top_level_is_program(self) -> bool:
        loose = [each for each in self.module.body if not isinstance(each, (nodes.FunctionDef, nodes.ClassDef))]
        text = "\n".join(self.module.source(each) for each in loose if not isinstance(each, nodes.Import))
        if "__main__" in text or "cuda" in text or conventions.PROGRAM_WORDS.search(text):
            return True
        calls = any(isinstance(each, (nodes.Evaluate, nodes.Loop)) for each in loose)
        return calls and (
            "def forward" not in self.module.text or conventions.PROGRAM_WORDS.search(self.module.text) is not None
        )

    def _start(self, name: str, action: Callable[[], object], follows_all: bool, steps: int = _ENTRY_STEPS) -> None:
        flow = self._flow
        flow.frame, flow.context, flow.journal = self._top, Context(), None
        flow.collectives, flow.regions, flow.function_region = [], [Region(0)], 0
        flow.process, flow.jumps, flow.grown = new_slots(), [], {}
        flow.process.update(self._inherited)
        flow.follows_all = follows_all
        flow.steps_left = steps = steps if self._steps > 0 else _FEW_STEPS
        try:
            action()
        except Exception as error:  # a fault of ours must cost one function, not the module
            self.faults.append(describe_fault(f"the analysis of {name}", error))
        self._steps -= steps - flow.steps_left if follows_all else 0

    def _run_top_level(self) -> None:
        flow = self._flow
        flow.top_level_running = True
        for statement in self.module.body:
            flow.execute([statement])
            if Process.MASK in flow.process and not isinstance(statement, nodes.Compound):
                self._inherited[Process.MASK] = flow.process[Process.MASK]
        flow.top_level_running = False

    def _run_definitions(self) -> None:
        flow = self._flow
        called = called_names(self.module.text)
        done: set[nodes.Node] = set()
        while pending := [(node, value) for node, value in flow.definitions.items() if node not in done]:
            # Callers go first, so that what they call is seen with its real arguments.
            pending.sort(key=lambda pair: isinstance(pair[1], Function) and pair[1].node.name in called)
            for node, value in pending:
                done.add(node)
                if isinstance(value, ClassValue):
                    self._run_class(value.cls)
                elif isinstance(value, Function) and self._has_not_run(value):
                    self._start_function(value, drives_run=self._drives_run(value.node))

    def _has_not_run(self, function: Function) -> bool:
        return not self._flow.runs.get(function.node) or function.node in self._flow.partly_run

    def _drives_run(self, node: nodes.Node) -> bool:
        return self._flow.mentions(self.module, node, conventions.PROGRAM_WORDS)

    def _start_function(self, function: Function, drives_run: bool, keep_changes: bool = False) -> None:
        flow = self._flow
        call = Invocation(Site(function.namespace.module, function.node), open=True)

        def run() -> None:
            flow.process.born = flow.serial  # what the process did outlives the undoing of this run
            call_function(flow, function, call, is_root=True)

        action = run if keep_changes else partial(run_arm, flow, run, Context())
        self._start(f"`{function.node.name}`", action, drives_run)

    def _run_class(self, cls: Class) -> None:
        own = [each for each in cls.members.values() if isinstance(each, nodes.FunctionDef)]
        if not own:
            return
        made: list[Instance] = []
        self._start(f"`{cls.name}`", lambda: made.append(self._stand_in(cls)), follows_all=False)
        if not made:
            return
        instance, flow = made[0], self._flow
        wraps = not cls.is_module and conventions.WRAPPING_WORDS.search(cls.text) is not None
        initializer = cls.member("__init__")
        if isinstance(initializer, Function):
            drives_run = (
                wraps or (not cls.is_module and self._drives_run(cls.node)) or self._drives_run(initializer.node)
            )
            self._start_function(replace(initializer, receiver=instance), drives_run, keep_changes=True)
            if (group := flow.happened(Process.GROUP)) is not None:
                self._inherited[Process.OWNER_GROUP] = group
        methods = [cls.function(each) for each in own if each.name != "__init__"]
        for method in self._in_calling_order(
            cls, [*self._inherited_setup(cls, wraps), *_inherited_entries(cls), *methods]
        ):
            sets_up = conventions.SETUP_METHOD.search(method.node.name) is not None
            if self._has_not_run(method) or is_model_entry(method) or method.node not in own:
                drives_run = wraps or flow.mentions(method.namespace.module, method.node, conventions.PROGRAM_WORDS)
                self._start_function(_bound(method, instance), drives_run, keep_changes=sets_up)
        for method in _inherited_users_of_wrappers(cls, instance) if wraps else ():
            if self._has_not_run(method):
                self._start_function(_bound(method, instance), drives_run=True)
        self._inherited.pop(Process.OWNER_GROUP, None)

    def _stand_in(self, cls: Class) -> Instance:
        instance = instantiate(self._flow, cls, Invocation(cls.site, open=True), generic=True)
        instance.unbuilt = None
        return instance

    def _inherited_setup(self, cls: Class, wraps: bool) -> list[Function]:
        """The methods of base classes that wrap the model, unless `__init__` has called them."""
        members = (
            [cls.member(site.node.name) for site in cls.methods() if isinstance(site.node, nodes.FunctionDef)]
            if wraps
            else []
        )
        return [
            each
            for each in dict.fromkeys(members)
            if isinstance(each, Function)
            and each.owner is not cls
            and each.node.name != "__init__"
            and not self._flow.runs.get(each.node)
            and conventions.SETUP_METHOD.search(each.node.name)
            and self._flow.mentions(each.namespace.module, each.node, conventions.WRAPPING_WORDS)
        ]

    def _in_calling_order(self, cls: Class, methods: Iterable[Function]) -> list[Function]:
        called = set(re.findall(r"self\.(\w+)\(", cls.site.text))

        def order(method: Function) -> tuple[bool, ...]:
            name = method.node.name
            wraps = self._flow.mentions(method.namespace.module, method.node, conventions.WRAPPING_WORDS)
            is_entry = name == "forward"
            return (name in called and not is_entry, not conventions.SETUP_METHOD.search(name), wraps, not is_entry)

        return sorted(methods, key=order)


def _inherited_entries(cls: Class) -> list[Function]:
    """An inherited `forward` or step hook is what makes the methods that a subclass overrides model code."""
    names = ("forward", *sorted(frameworks.STEP_HOOKS)) if cls.is_module else ()
    entries = [cls.member(name) for name in names if name not in cls.members]
    own = [f"self.{name}(" for name in cls.members if name != "__init__"]
    return [
        e for e in entries if isinstance(e, Function) and any(call in e.namespace.module.source(e.node) for call in own)
    ]


def _inherited_users_of_wrappers(cls: Class, instance: Instance) -> list[Function]:
    """A base class may not expect the wrapper that its subclass puts in a field."""
    uses = [f"self.{name}." for name, value in instance.fields.items() if isinstance(value, Wrapper)]
    names = [site.node.name for site in cls.methods() if isinstance(site.node, nodes.FunctionDef)]
    members = [cls.member(name) for name in dict.fromkeys(names) if not conventions.SETUP_METHOD.search(name)]
    return [
        each
        for each in members
        if isinstance(each, Function)
        and each.owner is not cls
        and not each.node.name.startswith("_")
        and any(use in each.namespace.module.source(each.node) for use in uses)
    ]


def describe_fault(what: str, error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    return f"{what} failed: {type(error).__name__}: {error} ({os.path.basename(place.filename)}:{place.lineno})"


def _bound(method: Function, instance: Instance) -> Function:
    receiver: Value | None = instance
    if has_decorator(method, "staticmethod"):
        receiver = None
    elif has_decorator(method, "classmethod") and instance.cls is not None:
        receiver = ClassValue(instance.cls)
    return replace(method, receiver=receiver)
