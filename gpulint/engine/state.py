"""What a workspace keeps of one project, and when it shares that through the cache.

What only a changed project needs is imported when one is met.
"""

import hashlib
from collections.abc import Mapping, Set
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import msgspec

from gpulint.engine.cache.folders import open_cache, taking_turns
from gpulint.engine.cache.store import Store
from gpulint.engine.cache.verdict import Verdict
from gpulint.engine.options import Options
from gpulint.engine.reading.contents import Contents
from gpulint.engine.workers.crew import Crew
from gpulint.source.roots import is_nested, root_package
from gpulint.source.walk import Role

if TYPE_CHECKING:
    from gpulint.engine.analysing import Analysis
    from gpulint.engine.ledger import Ledger

_VERDICT = "verdict"


class ProjectState:
    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._verdict: Verdict | None = None
        self._ledger: Ledger | None = None
        self._has_saved = False

    def verdict(self, contents: Contents, roles: Mapping[str, Role], asked: Set[str], options: Options) -> Verdict:
        cache = open_cache(contents.root, options)
        known = self._verdict or _load(cache)
        fingerprints = contents.fingerprints(roles, known.fingerprints)
        digests = {path: digest for path, (_, digest) in fingerprints.items()}
        place = root_package(contents.root), is_nested(contents.root)
        settings = place, options.wrapper_classes, options.main_process_tests
        key = hashlib.sha256(msgspec.msgpack.encode((digests, roles, settings))).hexdigest()
        is_known = known.answers(key, asked)
        if is_known and known.fingerprints == fingerprints:
            self._verdict = known
            return known
        shared = self._shared(cache, contents)
        with _turn(None if is_known else shared, options):
            verdict = known if is_known else _load(shared)  # another run may have just done the work
            if not verdict.answers(key, asked):
                from gpulint.engine.workers.deep import collector_off

                with collector_off():
                    from gpulint.engine.concluding import verdict_of

                    analysis = self._analyse(contents, roles, digests, asked, options, cache)
                    verdict = verdict_of(analysis, key, None if shared and not analysis.is_behind else asked)
            verdict.fingerprints = fingerprints
            if shared and verdict.only_for is None:
                shared.write(_VERDICT, msgspec.msgpack.encode(verdict))
        self._verdict = verdict
        return verdict

    def analysis(self, contents: Contents, roles: Mapping[str, Role], asked: Set[str], options: Options) -> "Analysis":
        cache = open_cache(contents.root, options)
        fingerprints = contents.fingerprints(roles, (self._verdict or _load(cache)).fingerprints)
        digests = {path: digest for path, (_, digest) in fingerprints.items()}
        with _turn(self._shared(cache, contents), options):
            return self._analyse(contents, roles, digests, asked, options, cache)

    def _shared(self, cache: Store | None, contents: Contents) -> Store | None:
        """The cache, if results should go there. Unsaved text is worth that once, for the sake of all the rest."""
        return None if contents.overlay and self._has_saved else cache

    def _analyse(
        self,
        contents: Contents,
        roles: Mapping[str, Role],
        digests: Mapping[str, str],
        asked: Set[str],
        options: Options,
        cache: Store | None,
    ) -> "Analysis":
        from gpulint.engine.analysing import Analysis
        from gpulint.engine.ledger import Ledger

        self._ledger = self._ledger or Ledger.load(cache)
        analysis = Analysis(contents, roles, digests, options, cache, self._crew, self._ledger)
        analysis.run(asked)
        if (shared := self._shared(cache, contents)) and not analysis.is_behind:
            analysis.save(shared)
            self._has_saved = True
        return analysis


def _load(cache: Store | None) -> Verdict:
    return (cache and cache.load(_VERDICT, Verdict)) or Verdict()


def _turn(cache: Store | None, options: Options) -> AbstractContextManager[None]:
    return taking_turns(cache, lambda: options.progress("Waiting for another run", 0, 1)) if cache else nullcontext()
