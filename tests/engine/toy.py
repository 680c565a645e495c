"""A stand-in for the rules, so that the engine is tested apart from them.

It reports each `BAD` (GPU101, fixed to `GOOD`), each import of a module that holds `TAINTED` (GPU201), each
launch mask (GPU301) and each pin of the package after `NEEDS_` (GPU502). Other words make it fail.
"""

import os
import re
import signal

from msgspec import Struct

from gpulint.diagnostics import Diagnostic, Edit, Fix, Related, Safety, Severity, Span
from gpulint.engine.workers import jobs
from gpulint.rules.outcome import Claim


class Outcome(Struct):
    diagnostics: list[Diagnostic]
    faults: list[str]
    cuts: list[Related] = []
    trains_on_a_gpu: bool = False
    may_use_several_gpus: bool = False

    @property
    def claims(self):
        return [Claim(diagnostic, 0) for diagnostic in self.diagnostics]


def conclude(outcomes):
    return [diagnostic for outcome in outcomes for diagnostic in outcome.diagnostics]


def shows_sign(text):
    return "IRRELEVANT" not in text


def matters(module):
    return "IRRELEVANT" not in module.text


def check_module(path, project):
    module = project.module(path)
    text = module.text
    if "KILL" in text:
        os.kill(os.getpid(), signal.SIGKILL)
    if "RAISE" in text:
        raise KeyError("surprise")
    return Outcome(list(_diagnostics(module, project)), ["GPU999: ValueError"] if "FAULT" in text else [])


def _diagnostics(module, project):
    path, text = module.path, module.text

    def report(code, start, end, message="", related=(), fix=None):
        statement = next(((each.start, each.end) for each in module.body if each.start <= start < each.end), (0, 0))
        return Diagnostic(code, Severity.ERROR, Span(path, start, end), statement, message, "", related, fix)

    for match in re.finditer("BAD", text):
        yield report("GPU101", *match.span(), fix=Fix(Safety.SAFE, "", (Edit(path, *match.span(), "GOOD"),)))
    for match in re.finditer(r"(?m)^import (\S+)", text):
        target = project.resolve(match[1], path)
        imported = target and project.module(target)
        if imported and (start := imported.text.find("TAINTED")) >= 0:
            yield report("GPU201", *match.span(), related=(Related(Span(target, start, start + 7), ""),))
    for mask in project.launched(path).masks:
        yield report("GPU301", 0, 1, mask.value, (Related(mask.span, ""),))
    for match in re.finditer(r"NEEDS_(\w+)", text):
        for specifier in project.requirements(match[1], path):
            yield report("GPU502", *match.span(), specifier)
    if "WRAPPERS" in text:
        yield report("GPU202", 0, 1, " ".join(project.wrapper_classes))


class Jobs(jobs.Jobs):
    def __init__(self):
        super().__init__()
        jobs.check_module, jobs.matters, jobs.shows_sign = check_module, matters, shows_sign
