"""Facts about the whole project that several rules, or their fixes, depend on."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.devices import Placement
from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.events.wrappers import Bypass, Escaped, Wrapped, WrapperCall
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.frames import Frame, Function
from gpulint.analysis.domain.objects import Instance, Wrap, bare
from gpulint.analysis.domain.values import Value
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import Fact
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import defines_method, name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

DEFAULT_DEVICE_CHANGED = "default device changed"
"""For any code. A report that depends on it also depends on the same for its own modules: see `narrowed`."""
DEFINES_CUDA = "has a class with a `cuda` method of its own"
USES_NCCL = "starts an NCCL group"
NAMES_CPU_BACKEND = "names a backend that takes CPU tensors"

_DEFAULT_SETTERS = ("set_default_tensor_type", "set_default_device")


def of(trace: Trace) -> Iterator[Fact]:
    yield from _told_by_uses(trace)
    yield from _uses_of_wrappers(trace)
    yield from _model_placements(trace)
    yield from _replaced_attributes(trace)
    for started in trace.events(GroupStarted):
        if started.is_nccl:
            yield Fact(USES_NCCL, started.site, "the group uses NCCL")


def places_model(placement: Placement) -> str:
    """A script puts a model on the very device that this placement names."""
    return f"places a model:{placement.device.site.key if placement.device.site else ''}"


def replaces(name: str) -> str:
    """An attribute of that name is assigned from outside its object, or in two functions."""
    return f"replaces the attribute:{name}"


def calls_wrapper(wrap: Wrap) -> str:
    return f"calls the wrapper:{wrap.site.key}"


def goes_around(wrap: Wrap) -> str:
    """The model is put to use without its wrapper."""
    return f"goes around the wrapper:{wrap.site.key}"


def moves_whole(cls: Class) -> str:
    """An instance of the class is moved with all its layers, wherever its constructor put them."""
    return f"moves as a whole:{cls.site.key}"


def narrowed(unless: tuple[str, ...], trace: Trace, site: Site) -> tuple[str, ...]:
    """Adds the facts that say the same of just the code at the site, and of the module that the trace came from."""
    paths = sorted({trace.module.path, site.module.path}) if DEFAULT_DEVICE_CHANGED in unless else []
    return (*unless, *map(_default_changed_in, paths))


def _default_changed_in(path: str) -> str:
    return f"{DEFAULT_DEVICE_CHANGED}:{path}"


def _told_by_uses(trace: Trace) -> Iterator[Fact]:
    uses = trace.uses
    if not uses.called.isdisjoint(_DEFAULT_SETTERS) and _makes_gpu_the_default(trace.module):
        reached = trace.project.runs_with(trace.module.path)
        yield from map(Fact, [DEFAULT_DEVICE_CHANGED] if reached is None else map(_default_changed_in, reached))
    if "GLOO" in uses.words or any("gloo" in each or each == "mpi" for each in uses.strings):
        yield Fact(NAMES_CPU_BACKEND)
    if defines_method(trace.module, "cuda"):
        yield Fact(DEFINES_CUDA)


def _makes_gpu_the_default(module: nodes.Module) -> bool:
    for call in (each for each in occurrences_in(module).parents if isinstance(each, nodes.Call) and each.arguments):
        name, given = name_at(Site(module, call)), call.arguments[0]
        if name == "set_default_tensor_type" and _names_cuda_type(Site(module, given)):
            return True
        if name == "set_default_device" and not (isinstance(given, nodes.Constant) and given.value in ("cpu", None)):
            return True
    return False


def _names_cuda_type(site: Site) -> bool:
    return any("cuda" in each for each in (*uses_of(site).words, *uses_of(site).strings))


def _uses_of_wrappers(trace: Trace) -> Iterator[Fact]:
    calls: list[WrapperCall | Escaped] = [*trace.events(WrapperCall), *trace.events(Escaped)]
    yield from (Fact(calls_wrapper(each.wrap)) for each in calls)
    yield from (Fact(goes_around(each.wrap)) for each in trace.events(Bypass) if not _skips_in_place(each))
    for wrapped in trace.events(Wrapped):
        borrowed = (each for each in wrapped.wrap.fields.values() if isinstance(each, Function))
        if any(each.receiver is wrapped.wrap.inner for each in borrowed):
            yield Fact(goes_around(wrapped.wrap))


def _skips_in_place(bypass: Bypass) -> bool:
    """`net.module(x)` is a slip for `net(x)`, so the wrapper is meant to run."""
    return bypass.method is None and bypass.unwrapped_at is not None and bypass.site.holds(bypass.unwrapped_at)


def _model_placements(trace: Trace) -> Iterator[Fact]:
    for placement in trace.events(Placement):
        frame, subject = placement.frame, placement.subject
        is_script = not frame.in_model and (not frame.builds_module or subject is frame.receiver)
        if is_script and subject is not None and not is_tensor(subject) and placement.named_by is not None:
            yield Fact(places_model(placement))
        moved = bare(subject) if subject is not None else None
        if isinstance(moved, Instance) and moved.cls is not None and not moved.generic:
            yield from (Fact(moves_whole(cls)) for cls in moved.cls.ancestry)


def _replaced_attributes(trace: Trace) -> Iterator[Fact]:
    first_writers: dict[tuple[Value, str], Frame] = {}
    for written in trace.events(FieldWritten):
        writer = first_writers.setdefault((written.owner, written.name), written.frame)
        if written.owner is not written.frame.receiver or not writer.runs_same_code(written.frame):
            yield Fact(replaces(written.name))
