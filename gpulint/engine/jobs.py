"""What a worker does with one file. Whatever goes wrong becomes part of the reply."""

import os
from collections.abc import Sequence

import msgspec

from gpulint.analysis.project import LaunchMask
from gpulint.engine.contents import Changed, Contents
from gpulint.engine.facts import Facts
from gpulint.engine.parsing import python_accepts, units_within_limits
from gpulint.engine.store import Store
from gpulint.engine.summaries import REPORT_IT, ModuleSummary, Problem, Summary, describe_fault
from gpulint.engine.tasks import Inspect, Inspection, Read
from gpulint.engine.world import UNSETTLED, Exchange, Topic, World
from gpulint.rules.inspect import inspect_module
from gpulint.source import kinds, launches, requirements
from gpulint.source.decoding import decode_leniently
from gpulint.source.document import Document
from gpulint.source.suppression import has_directives
from gpulint.source.unreadable import Unreadable
from gpulint.syntax.nodes import Module
from gpulint.syntax.relevance import could_matter

_TASKS: msgspec.msgpack.Decoder[Read | Inspect] = msgspec.msgpack.Decoder(Read | Inspect)


class Jobs:
    def __init__(self) -> None:
        self._facts = Facts(Store(None))

    def prepare(self, context: bytes) -> None:
        self._world = world = msgspec.msgpack.decode(context, type=World)
        self._contents = Contents(os.fsdecode(world.root), world.overlay)
        folder = os.fsdecode(world.facts_folder) if world.facts_folder else None
        if folder != self._facts.store.folder:
            self._facts = Facts(Store(folder))

    def run(self, message: bytes) -> bytes:
        task = _TASKS.decode(message)
        try:
            return msgspec.msgpack.encode(self._read(task) if isinstance(task, Read) else self._inspect(task.path))
        except Unreadable as error:
            problem = Problem.of(error, is_ours=isinstance(error, Changed))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in libcst's Rust is no `Exception`
            problem = Problem(f"gpulint failed on this file ({describe_fault(error)})", REPORT_IT, is_ours=True)
        reply = Summary(task.digest, problem) if isinstance(task, Read) else Inspection(problem=problem)
        return msgspec.msgpack.encode(reply)

    def _read(self, task: Read) -> Summary:
        document = self._contents.document(task.path, task.digest)
        summary = Summary(task.digest)
        if kinds.declares_requirements(task.path):
            summary.requirements = requirements.declared(task.path, decode_leniently(document.data))
        if kinds.is_launch_script(task.path):
            summary.launches = launches.script_launches(document.units[""].text)
        elif task.is_code:
            try:
                self._read_code(task.path, document, summary)
            except Unreadable as error:
                return Summary(task.digest, Problem.of(error), requirements=summary.requirements)
        return summary

    def _read_code(self, path: str, document: Document, summary: Summary) -> None:
        for suffix, unit in units_within_limits(document).items():
            matters = could_matter(unit.text)
            if matters or not python_accepts(unit.text):
                self._facts.parse(path + suffix, summary.digest, unit)
            summary.modules.append(ModuleSummary(suffix, unit.written_as, matters))
            summary.has_directives |= has_directives(unit.text)
            if unit.commands:
                summary.own_mask, summary.launches = launches.notebook_launches(unit.commands)

    def _inspect(self, path: str) -> Inspection:
        self._facts.module(path, self._world.modules[path], self._contents)  # so that a failure here is told
        project = RecordingProject(self._world, self._facts, self._contents)
        project.module(path)
        return Inspection(msgspec.msgpack.encode(inspect_module(path, project)), project.exchanges())


class RecordingProject:
    """The `Project` of one inspection, which notes all that it was asked."""

    def __init__(self, world: World, facts: Facts, contents: Contents) -> None:
        self._world = world
        self._facts = facts
        self._contents = contents
        self._answers: dict[tuple[Topic, str, str], str] = {}
        self._modules: dict[str, Module | None] = {}

    @property
    def wrapper_classes(self) -> Sequence[str]:
        self._ask(Topic.SETTINGS, "")
        return self._world.wrapper_classes

    @property
    def main_process_tests(self) -> Sequence[str]:
        self._ask(Topic.SETTINGS, "")
        return self._world.main_process_tests

    def module(self, path: str) -> Module | None:
        if path not in self._modules:
            self._modules[path] = self._load(path) if self._ask(Topic.MODULE, path) else None
        return self._modules[path]

    def resolve(self, name: str, importer: str) -> str | None:
        return self._ask(Topic.IMPORT, name, importer) or None

    def launch_masks(self, path: str) -> Sequence[LaunchMask]:
        self._ask(Topic.LAUNCH_MASKS, path)
        return self._world.masks.get(path, [])

    def requirements(self, package: str) -> Sequence[str]:
        self._ask(Topic.REQUIREMENTS, package)
        return self._world.specifiers(package)

    def exchanges(self) -> list[Exchange]:
        return [(*question, answer) for question, answer in self._answers.items()]

    def _ask(self, topic: Topic, subject: str, importer: str = "") -> str:
        question = topic, subject, importer
        if question not in self._answers:
            self._answers[question] = self._world.answer(*question)
        return self._answers[question]

    def _load(self, path: str) -> Module | None:
        try:
            return self._facts.module(path, self._world.modules[path], self._contents)
        except Changed:
            self._answers[Topic.MODULE, path, ""] = UNSETTLED
            return None
        except Unreadable:
            return None
