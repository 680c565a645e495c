"""Brings one project's analysis up to date: reads what changed, then checks what that may have affected."""

import os
import posixpath
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress

import msgspec
from msgspec import Struct

from gpulint.engine.cache.folders import drop_unused_trees
from gpulint.engine.cache.store import Store
from gpulint.engine.configs import Configs
from gpulint.engine.launches import launches_by_module, offered_by, with_deepspeed_files
from gpulint.engine.options import Options
from gpulint.engine.reading.contents import Contents
from gpulint.engine.reading.summaries import Problem, Summary
from gpulint.engine.spellings import Spellings
from gpulint.engine.tying import ties_of
from gpulint.engine.workers import tasks
from gpulint.engine.workers.pool import Pool, usable_cores
from gpulint.engine.workers.processes import WorkerDied
from gpulint.engine.world import UNSETTLED, Exchange, ModuleSource, Topic, World, tree_name
from gpulint.semantic.project import Decorated
from gpulint.source.kinds import is_config
from gpulint.source.roots import root_package
from gpulint.source.walk import Role

_BYTES_PER_WORKER = 100_000
"""Less code than this is done before another process has paid for itself."""
_MOST_WORKERS = 16  # each holds its own decoded modules
_LEDGER = "ledger"


class _Record(Struct, array_like=True):
    outcome: bytes
    exchanges: list[int]
    """Indexes into the ledger's: most questions are asked by many modules."""


class _Ledger(Struct, array_like=True):
    summaries: dict[str, Summary] = {}
    exchanges: list[Exchange] = []
    records: dict[str, _Record] = {}


