"""Under DDP, a trainable layer takes no part in the forward pass."""

from functools import lru_cache

from gpulint.analysis.domain.events import Fitted, Wrapped
from gpulint.analysis.domain.models import has_own_weights
from gpulint.analysis.domain.objects import Instance, Tensor, Wrap
from gpulint.analysis.domain.values import Const, Value, options_of
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.lightning import LIGHTNING_MODULE
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import ERROR, Report, Results
from gpulint.semantic.effects import Effect
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ALL_LAYERS = ("children", "named_children", "modules", "named_modules", "_modules")


def check(trace: Trace) -> Results:
    for wrapped in trace.events(Wrapped):
        if _needs_every_gradient(trace, wrapped.wrap):
            yield from _unused_layers(trace, wrapped.site, wrapped.modules)
    for fitted in trace.events(Fitted):
        if not pins.excludes(trace, pins.LIGHTNING, "2.0"):  # before, DDP looked for unused ones
            yield from _unused_layers(trace, fitted.site, fitted.modules)


def _unused_layers(trace: Trace, wrapped_at: Site, modules: list[Instance]) -> Results:
    if any(map(_may_freeze, trace.modules)):
        return
    for module in modules:
        if module.cls is None or module.generic or not _is_plain(module.cls):
            continue
        for name, site in module.assigned.items():
            if _is_trainable(module.fields.get(name)) and _is_unused(trace, module.cls, name, site):
                yield Report(
                    ERROR,
                    site,
                    f"training never uses {site.quote}, so it gets no gradient and DDP crashes on the second step",
                    "Remove the layer or freeze it; `find_unused_parameters=True` also works, but slows every step",
                    [(wrapped_at, "wrapped here")],
                )


def _needs_every_gradient(trace: Trace, wrap: Wrap) -> bool:
    if not wrap.strategy.needs_every_gradient or wrap.call.open or wrap.cls or len(options_of(wrap.inner)) > 1:
        return False
    if not trace.may(Effect.RUNS_BACKWARD):
        return False
    if wrap.strategy.by_framework:
        return not trace.mentions("find_unused_parameters")
    flags = [wrap.call.keywords.get(name) for name in ("find_unused_parameters", "static_graph")]
    return all(each is None or (isinstance(each, Const) and each.sure and not each.value) for each in flags)


@lru_cache(200)
def _may_freeze(module: nodes.Module) -> bool:
    spelled = uses_in(module).words
    if any("freeze" in word or word in ("requires_grad_", "_ddp_params_and_buffers_to_ignore") for word in spelled):
        return True
    return "requires_grad" in spelled and any(map(_turns_gradient_off, occurrences_in(module).parents.items()))


def _turns_gradient_off(pair: tuple[nodes.Node, nodes.Node]) -> bool:
    node, parent = pair
    is_flag = isinstance(parent, nodes.Keyword) and parent.name == "requires_grad"
    is_set = (
        isinstance(parent, nodes.Assign)
        and node is parent.value
        and nodes.last_name(parent.targets[0]) == "requires_grad"
    )
    return (is_flag or is_set) and getattr(node, "value", None) is not True


def _is_plain(cls: Class) -> bool:
    """Whether the class's own code shows every use of its layers."""
    entry = "training_step" if cls.is_lightning else "forward"
    if not cls.library_bases <= {"torch.nn.Module", LIGHTNING_MODULE} or not cls.defines(entry):
        return False
    everywhere = [occurrences_in(each.node) for each in cls.ancestry]
    return not any(_reaches_any_layer(found, each) for found in everywhere for each in found.names("self"))


def _reaches_any_layer(found: Occurrences, receiver: nodes.Name) -> bool:
    if (call := found.call_taking(receiver)) is not None:
        return nodes.last_name(call) not in ("super", "__init__")
    if found.member_of(receiver) not in _ALL_LAYERS:
        return False
    loop = found.parents.get(found.call_of(found.parents[receiver]) or receiver)
    first = loop.body[0] if isinstance(loop, nodes.Loop) and loop.body else None
    return not (isinstance(first, nodes.If) and nodes.last_name(first.test) == "isinstance")  # it sets weights up


def _is_trainable(value: Value | None) -> bool:
    if isinstance(value, Instance):
        return has_own_weights(value) or any(map(_is_trainable, value.children))
    return isinstance(value, Tensor) and value.trainable


def _is_unused(trace: Trace, cls: Class, name: str, site: Site) -> bool:
    *outer, statement = nodes.enclosing_blocks(site.module, site.node.start)
    if not outer or not isinstance(outer[-1], nodes.FunctionDef) or not isinstance(statement, nodes.Assign):
        return False
    if len(statement.targets) != 1 or not isinstance(statement.value, nodes.Call):
        return False  # an alias of a layer that may be used under its other name
    reached = _reached_in_training(cls)
    if sum(len(occurrences_in(each.node).attributes(name)) for each in reached) != 1:
        return False
    if any(_is_read_from_outside(module, name) for module in trace.modules):
        return False
    users = [
        each
        for each in cls.method_names
        if (method := cls.method(each)) and method not in reached and name in uses_of(method).words
    ]
    return not any(
        _is_read_from_outside(module, each) for each in users for module in trace.modules if module is not trace.module
    )


def _reached_in_training(cls: Class) -> set[Site]:
    reached: set[Site] = set()
    pending = list(filter(None, map(cls.method, ("forward", "training_step", "__call__", "__init__"))))
    while pending:
        if (method := pending.pop()) not in reached:
            reached.add(method)
            uses = uses_of(method)
            pending += filter(None, map(cls.method, uses.words))
            overridden = (each.method(name) for each in cls.ancestry[1:] for name in uses.called - uses.own_calls)
            pending += filter(None, overridden)
    return reached


def _is_read_from_outside(module: nodes.Module, name: str) -> bool:
    if name not in uses_in(module).words:
        return False
    return any(nodes.dotted(each.value) != "self" for each in occurrences_in(module).attributes(name))
