"""Brings one project's analysis up to date: reads what changed, then checks what that may have affected."""

import os
import posixpath
import tempfile
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, suppress

import msgspec

from gpulint.engine.cache.folders import drop_unused_trees
from gpulint.engine.cache.store import Store
from gpulint.engine.evidence.configs import Configs
from gpulint.engine.evidence.launches import launches_by_module, offered_by, with_deepspeed_files
from gpulint.engine.evidence.spellings import Spellings
from gpulint.engine.evidence.tying import ties_of
from gpulint.engine.ledger import Ledger
from gpulint.engine.options import Options
from gpulint.engine.reading.contents import Contents
from gpulint.engine.reading.summaries import Problem, Summary
from gpulint.engine.workers import tasks
from gpulint.engine.workers.crew import Crew
from gpulint.engine.workers.pool import usable_cores
from gpulint.engine.workers.processes import WorkerDied
from gpulint.engine.world import ModuleSource, Question, Topic, World, tree_name
from gpulint.semantic.project import Decorated, Project
from gpulint.source.kinds import is_config
from gpulint.source.roots import is_nested, root_package
from gpulint.source.walk import Role

_BYTES_PER_WORKER = 100_000
"""Less code than this is done before another process has paid for itself."""
_MOST_WORKERS = 16  # each holds its own decoded modules
_PATIENCE_WHEN_WARM = 10
"""Times that much code. This process has the trees at hand, which a new one must decode."""


