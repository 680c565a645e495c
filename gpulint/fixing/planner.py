"""The fix loop: check, make the fixes that do not overlap, and check again until none is left."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpulint import engine
from gpulint.diagnostics import Safety
from gpulint.edits.batch import Batch, files_of
from gpulint.edits.shifts import Shifts
from gpulint.errors import UserError
from gpulint.findings import Finding, LocatedEdit
from gpulint.fixing.drafts import Draft, Round, Spot, Step, contents_after, spot_of
from gpulint.fixing.plans import Origin, Plan
from gpulint.linting import Linter, Report
from gpulint.paths import display_path
from gpulint.report.text import place

_MOST_ROUNDS_ON_A_LINE = 20


class _Refusal(NamedTuple):
    message: str
    is_problem: bool


class Planner:
    def __init__(
        self,
        linter: Linter,
        paths: Sequence[str],
        *,
        unsafe: bool = False,
        overlay: Mapping[str, bytes] | None = None,
        obstacle: Callable[[str], str | None] | None = None,
    ) -> None:
        """`obstacle` says why a file cannot be written."""
        self.linter = linter
        self.paths = paths
        self.safeties = set(Safety) if unsafe else {Safety.SAFE}
        self.overlay = dict(overlay or {})
        self.obstacle = obstacle or (lambda path: None)

    def plan(self, accept: Callable[[Origin], bool] = lambda origin: True) -> Plan:
        """`accept` picks the fixes to make."""
        return _Search(self, accept).run()

    def check(self, rounds: Iterable[Round] = ()) -> Report:
        return self.linter.check(self.paths, self.overlay | contents_after(rounds))


class _Search:
    def __init__(self, planner: Planner, accept: Callable[[Origin], bool]) -> None:
        self._planner = planner
        self._accept = accept
        self._start = self._draft = Draft(planner.check())
        self._asked = set(self._start.report.files)
        self._refused: dict[Origin, _Refusal] = {}
        self._restless: set[Spot] = set()
        self._steps: dict[tuple[LocatedEdit, ...], Step] = {}
        """Of this round, so that its trials parse no content twice."""

    def run(self) -> Plan:
        # A fix that was refused may be fine after later ones. A second run would try it again, so this one does.
        tried = None
        while tried is None or (self._refused and self._draft is not tried):
            tried, self._refused = self._draft, {}
            while batch := Batch(self._due()).findings:
                self._steps = {}
                self._draft = self._sifted(self._draft, [], batch)
                self._drop_restless_fixes()
        refusals = dict.fromkeys(self._refused.values())
        problems = [each.message for each in refusals if each.is_problem]
        warnings = [each.message for each in refusals if not each.is_problem]
        return Plan(self._draft.changes(), self._draft.fixes, self._draft.report, problems, warnings)

    def _due(self) -> list[Finding]:
        due = []
        for finding in self._draft.report.findings:
            if finding.fix and finding.fix.safety in self._planner.safeties:
                origin = self._draft.origin(finding)
                if origin in self._refused or not self._accept(origin):
                    continue
                if refusal := self._barrier(finding, origin):
                    self._refused[origin] = refusal
                else:
                    due.append(finding)
        return due

    def _barrier(self, finding: Finding, origin: Origin) -> _Refusal | None:
        """What rules a fix out before it is tried."""
        if spot_of(origin) in self._restless:
            return _left_out(origin, "the fixes on this line never settle", is_problem=True)
        files = files_of(finding)
        if other := next((path for path in files if path not in self._asked), None):
            why = "standard input does not hold" if self._planner.overlay else "is excluded or outside the paths given"
            return _left_out(origin, f"it also edits {display_path(other)}, which {why}", is_problem=False)
        for path in files:
            obstacle = self._planner.obstacle(path)
            if obstacle is None and self._draft.report.document(path) is None:
                obstacle = f"{display_path(path)} changed while it was being checked, so it is left alone"
            if obstacle:
                is_local = files == [finding.location.path]  # then one message serves the whole file
                return _Refusal(obstacle, is_problem=True) if is_local else _left_out(origin, obstacle, is_problem=True)
        return None

    def _sifted(self, best: Draft, kept: list[Finding], candidates: list[Finding]) -> Draft:
        """Adds the harmless candidates to `kept`, the fixes that `best` makes. It halves them only if one may harm."""
        origins = [self._draft.origin(finding) for finding in candidates]
        try:
            trial = self._trial([*kept, *candidates])
        except UserError as flaw:
            refusal = _left_out(origins[0], str(flaw), is_problem=True)
        else:
            draft = Draft(self._planner.check(trial), trial)
            # To raise the count, a fix must leave two findings that nobody expected. In the total, others hide it.
            surprises = (draft.spots - (best.spots - Counter(map(spot_of, origins)))).total()
            if surprises < 2 or (len(candidates) == 1 and draft.spots.total() <= best.spots.total()):
                kept += candidates
                return draft
            codes = ", ".join(sorted({code for code, *_ in draft.spots - best.spots}))
            refusal = _left_out(origins[0], f"it would raise the number of findings ({codes})", is_problem=False)
        if len(candidates) == 1:
            self._refused[origins[0]] = refusal
            return best
        half = len(candidates) // 2
        return self._sifted(self._sifted(best, kept, candidates[:half]), kept, candidates[half:])

    def _trial(self, findings: Sequence[Finding]) -> list[Round]:
        """The rounds so far and one more. Raises `UserError` if that would spoil a file."""
        steps = {path: self._step(path, tuple(edits)) for path, edits in Batch(findings).edits.items()}
        return [*self._draft.rounds, Round({finding: self._draft.origin(finding) for finding in findings}, steps)]

    def _step(self, path: str, edits: tuple[LocatedEdit, ...]) -> Step:
        if edits not in self._steps:
            document = self._draft.report.document(path)
            assert document is not None  # `_barrier` has seen it
            data = document.edited(edits)
            if engine.why_unreadable(path, data):
                raise UserError(f"{display_path(path)} would no longer parse")
            self._steps[edits] = Step(document.data, data, Shifts(document, edits))
        return self._steps[edits]

    def _drop_restless_fixes(self) -> None:
        """Starts again without all that keep coming back. Keeping half of a cycle would flip it on every run."""
        visits = Counter(spot for each in self._draft.rounds for spot in set(map(spot_of, each.fixed.values())))
        if max(visits.values(), default=0) > _MOST_ROUNDS_ON_A_LINE:
            self._restless.update(spot for spot, count in visits.items() if count > _MOST_ROUNDS_ON_A_LINE // 2)
            self._draft, self._refused = self._start, {}


def _left_out(origin: Origin, why: str, *, is_problem: bool) -> _Refusal:
    return _Refusal(f"{place(origin.location)}: the fix for {origin.code} is left out: {why}", is_problem)
