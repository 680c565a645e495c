"""Proves that a model's layers are as its constructor made them, from what all other code does."""

from collections.abc import Collection, Iterator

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
from gpulint.semantic.remembering import remembered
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


def leaves_layers_alone(trace: Trace, model: Value, children: Collection[str]) -> bool:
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


def _meddling_in(module: nodes.Module, children: Collection[str], holders: Collection[str]) -> Iterator[Site]:
    """Only a model's own names are looked at for each model, or the work would grow with the square of the code."""
    for name in {*_meddled_names(module), *children, *holders}:
        yield from _meddling_with(module, name, name in children, name in holders)
    yield from (each for each in _field_listings(module) if not _reads_no_layer(each, children))


@remembered(200)
def _meddled_names(module: nodes.Module) -> set[str]:
    """Those that count against any model."""
    found = occurrences_in(module)
    sites = (Site(module, each) for each in found.parents if isinstance(each, (nodes.Name, nodes.Attribute)))
    return {nodes.last_name(each.node) for each in sites if _meddles(each, found, False, False)}


@remembered(1024)
def _meddling_with(module: nodes.Module, name: str, is_child: bool, is_holder: bool) -> list[Site]:
    found = occurrences_in(module)
    sites = (Site(module, each) for each in found.named(name))
    return [each for each in sites if _meddles(each, found, is_child, is_holder)]


@remembered(200)
def _field_listings(module: nodes.Module) -> list[Site]:
    return [Site(module, each) for name in _LISTS_FIELDS for each in occurrences_in(module).named(name)]


def _meddles(site: Site, found: Occurrences, is_child: bool, is_holder: bool) -> bool:
    node, name = site.node, nodes.last_name(site.node)
    is_opened = isinstance(found.parents[node], nodes.Subscript) or found.member_of(node) in _CHANGES_CONTAINER
    if name in _REFLECTS or (is_holder and is_opened):
        return True
    is_member = isinstance(node, nodes.Attribute) and name not in _LISTS_FIELDS
    return is_member and not _is_harmless(site, found, is_child)


def _reads_no_layer(site: Site, children: Collection[str]) -> bool:
    call = occurrences_in(site.module).call_of(site.node)
    owner = call.argument(0, "") if call else getattr(site.node, "value", None)
    key = call.argument(1, "") if call else None
    if isinstance(key, nodes.Constant):
        return key.value not in children and (key.value not in layers.MODULE_API or key.value in layers.LEAVES_LAYERS)
    return owner is not None and is_options(site.at(owner))


def _is_harmless(site: Site, found: Occurrences, is_child: bool) -> bool:
    node = site.node
    assert isinstance(node, nodes.Attribute)
    if nodes.dotted(node.value) == "self" or nodes.callee_name(node.value) == "super":
        return True
    if is_bound(found, node):
        is_setting = qualified_name(site).startswith("torch.backends.") or is_options(site.at(node.value))
        return is_setting or node.name in _TENSOR_SWITCHES
    if is_child:
        return found.member_of(node) in layers.LEAVES_LAYERS or qualified_name(site).startswith(("torch.", "numpy."))
    return node.name not in layers.MODULE_API or node.name in layers.LEAVES_LAYERS
