"""What a worker does with one file. Whatever goes wrong becomes part of the reply."""

import os

import msgspec

from gpulint.engine.cache.store import Store
from gpulint.engine.evidence.configs import Configs
from gpulint.engine.evidence.spellings import Spellings
from gpulint.engine.project import RecordingProject
from gpulint.engine.reading.contents import Changed, Contents
from gpulint.engine.reading.parsing import units_within_limits
from gpulint.engine.reading.plain_imports import plain_links
from gpulint.engine.reading.summaries import REPORT_IT, ModuleSummary, Problem, Summary, describe_fault
from gpulint.engine.reading.trees import Trees
from gpulint.engine.workers.tasks import Check, Checked, Read
from gpulint.engine.world import World
from gpulint.rules.running import check_module, discover
from gpulint.semantic.links import links_of, with_magics
from gpulint.semantic.registries import decorated_definitions
from gpulint.semantic.relevance import matters, shows_sign
from gpulint.source import kinds, requirements, scripts
from gpulint.source.decoding import decode_leniently
from gpulint.source.document import Document
from gpulint.source.guides import documented_launches
from gpulint.source.named_programs import named_programs
from gpulint.source.positions import with_lf
from gpulint.source.suppression import has_directives
from gpulint.source.unreadable import Unreadable

_TASKS: msgspec.msgpack.Decoder[Read | Check] = msgspec.msgpack.Decoder(Read | Check)
discover()  # now, so that forked workers inherit the rules and need not each import them


class Jobs:
    def __init__(self) -> None:
        self._trees = Trees(Store(None))

    def prepare(self, context: bytes) -> None:
        self._world = world = msgspec.msgpack.decode(context, type=World)
        self._contents = Contents(os.fsdecode(world.root), world.overlay)
        self._spellings = Spellings(world, self._contents)
        self._configs = Configs(world.configs, self._contents)
        folder = os.fsdecode(world.trees_folder) if world.trees_folder else None
        if folder != self._trees.store.folder:
            self._trees = Trees(Store(folder))

    def project(self) -> RecordingProject:
        return RecordingProject(self._world, self._trees, self._contents, self._spellings, self._configs)

    def run(self, message: bytes) -> bytes:
        task = _TASKS.decode(message)
        try:
            return msgspec.msgpack.encode(self._read(task) if isinstance(task, Read) else self._check(task.path))
        except Unreadable as error:
            problem = Problem.of(error, is_ours=isinstance(error, Changed))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in libcst's Rust is no `Exception`
            problem = Problem(f"gpulint failed on this file ({describe_fault(error)})", REPORT_IT, is_ours=True)
        reply = Summary(task.digest, problem) if isinstance(task, Read) else Checked(problem=problem)
        return msgspec.msgpack.encode(reply)

    def _read(self, task: Read) -> Summary:
        document = self._contents.document(task.path, task.digest)
        summary = Summary(task.digest)
        if kinds.declares_requirements(task.path):
            summary.requirements = requirements.declared(task.path, decode_leniently(document.data))
            summary.project_names = requirements.project_names(decode_leniently(document.data))
        if kinds.may_name_images(task.path):
            summary.requirements += requirements.torch_of_images(decode_leniently(document.data))
        if kinds.declares_requirements(task.path) or not task.is_code:
            summary.installs = requirements.named_lists(decode_leniently(document.data))
            summary.programs = named_programs(decode_leniently(document.data))
        if kinds.is_launch_script(task.path):
            summary.launches = scripts.script_launches(document.units[""].text)
        elif task.path.endswith(kinds.GUIDE_SUFFIXES):
            for each in documented_launches(with_lf(decode_leniently(document.data))):
                (summary.lone_examples if each.is_alone else summary.launches).append(each)
        elif task.is_code:
            try:
                self._read_code(task.path, document, summary)
            except Unreadable as error:
                return Summary(task.digest, Problem.of(error), requirements=summary.requirements)
        return summary

    def _read_code(self, path: str, document: Document, summary: Summary) -> None:
        for suffix, unit in units_within_limits(document).items():
            links = None if shows_sign(unit.text) else plain_links(unit.text)
            does_matter, decorated = False, []
            if links is None:
                module = self._trees.parse(path + suffix, summary.digest, unit)
                links, does_matter = links_of(module), matters(module)
                decorated = list(decorated_definitions(module)) if does_matter else []
            links = with_magics(links, unit.commands)
            summary.modules.append(ModuleSummary(suffix, unit.written_as, does_matter, links, tuple(decorated)))
            summary.has_directives |= has_directives(unit.text)
            if unit.commands:
                summary.own_mask, summary.launches = scripts.notebook_launches(unit.commands)

    def _check(self, path: str) -> Checked:
        self._trees.module(path, self._world.modules[path], self._contents)  # so that a failure here is told
        project = self.project()
        project.module(path)
        return Checked(msgspec.msgpack.encode(check_module(path, project)), project.exchanges())
