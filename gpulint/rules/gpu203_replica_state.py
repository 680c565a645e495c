"""Code under DataParallel relies on its module being the original, though it runs in a throw-away copy."""

from gpulint.analysis import scopes
from gpulint.analysis.anchors import Spot, tensor_on_compute_device
from gpulint.analysis.events import FieldRead, FieldWritten, FirstParameter, LayerCall
from gpulint.analysis.trace import Trace
from gpulint.analysis.values import Instance
from gpulint.codemod import expressions
from gpulint.diagnostics import Fix
from gpulint.knowledge import layers
from gpulint.rules.reporting import ERROR, Report, Results, calls_to, fix
from gpulint.syntax import nodes


def check(trace: Trace) -> Results:
    yield from _lost_stores(trace)
    yield from _first_parameters(trace)
    yield from _captured_functions(trace)


def _lost_stores(trace: Trace) -> Results:
    for written in trace.events(FieldWritten):
        wrap, owner = scopes.data_parallel_replica(written), written.owner
        if wrap is None or not written.frame.in_model or not isinstance(owner, Instance) or not owner.is_module:
            continue
        site = written.site
        if written.in_place:
            if written.value.device is not None and "device" not in site.text:
                message = (
                    f"{site.quote} is shared by all of DataParallel's copies, which overwrite each other's tensors"
                )
                yield Report(
                    ERROR, site, message, "Return the value, or key it by device", [(wrap.site, "replicated here")]
                )
            continue
        reads = (each for each in trace.events(FieldRead) if each.owner is owner and each.name == written.name)
        read = next((each for each in reads if not _is_own_setup(each)), None)
        if read is not None:
            yield Report(
                ERROR,
                site,
                f"{site.quote} is set on a copy that DataParallel throws away, so {read.site.quote} never sees it",
                "Return the value from `forward`; DataParallel gathers what is returned",
                [(read.site, "read from the original"), (wrap.site, "replicated here")],
            )


def _is_own_setup(read: FieldRead) -> bool:
    return read.context.replica is not None or read.context.fallback


def _first_parameters(trace: Trace) -> Results:
    for first in trace.events(FirstParameter):
        wrap, site = scopes.data_parallel_replica(first), first.site
        if wrap is None or not first.frame.in_model or first.context.tried or "self" not in site.text:
            continue
        through = [
            (each.call_site, "reached from `forward` here")
            for each in list(first.frame.stack())[:1]
            if each.name != "forward"
        ]
        yield Report(
            ERROR,
            site,
            f"{site.quote} raises StopIteration under DataParallel, whose copies list no parameters",
            "Take the device or dtype from an input, or from a named weight such as `self.fc.weight`",
            [*through, (wrap.site, "replicated here"), *calls_to(first.frame, site, wrap.site)],
            _use_input(first),
        )


def _use_input(first: FirstParameter) -> Fix | None:
    module, node = first.site
    statement = nodes.enclosing_statements(module, node.start)[-1]
    is_for_device = any(
        getattr(each, "value", None) is node and nodes.last_name(each) == "device" for each in nodes.walk(statement)
    )
    anchor = tensor_on_compute_device(Spot(first.site, first.frame, first.context, first.visible))
    if not is_for_device or anchor is None:
        return None
    return fix(f"use `{anchor}.device`", expressions.replace_with(module, node, anchor), safe=True)


def _captured_functions(trace: Trace) -> Results:
    for call in trace.events(LayerCall):
        wrap, stored = scopes.data_parallel_replica(call), call.context.captured
        if wrap is not None and stored is not None and call.layer.layer in layers.TRAINABLE:
            yield Report(
                ERROR,
                stored.site,
                f"{stored.site.quote} is bound to the original module, so DataParallel's copies all use the first GPU's weights and crash",
                "Make it a method, or choose between methods inside `forward`",
                [(call.site, "uses the original's layer"), (wrap.site, "replicated here")],
            )
