"""Proves that a model's layers are as its constructor made them, from what all other code does."""

from collections.abc import Container, Iterator

from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Value
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch import layers
from gpulint.libraries.words import words
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.everywhere.reflection import is_options
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_FINDS_LAYERS = words("module modules children named_modules named_children get_submodule _modules")
_REFLECTS = words("setattr delattr __setattr__ __delattr__ __setstate__")
_LISTS_FIELDS = words("vars getattr __dict__")
_CHANGES_CONTAINER = words("append insert extend pop")
_TENSOR_SWITCHES = words("requires_grad grad")


def modules_in_reach(trace: Trace) -> list[nodes.Module] | None:
    """Those of the trace, and any other that can find a wrapped model's layers. None if there are too many."""
    found = [modules_mentioning(trace.project, each) for each in sorted(_FINDS_LAYERS)]
    return (
        None if None in found else list(dict.fromkeys(each for some in (trace.modules, *found) for each in some or ()))
    )


def leaves_layers_alone(trace: Trace, model: Value, children: Container[str]) -> bool:
    """`children` are the fields in which the forward pass has found layers."""
    modules, heads = trace.once(modules_in_reach), _new_heads(trace, model)
    is_container = isinstance(model, Instance) and (model.cls is None or model.cls.is_container)
    holders = {"module", *_names_given(model)} if is_container else set()
    return modules is not None and all(
        each in heads for module in modules for each in _meddling_in(module, children, holders)
    )


def _new_heads(trace: Trace, model: Value) -> set[Site]:
    """The layers put on a library's model, which the forward pass is followed through."""
    stores = (each for each in trace.events(FieldWritten) if each.owner is model and is_module(each.value))
    is_vision = isinstance(model, Instance) and layers.VISION_MODEL.match(model.library)
    return {each.site.at(part) for each in stores for part in nodes.walk(each.site.statement)} if is_vision else set()


def _names_given(model: Value) -> Iterator[str]:
    statement = model.site.statement if isinstance(model, Instance) and model.site else None
    yield from map(nodes.last_name, statement.targets if isinstance(statement, nodes.Assign) else ())


def _meddling_in(module: nodes.Module, children: Container[str], holders: Container[str]) -> Iterator[Site]:
    found = occurrences_in(module)
    for node, parent in found.parents.items():
        site, name = Site(module, node), nodes.last_name(node)
        if not isinstance(node, (nodes.Name, nodes.Attribute)):
            continue
        is_opened = isinstance(parent, nodes.Subscript) or found.member_of(node) in _CHANGES_CONTAINER
        if name in _REFLECTS or (name in holders and is_opened):
            yield site
        elif name in _LISTS_FIELDS:
            yield from [] if _reads_no_layer(site, found, children) else [site]
        elif isinstance(node, nodes.Attribute) and not _is_harmless(site, node, found, children):
            yield site


def _reads_no_layer(site: Site, found: Occurrences, children: Container[str]) -> bool:
    call = found.call_of(site.node)
    owner = call.argument(0, "") if call else getattr(site.node, "value", None)
    key = call.argument(1, "") if call else None
    if isinstance(key, nodes.Constant):
        return key.value not in children and (key.value not in layers.MODULE_API or key.value in layers.LEAVES_LAYERS)
    return owner is not None and is_options(site.at(owner))


def _is_harmless(site: Site, node: nodes.Attribute, found: Occurrences, children: Container[str]) -> bool:
    if nodes.dotted(node.value) == "self" or nodes.callee_name(node.value) == "super":
        return True
    if is_bound(found, node):
        is_setting = qualified_name(site).startswith("torch.backends.") or is_options(site.at(node.value))
        return is_setting or node.name in _TENSOR_SWITCHES
    if node.name in children:
        return found.member_of(node) in layers.LEAVES_LAYERS or qualified_name(site).startswith(("torch.", "numpy."))
    return node.name not in layers.MODULE_API or node.name in layers.LEAVES_LAYERS
