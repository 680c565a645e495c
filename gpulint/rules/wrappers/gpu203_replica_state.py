"""Code under DataParallel relies on its module being the original, though it runs in a throw-away copy."""

import posixpath

from msgspec.structs import replace

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.events.models import FieldRead, FieldWritten, FirstParameter
from gpulint.analysis.domain.events.wrappers import Bypass, Escaped, Wrapped, WrapperCall
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Instance, Tensor, Wrap
from gpulint.analysis.domain.values import Const, Kind
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.names import names_device
from gpulint.analysis.queries.anchors.choosing import anchors_at
from gpulint.analysis.queries.anchors.spots import Ground, Spot
from gpulint.analysis.queries.ranks.processes import data_parallel_replica, replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.torch import layers
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support.placing import grounds
from gpulint.rules.support.replicas import any_model_in, if_any_model_is_wrapped, in_replica
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Report, Results, fix
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.bindings import with_sources
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_WITH_THE_WEIGHTS = (Ground.COMPUTES, Ground.FED, Ground.WEIGHT)


def check(trace: Trace) -> Results:
    calls: list[WrapperCall | Escaped] = [*trace.events(WrapperCall), *trace.events(Escaped)]
    around = {each.wrap for each in trace.events(Bypass)} - {each.wrap for each in calls}
    for wrapped in trace.events(Wrapped):
        wrap = wrapped.wrap
        if not wrap.strategy.splits_batch or not replicates(wrap) or wrap in around:
            continue
        classes = (cls for module in wrapped.modules if module.cls for cls in module.cls.ancestry)
        yield from (Fact(_replicates(cls), wrap.site, "replicated here") for cls in classes)
        if not wrapped.modules and trace.is_program and not names.is_test_file(wrap.site.module.path):
            yield from (Fact(each, wrap.site, "may be replicated here") for each in trace.once(_models_in_reach))
    yield from _lost_stores(trace)
    yield from _shared_stores(trace)
    yield from _cached_for_inference(trace)
    yield from _first_parameters(trace)
    yield from _captured_functions(trace)


def _models_in_reach(trace: Trace) -> list[str]:
    """One repository may hold unrelated programs. If imports can't tell them apart, each has its own folder."""
    folders = {posixpath.dirname(each.path) for each in trace.modules}
    reached = trace.project.runs_with(trace.module.path)
    return sorted(map(any_model_in, folders if reached is None else reached))


def _shared_stores(trace: Trace) -> Results:
    for written in trace.events(FieldWritten):
        site, owner = written.site, written.owner
        if not written.in_place or not written.frame.in_model or not isinstance(owner, Instance):
            continue
        if (
            owner.is_module
            and written.value.device is not None
            and _is_read_back(written)
            and _is_shared_slot(trace, written)
        ):
            message = f"{site.quote} is shared by all of DataParallel's copies, which overwrite each other's tensors"
            yield from in_replica(written, Report(ERROR, site, message, "Return the value, or key it by device"))


def _cached_for_inference(trace: Trace) -> Results:
    """A tensor that `train` or `eval` computes from the weights stays on the original's GPU."""
    for written in trace.events(FieldWritten):
        owner, value, site = written.owner, written.value, written.site
        if written.frame.name not in ("train", "eval") or owner is not written.frame.receiver or written.in_place:
            continue
        if not isinstance(owner, Instance) or owner.cls is None or not isinstance(value, Tensor) or value.registered:
            continue
        use = _unmoved_use(owner.cls, written.name) if value.device and value.device.kind is Kind.MODEL else None
        if use is None or value.scalar:
            continue
        report = Report(
            WARNING,
            site,
            f"{site.quote} stays on the first GPU, where DataParallel's other copies cannot compute with it",
            "Compute it in `forward`, and cache it there by device",
            [(use, "used by every copy")],
            reached_by=[written.context],
        )
        yield from if_any_model_is_wrapped(report)
        yield replace(report, requires=(_replicates(owner.cls),))


def _replicates(cls: Class) -> str:
    return f"DataParallel replicates:{cls.site.key}"


def _unmoved_use(cls: Class, name: str) -> Site | None:
    """Where `forward` reads a plain attribute that the class neither registers, moves nor sets anew in `forward`."""
    forward = cls.method("forward")
    if forward is None or any(name in each.strings for each in cls.uses):
        return None
    found = occurrences_in(forward.node)
    uses = [each for each in found.fields(name) if not isinstance(found.parents[each], nodes.Compare)]
    if not uses or cls.moves_tensors or any(found.assignment_to(each) or found.member_of(each) for each in uses):
        return None
    return forward.at(min(uses, key=lambda each: each.start))


def _is_read_back(written: FieldWritten) -> bool:
    """What is only kept for a plot or a log cannot spoil another copy's output."""
    function = written.frame.function
    found = occurrences_in(function.node if function else written.site.node)
    return any(
        not found.assignment_to(found.parents[each]) and not found.assignment_to(each)
        for each in found.fields(written.name)
    )


def _is_shared_slot(trace: Trace, written: FieldWritten) -> bool:
    """Not if the key names the device, or the copy has made a container of its own."""
    key, function = getattr(written.site.node, "index", written.site.node), written.frame.function
    sources = [key]
    if function is not None and isinstance(key, nodes.Name):
        found = occurrences_in(function.node)
        sources += [each.value for each in found.assignments_to(found.names(key.id))]
    if any(names_device(uses_of(written.site.at(each))) for each in sources):
        return False
    stores = (each for each in trace.events(FieldWritten) if each.owner is written.owner and each.frame.in_model)
    return all(each.in_place for each in stores if each.name == written.name)


