"""The report for people."""

import linecache
from collections import Counter
from collections.abc import Iterator, Sequence

from gpulint import catalog
from gpulint.findings import Finding
from gpulint.fixing import AppliedFix
from gpulint.paths import display_path
from gpulint.report.style import Style
from gpulint.report.text import count, place, printable
from gpulint.sizes import in_units
from gpulint.verify.events import Failure, Site
from gpulint.verify.results import Backend, Check, Result, distinct
from gpulint.verify.runtime.settings import CPU, ONE_GPU
from gpulint.verify.verdicts import Verdict

_OUTPUT_LINES = 12


class TextReport:
    def __init__(self, style: Style, *, concise: bool = False, overlay: dict[str, bytes] | None = None) -> None:
        """`overlay` has, by real path, the contents that ran in place of the files on disk."""
        self._style, self._concise, self._overlay = style, concise, overlay or {}

    def of_run(self, result: Result, flagged: Sequence[tuple[Finding, bool]]) -> str:
        sections = [self._checks(result), *self._failures(result)]
        if not self._concise:
            sections += [self._established(result), self._gpus(result), self._flagged(flagged), self._notes(result)]
        return _join([*sections, [self._conclusion(result)]])

    def of_checks(self, result: Result) -> str:
        return _join([self._checks(result), *self._failures(result)])

    def of_test(self, result: Result) -> str:
        return _join([*self._failures(result), self._established(result), self._notes(result)])

    def of_fixes(self, result: Result, verdicts: Sequence[tuple[AppliedFix, Verdict]], closing: str) -> str:
        tally = Counter(verdict.judgement.replace("-", " ") for _, verdict in verdicts)
        counts = ", ".join(f"{number} {judgement}" for judgement, number in tally.items())
        summary = [self._conclusion(result, "With the fixes: "), f"{count(len(verdicts), 'fix')}: {counts}. {closing}"]
        rest = [] if result.status == "passed" else [self._checks(result), *self._failures(result)]
        return _join([self._verdicts(verdicts), *rest, summary])

    def _label(self, word: str, width: int) -> str:
        paint = {"passed": self._style.green, "proven": self._style.green, "harmless": self._style.cyan}
        bad = self._style.red if word in ("failed", "rejected") else self._style.yellow
        return self._style.bold(paint.get(word, bad)(word.replace("-", " ").ljust(width)))

    def _checks(self, result: Result) -> Iterator[str]:
        for check in result.checks:
            codes = ", ".join(dict.fromkeys(failure.code for failure in check.failures if failure.code))
            yield f"{self._label(check.status, 8)} {printable(check.name)}" + self._style.dim(_detail(check, codes))
            if check.status == "not-run":
                yield from self._obstacle(check)

    def _obstacle(self, check: Check) -> Iterator[str]:
        yield " " * 9 + self._style.code_spans(self._style.wrap(printable(check.reason), 9, 9))
        if check.site:
            yield f"{' ' * 9}at {_where(check.site)}: {self._source(check.site)}"
        elif not self._concise:
            yield from (f"{' ' * 9}| {printable(line)}" for line in check.output.splitlines()[-_OUTPUT_LINES:])

    def _failures(self, result: Result) -> list[Iterator[str]]:
        failures = distinct(failure for check in result.checks for failure in check.failures)
        if self._concise:
            return [(f"{_where(f.site)}: {f.code or 'error'} {printable(f.message)}{_in_test(f)}" for f in failures)]
        return [self._failure(failure) for failure in failures]

    def _failure(self, failure: Failure) -> Iterator[str]:
        style = self._style
        label = f"error[{failure.code}]" if failure.code else "error"
        yield f"{style.bold(style.red(label))}: {style.bold(style.wrap(printable(failure.message), len(label) + 2, 4))}"
        if failure.site:
            name = style.dim(f" ({catalog.rules()[failure.code].name})") if failure.code else ""
            yield from self._snippet(failure.site, name)
        for site, text in failure.related:
            yield from self._snippet(site, f": {printable(text)}")
        if failure.test:
            yield f"{style.bold('test')}: {printable(failure.test)}"
        yield f"{style.bold('help')}: {style.code_spans(style.wrap(printable(failure.help), 6, 6))}"

    def _snippet(self, site: Site, remark: str) -> Iterator[str]:
        yield f"    {self._style.blue('-->')} {_where(site)}{remark}"
        if source := self._source(site):
            yield f"{self._style.blue(f'{site[1]:>4} |')} {source}"

    def _source(self, site: Site) -> str:
        path, line = site
        if path in self._overlay:
            return printable(
                b"".join(self._overlay[path].splitlines()[line - 1 : line]).decode(errors="replace").strip()
            )
        return printable(linecache.getline(path, line).strip())

    def _established(self, result: Result) -> Iterator[str]:
        if facts := result.established:
            yield self._style.bold("Established")
            yield from (f"  {self._style.wrap(printable(fact), 2, 4)}" for fact in facts)

    def _gpus(self, result: Result) -> Iterator[str]:
        total = sum(gpu.operations for gpu in result.gpus.values())
        if not total:
            return
        width = max(3, *map(len, result.gpus))
        yield self._style.bold(f"{'GPU':<{width}}  operations  share  peak tensor memory")
        for card, gpu in result.gpus.items():
            share, memory = gpu.operations / total, in_units(gpu.peak_bytes)
            yield f"{printable(card):<{width}}  {gpu.operations:>10,}  {share:>5.0%}  {memory:>18}"

    def _flagged(self, flagged: Sequence[tuple[Finding, bool]]) -> Iterator[str]:
        if flagged:
            ran = [finding for finding, has_run in flagged if has_run]
            yield self._style.bold(f"{len(ran)} of the {count(len(flagged), 'line')} that `gpulint check` flags ran")
            yield from (f"  {place(finding.location)}: {finding.code}" for finding in ran)

    def _notes(self, result: Result) -> Iterator[str]:
        return (f"{self._style.bold('note')}: {self._style.wrap(printable(note), 6, 6)}" for note in result.notes)

    def _verdicts(self, verdicts: Sequence[tuple[AppliedFix, Verdict]]) -> Iterator[str]:
        for fix, verdict in verdicts:
            title = printable(fix.finding.fix.title) if fix.finding.fix else ""
            if fix.other_files:
                title += printable(f" (also edits {', '.join(map(display_path, fix.other_files))})")
            heading = f"{place(fix.origin.location)}: {fix.origin.code} {self._style.code_spans(title)}"
            yield f"{self._label(verdict.judgement, 13)} {heading}"
            if not self._concise:
                yield " " * 14 + self._style.dim(self._style.wrap(printable(verdict.reason), 14, 14))

    def _conclusion(self, result: Result, prefix: str = "") -> str:
        word = {"passed": "passed", "failed": "failed", "not-run": "not verified"}[result.status]
        if len(result.checks) > 1 and not any(check.established for check in result.checks):
            tally = Counter(check.status.replace("-", " ") for check in result.checks)
            word = ", ".join(f"{number} {status}" for status, number in tally.items())
        where = f" on {describe_backend(result.backend)}" if result.backend else ""
        hidden = f" Settings or comments hide {count(result.hidden, 'failure')}." if result.hidden else ""
        return self._style.bold(f"{prefix}{word if prefix else word.capitalize()}{where}.") + hidden


def describe_backend(backend: Backend) -> str:
    hardware = printable(backend.hardware or "GPU")
    if backend.name == CPU:
        gpus = f"{count(backend.gpus, 'logical GPU')} over the CPU"
    elif backend.name == ONE_GPU:
        gpus = f"{count(backend.gpus, 'logical GPU')} on one {hardware}"
    else:
        gpus = count(backend.gpus, "real GPU") + (f", {hardware}" if backend.hardware else "")
    return f"{gpus} (back end {backend.name}, torch {backend.torch})"


def _detail(check: Check, codes: str) -> str:
    text = "" if check.status == "not-run" else codes or check.reason
    return f" ({printable(text)})" if text else ""


def _in_test(failure: Failure) -> str:
    return f" (in {printable(failure.test)})" if failure.test else ""


def _where(site: Site | None) -> str:
    return printable(f"{display_path(site[0])}:{site[1]}") if site else "(in library code)"


def _join(sections: Sequence[Iterator[str] | list[str]]) -> str:
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections))) + "\n"
