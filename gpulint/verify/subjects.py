"""What is verified: a command, or the models of some files."""

import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpulint.config.settings import Configuration
from gpulint.errors import UserError
from gpulint.findings import Finding
from gpulint.linting import Linter
from gpulint.verify import selection
from gpulint.verify.command import verify_command
from gpulint.verify.fixes import lines_of, watching
from gpulint.verify.harness.request import Request
from gpulint.verify.launching.supervisor import Launch
from gpulint.verify.models import defines_models, verify_captured, verify_models
from gpulint.verify.results import Result


@dataclass(frozen=True)
class Subject:
    """A command, some models, or the models as a command builds and feeds them."""

    command: Sequence[str]
    models: Sequence[Request]
    configuration: Configuration
    compares: bool = False

    @property
    def files(self) -> list[str]:
        """The files of the models, or the scripts that the command names."""
        scripts = [word for word in self.command if word.endswith(".py") and os.path.isfile(word)]
        return [request.path for request in self.models] or scripts

    def verify(self, launch: Launch, on_start: Callable[[str], None]) -> Result:
        if not self.models:
            on_start(shlex.join(self.command))
            return verify_command(self.command, launch, partial(selection.hide, self.configuration), self.compares)
        if self.command:
            result = verify_captured(self.models, self.command, launch)
        else:
            result = verify_models(self.models, launch, on_start)
        selection.hide(self.configuration, result)
        return result


def find_models(targets: Sequence[str], template: Request, linter: Linter) -> list[Request]:
    """A target is `FILE:NAME`, a file or a folder."""
    requests = []
    for target in targets:
        path, _, name = (target, "", "") if os.path.exists(target) or ":" not in target else target.rpartition(":")
        if not os.path.exists(path):
            raise UserError(f"{path} does not exist.{_advice_on_missing(target)}")
        if os.path.isdir(path) and not name:
            requests += [replace(template, path=file) for file in linter.check([path]).files if defines_models(file)]
        elif not path.endswith(".py"):
            raise UserError(f"{path} is not a Python file")
        elif name or defines_models(path):
            requests.append(replace(template, path=os.path.abspath(path), name=name or None))
    if not requests:
        raise UserError(
            f"found no `nn.Module` class in {', '.join(targets)}. "
            "Name a function that builds one, as in `models.py:build`, or give a command after `--`."
        )
    return requests


def _advice_on_missing(target: str) -> str:
    module, _, name = target.replace("::", ":").rpartition(":" if ":" in target else ".")
    file = module if module.endswith(".py") else f"{module.replace('.', os.sep)}.py"
    if name.isidentifier() and os.path.isfile(file):
        return f" Did you mean `{file}:{name}`?"
    is_command = target in ("python", "torchrun", "pytest") or shutil.which(target)
    return " To run a command, put `--` before it." if is_command else ""


def flagged_findings(subject: Subject, linter: Linter) -> list[Finding]:
    """What `gpulint check` says about the files that are likely to run."""
    if subject.models:
        return linter.check(subject.files).findings
    folders = {os.path.dirname(script) or "." for script in subject.files} or {"."}
    return linter.check(sorted(folders)).findings


def verify_watching(
    subject: Subject, findings: Sequence[Finding], launch: Launch, on_start: Callable[[str], None]
) -> tuple[Result, list[tuple[Finding, bool]]]:
    """Also tells, for each finding, whether its line ran."""
    lines = {finding: lines_of(finding.location) for finding in findings if not finding.code.startswith("GPU0")}
    result = subject.verify(watching(launch, set().union(*lines.values())), on_start)
    ran = result.lines
    return result, [(finding, bool(own & ran)) for finding, own in lines.items() if own]