def _lost_stores(trace: Trace) -> Results:
    for written in trace.events(FieldWritten):
        wrap, owner, site = data_parallel_replica(written), written.owner, written.site
        if wrap is None or written.in_place or not written.frame.in_model:
            continue
        is_kept = _updates_buffer(written)
        if is_kept and not _depends_on_arguments(written):
            continue
        reads = (each for each in trace.events(FieldRead) if each.owner is owner and each.name == written.name)
        expecting = (each for each in reads if _expects_store(each, written))
        read = next((each for each in expecting if not _follows_bare_pass(trace, each, written, wrap)), None)
        if read is not None:
            yield Report(
                WARNING if is_kept else ERROR,
                site,
                f"{site.quote} keeps only the first GPU's share of the batch, so {read.site.quote} misses the rest"
                if is_kept
                else f"{site.quote} is set on a copy that DataParallel throws away, so {read.site.quote} never sees it",
                "Return the value from `forward`; DataParallel gathers what is returned",
                [(read.site, "read from the original"), (wrap.site, "replicated here")],
                replicated_by=wrap,
                reached_by=[written.context, read.context],
            )


def _updates_buffer(written: FieldWritten) -> bool:
    """`+=` works in place, and the first GPU's copy shares its buffers with the original."""
    held = written.owner.fields.get(written.name) if isinstance(written.owner, Instance) else None
    return isinstance(written.site.statement, nodes.Update) and isinstance(held, Tensor) and held.registered


def _depends_on_arguments(written: FieldWritten) -> bool:
    """Every copy gets the same constants, and a device or dtype says nothing of the batch."""
    frame, update = written.frame, written.site.statement
    if frame.function is None or not isinstance(update, nodes.Update):
        return False
    given = [
        each.name for each in frame.function.node.parameters[1:] if not isinstance(frame.slots.get(each.name), Const)
    ]
    sources = filter(frame.function.site.holds, with_sources(written.site.at(update.value), 3))
    return any(
        found.member_of(use) not in ("device", "dtype", "new_ones", "new_tensor")
        for found in (occurrences_in(each.node) for each in sources)
        for name in given
        for use in found.names(name)
    )


def _follows_bare_pass(trace: Trace, read: FieldRead, written: FieldWritten, wrap: Wrap) -> bool:
    """The latest forward pass is sure to have run on the original, which keeps what is stored."""
    calls: list[WrapperCall | Escaped] = [*trace.events(WrapperCall), *trace.events(Escaped)]
    since = max([wrap.serial, *(each.serial for each in calls if each.wrap is wrap and each.serial < read.serial)])
    stores = (each for each in trace.events(FieldWritten) if each.owner is read.owner and each.name == read.name)
    passes: list[FieldWritten | Bypass] = [each for each in stores if each.frame.in_model and not each.context.replica]
    passes += [each for each in trace.events(Bypass) if each.wrap is wrap and each.method is None]
    tests = [*read.context.conditions(), *written.context.conditions()]
    return any(since < each.serial < read.serial and are_among(each.context.conditions(), tests) for each in passes)


def _expects_store(read: FieldRead, written: FieldWritten) -> bool:
    if read.context.replica is not None or read.context.fallback or read.frame.runs_same_code(written.frame):
        return False
    cls = read.owner.cls
    return read.frame.receiver is not read.owner or cls is None or read.frame.name not in cls.called_from("forward")


def _first_parameters(trace: Trace) -> Results:
    failed: set[Frame] = set()
    for first in trace.events(FirstParameter):
        site, frame = first.site, first.frame
        if first.context.catches(StopIteration):
            yield Fact(grounds.is_handled(site))
            continue
        if not frame.in_model or "self" not in uses_of(site).words:
            continue
        is_second = frame in failed and first.context.is_optional
        failed.add(frame)
        report = Report(
            NOTE if is_second else ERROR,
            site,
            f"{site.quote} raises StopIteration under DataParallel, whose copies list no parameters",
            "Take the device or dtype from an input, or from a named weight such as `self.fc.weight`",
            [(frame.call_site, "reached from `forward` here")] if frame.name != "forward" else [],
            _use_input(trace, first),
            stands_alone=True,
        )
        yield from in_replica(first, report)


def _use_input(trace: Trace, first: FirstParameter) -> list[Proposal | None]:
    module, node = first.site
    if occurrences_in(first.site.statement).member_of(node) != "device":
        return []
    anchors = anchors_at(Spot(first.site, first.frame, first.context, first.visible))
    return [
        fix(
            f"use `{each.device}`",
            expressions.replace_with(module, node, each.expression),
            needs=[
                *grounds.needs_of(trace, each, first.frame),
                Precondition(f"`{each.expression}` is where the weights are", each.ground in _WITH_THE_WEIGHTS),
                grounds.is_never_handled(first.site),
            ],
        )
        for each in sorted(anchors, key=lambda each: each.ground is Ground.ARGUMENT)  # a weight says what was asked
    ]


def _captured_functions(trace: Trace) -> Results:
    for call in trace.events(LayerCall):
        wrap, stored = data_parallel_replica(call), call.context.captured
        if wrap is not None and stored is not None and call.layer.layer in layers.TRAINABLE:
            yield Report(
                ERROR,
                stored.site,
                f"{stored.site.quote} is bound to the original module, so DataParallel's copies all use the first "
                "GPU's weights and crash",
                "Make it a method, or choose between methods inside `forward`",
                [(call.site, "uses the original's layer"), (wrap.site, "replicated here")],
                replicated_by=wrap,
                reached_by=[call.context],
            )
