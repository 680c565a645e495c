"""Runs the engine under the user's settings. The commands and the flake8 plugin all check through here."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from msgspec import structs

from gpulint import engine
from gpulint.baseline.lookup import Baselines, new_findings
from gpulint.config.settings import Configuration, Settings
from gpulint.findings import Finding, RelatedLocation
from gpulint.source.document import Document


class Report:
    """What a check found, less what the settings, suppression comments and baseline hide."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.files: list[str] = []
        self.warnings: list[str] = []
        self.failed = False
        """Whether a finding is as severe as `fail-on`."""
        self.baselined = 0
        self.cuts: list[RelatedLocation] = []
        """The calls at which a budget ended the analysis, so that findings may be missing."""
        self.documents: dict[str, Document | None] = {}
        self.results: list[engine.Result] = []

    def document(self, path: str) -> Document | None:
        """A file as it was checked. None if it is unreadable or has changed since."""
        if path not in self.documents:
            self.documents[path] = next(filter(None, (result.document(path) for result in self.results)), None)
        return self.documents[path]


class Linter:
    def __init__(
        self,
        configuration: Configuration | None = None,
        options: engine.Options | None = None,
        *,
        use_baseline: bool = True,
        workspace: engine.Workspace | None = None,
    ) -> None:
        """`options` gives what no configuration file can set, such as the number of jobs."""
        self.configuration = configuration or Configuration()
        self.workspace = workspace or engine.Workspace()
        self._options = options or engine.Options()
        self._baselines = Baselines(self.configuration) if use_baseline else None

    def check(self, paths: Sequence[str], overlay: Mapping[str, bytes] | None = None) -> Report:
        report = Report()
        findings: dict[str, list[Finding]] = {}
        pending: dict[Settings, list[str]] = {}
        for path in paths:
            pending.setdefault(self.configuration.of_named(os.path.abspath(path)), []).append(path)
        while pending:
            settings = min(pending, key=lambda candidate: candidate.root or "")  # outer ones add work for inner ones
            result = self.workspace.check(pending.pop(settings), self.options_for(settings), overlay)
            report.results.append(result)
            report.warnings += [warning for warning in result.warnings if warning not in report.warnings]
            found = dict(by_file(result.findings))
            for file in result.files:
                own = self.configuration.of_file(file)
                if own is not settings:  # under a nested configuration, which may exclude it or name other wrappers
                    pending.setdefault(own, []).append(file)
                elif own.holds(file) or not own.excludes(file):  # the engine's excludes end at their own folder
                    findings[file] = [finding for finding in found.get(file, []) if own.reports(finding.code, file)]
                    report.cuts += [cut for cut in result.cuts.get(file, ()) if cut not in report.cuts]
        for file in sorted(findings):
            self._add(report, file, findings[file])
        return report

    def _add(self, report: Report, file: str, findings: list[Finding]) -> None:
        recorded = self._baselines.recorded(file) if self._baselines else []
        new = new_findings(findings, recorded, report.document(file)) if recorded and findings else findings
        settings = self.configuration.of_file(file)
        report.files.append(file)
        report.findings += new
        report.baselined += len(findings) - len(new)
        report.failed |= any(settings.fails_on(finding.severity) for finding in new)

    def options_for(self, settings: Settings) -> engine.Options:
        return structs.replace(
            self._options,
            root=settings.root,
            exclude=settings.exclude,
            respect_gitignore=settings.respect_gitignore,
            wrapper_classes=settings.wrapper_classes,
            main_process_tests=settings.main_process_tests,
            cache_dir=settings.cache_dir,
        )


def by_file(findings: Iterable[Finding]) -> Iterator[tuple[str, list[Finding]]]:
    """Groups findings that are sorted by path."""
    return ((path, list(group)) for path, group in groupby(findings, lambda finding: finding.location.path))
