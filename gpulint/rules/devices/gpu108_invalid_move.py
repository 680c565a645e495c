"""A move that PyTorch does not have, or a device string that it refuses."""

import re

from gpulint.analysis.domain.events.devices import InvalidMove
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.values import Device, Value, text_of
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.callers import stores_anywhere
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.others import OTHER_FRAMEWORKS, OTHER_GPU_LIBRARIES
from gpulint.rules.proposals import Precondition
from gpulint.rules.support import literals
from gpulint.rules.support.reporting import ERROR, WARNING, Fact, Report, Results, fix
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import defines_method, name_at, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_GPU_SPELLING = re.compile(r"\s*/?(?:gpu|cuda)\s*[:_ ]?\s*(\d+)?\s*|\s*(\d+)\s*", re.IGNORECASE)
_OWN_GPU_METHOD = "defines a gpu method"


def check(trace: Trace) -> Results:
    if _adds_gpu_method(trace):
        yield Fact(_OWN_GPU_METHOD)
    for move in trace.events(InvalidMove):
        if move.spelling is not None:
            if move.subject is None or _is_torch(move.subject, move.site):
                yield _bad_string(trace, move, move.spelling)
        elif move.subject is not None and _is_torch(move.subject, move.site) and isinstance(move.site.node, nodes.Call):
            yield from _bad_method(trace, move, move.subject, move.site.node)


def _is_surely_torch(value: Value | None) -> bool:
    return value is None or is_tensor(value) or (isinstance(value, Instance) and value.is_module)


def _adds_gpu_method(trace: Trace) -> bool:
    if defines_method(trace.module, "gpu"):
        return True
    members = occurrences_in(trace.module).attributes("gpu") if {"gpu", "Tensor"} <= trace.uses.words else []
    return any(name_at(Site(trace.module, each.value)) == "Tensor" for each in members)


def _is_torch(value: Value, site: Site) -> bool:
    packages = uses_in(site.module).packages
    if not OTHER_FRAMEWORKS.isdisjoint(packages) and "torch" not in packages:
        return False
    if _is_surely_torch(value):
        return True
    # With nothing to go by, a name and the company that the file keeps must do.
    keeps_company = ("torch" in packages or not packages) and OTHER_GPU_LIBRARIES.isdisjoint(packages)
    return keeps_company and names.is_tensor_or_model(nodes.last_name(site.receiver))


def _only_raises(move: InvalidMove, failure: type[Exception]) -> list[Precondition]:
    subject = move.subject
    bases = subject.cls.library_bases if isinstance(subject, Instance) and subject.cls else ()
    is_plain = _is_surely_torch(subject) and all(each.startswith(("torch.", "lightning.")) for each in bases)
    is_probed = any("hasattr" in uses_of(each.site).called for each in move.context.conditions())
    return [
        Precondition(
            "the object is a PyTorch tensor or module, with no such move of its own", is_plain and not is_probed
        ),
        Precondition("no handler relies on the failure", not move.context.catches(failure)),
    ]


def _bad_method(trace: Trace, move: InvalidMove, subject: Value, node: nodes.Call) -> Results:
    argument = move.call.get(0)
    if nodes.last_name(node) == "gpu":
        method, problem = "cuda", "PyTorch has no `gpu` method"
    elif isinstance(subject, Tensor) or isinstance(argument, Device) or "cuda" in (text_of(argument) or ""):
        method, problem = "to", "`device` is an attribute, not a method"
    else:
        return
    fits = len(node.arguments) < 2 and all(each.name in ("device", "non_blocking") for each in node.keywords)
    needs = [
        *_only_raises(move, AttributeError if method == "cuda" else TypeError),
        Precondition(f"`.{method}` takes the same arguments", fits),
        Precondition("nothing adds a `gpu` method", method != "cuda" or stores_anywhere(trace.project, "gpu") == []),
    ]
    yield Report(
        ERROR if _is_surely_torch(subject) else WARNING,
        move.site,
        f"{move.site.quote} crashes: {problem}",
        f"Move it with `.{method}(...)`",
        fix=fix(f"use `.{method}`", expressions.rename_method(move.site.module, node, method), needs=needs),
        unless=(_OWN_GPU_METHOD,) if method == "cuda" else (),
        reached_by=[move.context],
        always_fails=True,
    )


def _bad_string(trace: Trace, move: InvalidMove, spelling: Site) -> Report:
    match, repair = _GPU_SPELLING.fullmatch(move.string), None
    if match is not None:
        index = match[1] or match[2]
        valid = f"cuda:{int(index)}" if index else "cuda"
        help = f'Write "{valid}"'
        # A string that anything else reads may be compared or shown as it is.
        is_literal = isinstance(spelling.node, nodes.Constant) and spelling.module is move.site.module
        if is_literal and literals.is_only_a_device(trace.project, spelling):
            repair = fix(
                f'write "{valid}"', expressions.requote(*spelling, valid), needs=_only_raises(move, RuntimeError)
            )
    else:
        help = 'A device is one GPU, such as "cuda:0". To use several, wrap the model in DDP or DataParallel'
    message = f'{move.site.quote} crashes: "{move.string}" is not a device'
    return Report(
        ERROR if _is_surely_torch(move.subject) else WARNING,
        move.site,
        message,
        help,
        [(spelling, "written here")]
        if spelling.span.start < move.site.span.start or spelling.module is not move.site.module
        else [],
        repair,
        reached_by=[move.context],
        always_fails=True,
    )
