"""Under DataParallel, `forward` reaches registered layers through a plain list, which still holds the originals."""

from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.sharding import is_within
from gpulint.analysis.domain.values import Thing, contents_of
from gpulint.analysis.queries.ranks.processes import data_parallel_replica
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.replicas import in_replica
from gpulint.rules.support.reporting import ERROR, Report, Results
from gpulint.semantic.local.bindings import targets_named
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.syntax import nodes

_HAND_ON_ITEMS = ("enumerate", "reversed", "list", "zip")


def check(trace: Trace, written: FieldWritten, layers: list[Instance]) -> Results:
    if not isinstance(written.owner, Instance) or not contents_of(written.owner.fields.get(written.name) or Thing()):
        return  # the list has made way for a container that PyTorch knows
    writes = (each for each in trace.events(FieldWritten) if each.owner is written.owner and each.name == written.name)
    if any(each.frame.in_model and not each.frame.builds_module for each in writes):
        return  # each copy makes a list of its own
    for call in trace.events(LayerCall):
        function = call.frame.function
        if function is None or call.frame.receiver is not written.owner or not call.frame.in_model:
            continue
        if written.name not in function.uses.words or not any(is_within(call.layer, each) for each in layers):
            continue
        if (wrap := data_parallel_replica(call)) is None or _defaults_to_one_gpu(wrap):
            continue
        if _comes_from(occurrences_in(function.node), getattr(call.site.node, "function", None), written.name):
            report = Report(
                ERROR,
                written.site,
                f"{written.site.quote} holds the original layers in each of DataParallel's copies, so all of them use "
                "the first GPU's weights and crash",
                "Keep the layers in an `nn.ModuleList` or `nn.ModuleDict`, or keep their names and use `getattr`",
                [(call.site, "called here")],
            )
            yield from in_replica(call, report)


def _defaults_to_one_gpu(wrap: Wrap) -> bool:
    """No caller is seen to change the `[0]` of `def build(gpu_ids=[0])`."""
    function, ids = wrap.site.function, wrap.call.site_of(1, "device_ids").node
    if function is None or not isinstance(ids, nodes.Name) or not wrap.context.is_assumed:
        return False
    default = next((each.default for each in function.parameters if each.name == ids.id), None)
    return isinstance(default, nodes.Display) and len(default.items) == 1


def _comes_from(found: Occurrences, value: nodes.Node | None, field: str, is_bound: bool = False) -> bool:
    """Whether it is an item of `self.field` or a part of one, as it stands or through one variable."""
    if isinstance(value, nodes.Name):
        sources = [] if is_bound else [_source_of(found, each) for each in targets_named(found, value.id)]
        return bool(sources) and all(_comes_from(found, each, field, is_bound=True) for each in sources)
    if isinstance(value, nodes.Attribute) and nodes.dotted(value.value) == "self":
        return value.name == field
    if isinstance(value, (nodes.Attribute, nodes.Subscript)):
        return _comes_from(found, value.value, field, is_bound)
    if isinstance(value, nodes.Conditional):
        return any(_comes_from(found, each, field, is_bound) for each in (value.then, value.otherwise))
    if isinstance(value, nodes.Call):
        given = value.arguments if nodes.dotted(value.function) in _HAND_ON_ITEMS else [value.function]
        return any(_comes_from(found, each, field, is_bound) for each in given)
    return False


def _source_of(found: Occurrences, target: nodes.Name) -> nodes.Node | None:
    binder = next(each for each in found.ancestors(target) if not isinstance(each, nodes.Display))
    if isinstance(binder, nodes.Clause):
        return binder.iterable
    return binder.subject if isinstance(binder, nodes.Loop) else getattr(binder, "value", None)