class Analysis:
    def __init__(
        self,
        contents: Contents,
        roles: Mapping[str, Role],
        digests: Mapping[str, str],
        options: Options,
        cache: Store | None,
        pool: Pool,
    ) -> None:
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
        self._contents = contents
        self._roles = roles
        self._digests = digests
        self._options = options
        self._cache = cache
        self._pool = pool
        self._records: dict[str, _Record] = {}
        self._exchanges: dict[Exchange, int] = {}
        self._workers = 0

    @property
    def is_repeatable(self) -> bool:
        """False if a file changed under the run or a worker failed, so that the next run may do better."""
        return not any(problem.is_ours for problem in self.problems.values()) and not any(
            exchange[-1] == UNSETTLED for exchange in self._exchanges
        )

    def run(self) -> dict[str, bytes]:
        """The encoded outcome of each module that matters."""
        known = (self._cache and self._cache.load(_LEDGER, _Ledger)) or _Ledger()
        with ExitStack() as cleanup:
            self._read(known.summaries, cleanup)
            self._describe_world()
            self._check(known)
        if self._cache:
            self._save(self._cache)
        return {path: self._records[path].outcome for path in sorted(self._records)}

    def readers_of(self, path: str) -> list[str]:
        """The modules whose traces looked into one, once `run` is done."""
        asked = {number for said, number in self._exchanges.items() if said[:2] == (Topic.MODULE, path)}
        return sorted(reader for reader, record in self._records.items() if not asked.isdisjoint(record.exchanges))

    def _read(self, known: Mapping[str, Summary], cleanup: ExitStack) -> None:
        wanted = [path for path in self._digests if self._roles[path] in (Role.CODE, Role.SUPPORT)]
        found = {path: known[path] for path in wanted if path in known and known[path].digest == self._digests[path]}
        # The largest go first, so that no worker is left alone with one at the end.
        unread = sorted((path for path in wanted if path not in found), key=self._contents.size, reverse=True)
        self._enlist_workers(unread)
        if self._workers and not self._cache:
            with suppress(OSError):  # without a folder to share, workers parse for themselves
                folder = tempfile.TemporaryDirectory(prefix="gpulint-", ignore_cleanup_errors=True)
                self.world.trees_folder = os.fsencode(cleanup.enter_context(folder))
        reads = [tasks.Read(path, self._digests[path], self._roles[path] is Role.CODE) for path in unread]
        for path, reply in self._map("Reading", reads):
            found[path] = (
                msgspec.msgpack.decode(reply, type=Summary)
                if isinstance(reply, bytes)
                else Summary(self._digests[path], reply)
            )
        self.summaries = {path: found[path] for path in wanted}
        for path, summary in self.summaries.items():
            if summary.problem and (summary.problem.is_ours or self._roles[path] is Role.CODE):
                self.problems[path] = summary.problem

    def _describe_world(self) -> None:
        world = self.world
        for file, digest in self._digests.items():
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
        world.offers_several_machines = any(each.offers_several_machines for each in self.summaries.values()) or any(
            each.several_machines for each in world.setups.values()
        )
        places = {source.place: path for path, source in world.modules.items()}
        world.launches = launches_by_module(self.summaries, places, world.setups)
        world.ties = ties_of(self.summaries, places)

    def _check(self, known: _Ledger) -> None:
        changed = self._outdated(known)
        stale = []
        for file, summary in self.summaries.items():
            for path in (file + module.suffix for module in summary.modules if module.matters):
                record = known.records.get(path)
                if record and changed.isdisjoint(record.exchanges):
                    self._keep(path, record.outcome, [known.exchanges[index] for index in record.exchanges])
                else:
                    stale.append(path)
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
            else:
                self._keep(path, checked.outcome, checked.exchanges)

    def _outdated(self, known: _Ledger) -> set[int]:
        """The exchanges whose questions now get other answers."""
        spellings = Spellings(self.world, self._contents)
        edited = [
            file + module.suffix
            for file, summary in self.summaries.items()
            if summary is not known.summaries.get(file)
            for module in summary.modules
        ]

        def holds(topic: Topic, subject: str, importer: str, answer: str) -> bool:
            if topic is Topic.SPELLED:
                return spellings.still_holds(subject, answer, edited)
            if topic is Topic.CONFIGURED:
                return self._configs.answer(subject) == answer
            return self.world.answer(topic, subject, importer) == answer

        return {index for index, said in enumerate(known.exchanges) if not holds(*said)}

    def _keep(self, path: str, outcome: bytes, exchanges: Sequence[Exchange]) -> None:
        numbers = self._exchanges
        self._records[path] = _Record(outcome, [numbers.setdefault(exchange, len(numbers)) for exchange in exchanges])

    def _enlist_workers(self, files: Sequence[str]) -> None:
        worthwhile = sum(map(self._contents.size, files)) // _BYTES_PER_WORKER
        allowed = self._options.jobs or min(usable_cores(), _MOST_WORKERS)
        self._workers = max(self._workers, min(worthwhile, allowed))

    def _map(self, stage: str, jobs: Sequence[tasks.Read | tasks.Check]) -> Iterator[tuple[str, bytes | Problem]]:
        messages = [msgspec.msgpack.encode(job) for job in jobs]
        replies = self._pool.map(msgspec.msgpack.encode(self.world), messages, self._workers)
        for done, (index, reply) in enumerate(replies, 1):
            yield jobs[index].path, _lost(reply) if isinstance(reply, WorkerDied) else reply
            if self._options.progress:
                self._options.progress(stage, done, len(jobs))

    def _save(self, cache: Store) -> None:
        summaries = {
            path: summary
            for path, summary in self.summaries.items()
            if not (summary.problem and summary.problem.is_ours)
        }
        cache.write(_LEDGER, msgspec.msgpack.encode(_Ledger(summaries, list(self._exchanges), self._records)))
        drop_unused_trees(cache, {tree_name(path, source.digest) for path, source in self.world.modules.items()})


def _lost(death: WorkerDied) -> Problem:
    return Problem(
        f"The process that was checking this file died ({death})",
        "Run gpulint again. If memory is not short and it dies again, exclude the file and please report it.",
        is_ours=True,
    )
