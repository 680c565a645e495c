"""Facts about the whole project that several rules, or their fixes, depend on."""

import re
from collections.abc import Iterator

from gpulint.analysis.events import FieldWritten, GroupStarted, Placement, WrapperAttribute
from gpulint.analysis.evidence import is_tensor
from gpulint.analysis.searching import occurs_in_code
from gpulint.analysis.state import Frame
from gpulint.analysis.trace import Trace
from gpulint.analysis.values import Value
from gpulint.rules.reporting import Fact
from gpulint.syntax import nodes

DEFAULT_DEVICE_CHANGED = "default device changed"
CASTS_MODEL = "casts a model to another precision"
USES_NCCL = "starts an NCCL group"
NAMES_CPU_BACKEND = "names a backend that takes CPU tensors"

_CHANGES_DEFAULT = re.compile(
    r"^[^#\n>`]*\b(set_default_tensor_type\([^)]*cuda|set_default_device\((?![\"']cpu|None))", re.MULTILINE
)
_CAST = re.compile(r"\.(half|double|bfloat16)\(\)|\.to\([^()]*float(16|64)")
_CPU_BACKEND = re.compile(r"gloo|[\"']mpi[\"']")


def of(trace: Trace) -> Iterator[Fact]:
    yield from _told_by_text(trace.module.text)
    yield from _model_placements(trace)
    yield from _replaced_attributes(trace)
    yield from _runs_without_wrapper(trace)
    for started in trace.events(GroupStarted):
        if started.is_nccl:
            yield Fact(USES_NCCL, started.site, "the group uses NCCL")


def places_model(placement: Placement) -> str:
    """A script puts a model on the very device that this placement names."""
    return f"places a model:{placement.device.site.key if placement.device.site else ''}"


def replaces(name: str) -> str:
    """An attribute of that name is assigned from outside its object, or in two functions."""
    return f"replaces the attribute:{name}"


def runs_without_wrapper(function: nodes.FunctionDef) -> str:
    """A program runs the function, and it reads nothing from a wrapper there."""
    return f"runs without a wrapper:{function.name}:{function.start}"


def _told_by_text(text: str) -> Iterator[Fact]:
    if "set_default_" in text and _CHANGES_DEFAULT.search(text):
        yield Fact(DEFAULT_DEVICE_CHANGED)
    if occurs_in_code(_CAST, text):
        yield Fact(CASTS_MODEL)
    if any(word in text for word in ("gloo", '"mpi', "'mpi")) and occurs_in_code(_CPU_BACKEND, text):
        yield Fact(NAMES_CPU_BACKEND)


def _model_placements(trace: Trace) -> Iterator[Fact]:
    for placement in trace.events(Placement):
        frame, subject = placement.frame, placement.subject
        is_script = not frame.in_model and (not frame.builds_module or subject is frame.receiver)
        if is_script and subject is not None and not is_tensor(subject) and placement.named_by is not None:
            yield Fact(places_model(placement))


def _replaced_attributes(trace: Trace) -> Iterator[Fact]:
    first_writers: dict[tuple[Value, str], Frame] = {}
    for written in trace.events(FieldWritten):
        writer = first_writers.setdefault((written.owner, written.name), written.frame)
        if written.owner is not written.frame.receiver or not writer.runs_same_code(written.frame):
            yield Fact(replaces(written.name))


def _runs_without_wrapper(trace: Trace) -> Iterator[Fact]:
    if trace.is_program:
        wrapped = {read.frame.function.node for read in trace.events(WrapperAttribute) if read.frame.function}
        yield from (Fact(runs_without_wrapper(each)) for each in trace.functions if each not in wrapped)