class Analysis:
    def __init__(
        self,
        contents: Contents,
        roles: Mapping[str, Role],
        digests: Mapping[str, str],
        options: Options,
        cache: Store | None,
        crew: Crew,
        ledger: Ledger,
    ) -> None:
        self.contents = contents
        self.digests = digests
        self.options = options
        self.ledger = ledger
        self.is_behind = False
        """Whether a hurry left stale records."""
        self.summaries: dict[str, Summary] = {}
        self.problems: dict[str, Problem] = {}
        """By file."""
        self.world = World(
            os.fsencode(contents.root),
            dict(contents.overlay),
            os.fsencode(cache.folder) if cache and cache.folder else None,
            options.wrapper_classes,
            options.main_process_tests,
            root_package(contents.root),
        )
        self.world.configs = {path: digest for path, digest in digests.items() if is_config(path)}
        self._configs = Configs(self.world.configs, contents)
        self._roles = roles
        self._cache = cache
        self._crew = crew
        self._workers = 0

    @property
    def is_repeatable(self) -> bool:
        """False if a file changed under the run or a worker failed, so that the next run may do better."""
        records = self.ledger.records.values()
        return not any(each.is_ours for each in self.problems.values()) and not any(each.is_stale for each in records)

    def run(self, asked: Set[str]) -> None:
        """Afterwards the ledger has a record of each module that matters."""
        with ExitStack() as cleanup:
            self._read(self.ledger.summaries, cleanup)
            self._describe_world()
            self._revise_ledger()
            self._check(self._due(asked))

    def save(self, cache: Store) -> None:
        self.ledger.save(cache)
        drop_unused_trees(cache, {tree_name(path, source.digest) for path, source in self.world.modules.items()})

    def project(self) -> Project:
        """For a trace in this process."""
        self._crew.local.prepare(msgspec.msgpack.encode(self.world))
        return self._crew.local.project()

    def _read(self, known: Mapping[str, Summary], cleanup: ExitStack) -> None:
        wanted = [path for path in self.digests if self._roles[path] in (Role.CODE, Role.SUPPORT)]
        found = {path: known[path] for path in wanted if path in known and known[path].digest == self.digests[path]}
        # The largest go first, so that no worker is left alone with one at the end.
        unread = sorted((path for path in wanted if path not in found), key=self.contents.size, reverse=True)
        self._enlist_workers(unread)
        if self._workers and not self._cache:
            with suppress(OSError):  # without a folder to share, workers parse for themselves
                folder = tempfile.TemporaryDirectory(prefix="gpulint-", ignore_cleanup_errors=True)
                self.world.trees_folder = os.fsencode(cleanup.enter_context(folder))
        reads = [tasks.Read(path, self.digests[path], self._roles[path] is Role.CODE) for path in unread]
        for path, reply in self._map("Reading", reads):
            found[path] = (
                msgspec.msgpack.decode(reply, type=Summary)
                if isinstance(reply, bytes)
                else Summary(self.digests[path], reply)
            )
        self.summaries = {path: found[path] for path in wanted}
        for path, summary in self.summaries.items():
            if summary.problem and (summary.problem.is_ours or self._roles[path] is Role.CODE):
                self.problems[path] = summary.problem

    def _describe_world(self) -> None:
        world = self.world
        for file, digest in self.digests.items():
            if self._roles[file] is Role.CONFIG:
                continue
            if self._roles[file] is Role.IMPORTABLE:
                world.modules[file] = ModuleSource(file, digest, file, is_checked=False)
                continue
            for module in self.summaries[file].modules:
                written = module.written_as and posixpath.join(posixpath.dirname(file), module.written_as)
                world.modules[file + module.suffix] = ModuleSource(file, digest, posixpath.normpath(written or file))
                for word, name, key in module.decorated:
                    world.decorated.setdefault(word, []).append(Decorated(file + module.suffix, name, key))
            for package, specifier in self.summaries[file].requirements:
                world.requirements.setdefault(package, []).append((file, specifier))
        world.is_snippet = len(world.modules) == 1
        world.setups = with_deepspeed_files(self._configs.setups())
        world.offered = offered_by(self.summaries, world.setups)
        places = {source.place: path for path, source in world.modules.items()}
        world.launches = launches_by_module(self.summaries, places, world.setups)
        world.ties = ties_of(self.summaries, places, is_nested(self.contents.root))
        world.ties.named.update(self._configs.programs())

    def _revise_ledger(self) -> None:
        ledger, layout, spellings = self.ledger, self.world.layout, Spellings(self.world, self.contents)
        edited = [
            file + module.suffix
            for file, summary in self.summaries.items()
            if summary is not ledger.summaries.get(file)
            for module in summary.modules
        ]
        imports_hold = layout == ledger.layout

        def answer(question: Question, last: str) -> str:
            topic, subject, importer = question
            if topic is Topic.IMPORT and imports_hold:
                return last
            if topic is Topic.SPELLED:
                return spellings.revised(subject, last, edited)
            if topic is Topic.CONFIGURED:
                return self._configs.answer(subject)
            if topic is Topic.CONFIGURED_VALUES:
                return self._configs.values_of(subject)
            return self.world.answer(topic, subject, importer)

        ledger.revise(answer)
        ledger.layout = layout
        ledger.summaries = {
            path: summary
            for path, summary in self.summaries.items()
            if not (summary.problem and summary.problem.is_ours)
        }
        self.world.spelled = ledger.answers_on(Topic.SPELLED)

    def _due(self, asked: Set[str]) -> list[str]:
        """The modules to check now."""
        records = self.ledger.records
        modules = [
            file + each.suffix for file, summary in self.summaries.items() for each in summary.modules if each.matters
        ]
        self.ledger.keep_only(set(modules))
        stale = [path for path in modules if path not in records or records[path].is_stale]
        if not self.options.hurry:
            return stale
        shown = {path for path, source in self.world.modules.items() if source.file in asked}
        # An old claim on a file that is shown may point to text that has moved.
        due = [
            path
            for path in stale
            if path in shown
            or path not in records
            or any(claim.diagnostic.span.path in shown for claim in records[path].outcome.claims)
        ]
        self.is_behind = len(due) < len(stale)
        return due

    def _check(self, stale: Sequence[str]) -> None:
        self._enlist_workers([self.world.modules[path].file for path in stale])
        # Neighbours import the same modules, so in this order the decoded ones are used again.
        for path, reply in self._map("Checking", [tasks.Check(path) for path in stale]):
            checked = (
                msgspec.msgpack.decode(reply, type=tasks.Checked)
                if isinstance(reply, bytes)
                else tasks.Checked(problem=reply)
            )
            if checked.problem:
                self.problems[self.world.modules[path].file] = checked.problem
                self.ledger.records.pop(path, None)
            else:
                self.ledger.keep(path, checked.outcome, checked.exchanges)

    def _enlist_workers(self, files: Sequence[str]) -> None:
        worthwhile = sum(map(self.contents.size, files)) // _BYTES_PER_WORKER
        if self._crew.is_warm and worthwhile < _PATIENCE_WHEN_WARM:
            return
        allowed = self.options.jobs or min(usable_cores(), _MOST_WORKERS)
        self._workers = max(self._workers, min(worthwhile, allowed))

    def _map(self, stage: str, jobs: Sequence[tasks.Read | tasks.Check]) -> Iterator[tuple[str, bytes | Problem]]:
        if not jobs:
            return
        messages = [msgspec.msgpack.encode(job) for job in jobs]
        done = 0

        def report() -> None:
            self.options.progress(stage, done, len(jobs))

        for index, reply in self._crew.pool.map(msgspec.msgpack.encode(self.world), messages, self._workers, report):
            yield jobs[index].path, _lost(reply) if isinstance(reply, WorkerDied) else reply
            done += 1
            report()


def _lost(death: WorkerDied) -> Problem:
    return Problem(
        f"The process that was checking this file died ({death})",
        "Run gpulint again. If memory is not short and it dies again, exclude the file and please report it.",
        is_ours=True,
    )
