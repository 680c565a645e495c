"""Under DDP, a trainable layer takes no part in the forward pass."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Escaped, Fitted, Wrapped, WrapperCall
from gpulint.analysis.domain.models import has_own_weights, parts_of
from gpulint.analysis.domain.objects import Instance, Tensor, Wrap
from gpulint.analysis.domain.sharding import is_within
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Value, is_surely_false, options_of
from gpulint.analysis.queries.freezing import may_freeze_layer
from gpulint.analysis.queries.optimizers import family_of
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.lightning import LIGHTNING_MODULE
from gpulint.libraries.pretrained import ADAPTER_PACKAGES
from gpulint.rules.ranks import late_freezing
from gpulint.rules.ranks.dropped_outputs import parts_fed_by, parts_kept
from gpulint.rules.ranks.zero_terms import touched_in
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import ERROR, WARNING, Pointer, Premise, Report, Results
from gpulint.semantic.effects import Effect
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import scope_around, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_ALL_LAYERS = ("children", "named_children", "modules", "named_modules", "_modules")
_SEARCH = "find_unused_parameters"
_HELP = "Remove the layer or freeze it; `find_unused_parameters=True` also works, but slows every step"


def check(trace: Trace) -> Results:
    for wrapped in trace.events(Wrapped):
        yield from _late_switch(wrapped.wrap)
        if _needs_every_gradient(trace, wrapped.wrap):
            yield from _unused_layers(trace, wrapped)
            yield from late_freezing.check(trace, wrapped)
    for fitted in trace.events(Fitted):
        if not pins.excludes(trace, fitted.site, pins.LIGHTNING, "2.0"):  # before, DDP looked for unused ones
            yield from _unused_layers(trace, fitted)


def _unused_layers(trace: Trace, wrapping: Wrapped | Fitted) -> Results:
    found = list(_idle_layers(trace, wrapping))
    for layer, report in found:
        if may_freeze_layer(trace, wrapping.modules, layer):
            continue
        if _may_be_adapted(trace, wrapping, layer) or _is_touched(trace, wrapping, layer):
            continue
        if not any(other is not layer and is_within(layer, other) for other, _ in found):
            yield report


def _may_be_adapted(trace: Trace, wrapping: Wrapped | Fitted, layer: Value) -> bool:
    """An adapter library freezes the model that it is given."""
    calls = (call for module in trace.modules for call in uses_in(module).calls)
    is_given = any(each.escaped and _holds(each, layer) for each in wrapping.modules)
    return is_given and any(each.partition(".")[0] in ADAPTER_PACKAGES for each in calls)


def _is_touched(trace: Trace, wrapping: Wrapped | Fitted, layer: Value) -> bool:
    """A name that is not of one of the model's parts may stand for the whole."""
    for name in (each for module in trace.modules for each in touched_in(module)):
        parts = [each.fields[name] for each in wrapping.modules if name in each.fields]
        if not parts or any(_holds(each, layer) for each in parts):
            return True
    return False


def _holds(module: Value, layer: Value) -> bool:
    return any(each is layer or layer in getattr(each, "fields", {}).values() for each in family_of(module))


def _idle_layers(trace: Trace, wrapping: Wrapped | Fitted) -> Iterator[tuple[Value, Report]]:
    for module in wrapping.modules:
        if module.cls is None or module.generic or not _is_plain(module.cls):
            continue
        for name, site in module.assigned.items():
            if not _is_trainable(module.fields.get(name)):
                continue
            related: list[Pointer] = [(wrapping.site, "wrapped here")]
            if _is_unused(trace, module.cls, name, site):
                cause = f"training never uses {site.quote}, so it"
            elif (dropped := _dropped_at(trace, module, name)) is not None:
                cause = f"the output of {site.quote} never reaches the loss, so the layer"
                related.insert(0, (dropped, "dropped here"))
            else:
                continue
            message = f"{cause} gets no gradient and DDP crashes on the second step"
            report = Report(ERROR, site, message, _HELP, related, reached_by=[wrapping.context], rests_on_absence=True)
            yield module.fields[name], report


def _late_switch(wrap: Wrap) -> Results:
    """DDP's reducer keeps the setting that it was built with, while `forward` follows the attribute."""
    late, built = wrap.fields.get(_SEARCH), wrap.call.keywords.get(_SEARCH)
    if not wrap.strategy.needs_every_gradient or wrap.cls or not isinstance(late, Const) or late.site is None:
        return
    if wrap.call.open or wrap.strategy.by_framework or not isinstance(late.value, bool):
        return
    if late.value is (False if built is None else getattr(built, "value", None)):
        return
    statement = late.site.at(late.site.statement)
    if _SEARCH in uses_of(statement).words:
        outcome = "DDP still crashes on an unused parameter" if late.value else "a DDP that was built with it crashes"
        yield Report(
            WARNING,
            statement,
            f"{statement.quote} comes after DDP has built its reducer, so {outcome}",
            f"Pass `{_SEARCH}` when the model is wrapped, and wrap it anew to change it",
            [(wrap.site, "wrapped here")],
            reached_by=[wrap.context],
        )


def _dropped_at(trace: Trace, module: Instance, name: str) -> Site | None:
    """Where the result of a layer's only call is thrown away: by `forward`, or by whatever calls that."""
    call = _only_call(trace, module, name)
    fed = parts_fed_by(scope_around(call), call.node) if call is not None else None
    if fed is None or trace.mentions("register_forward_hook", "register_module_forward_hook"):
        return None
    if not fed:
        return call
    callers = _callers(trace, module)
    kept = [parts_kept(scope_around(each), each.node) for each in callers]
    return callers[0] if callers and all(each is not None and each.isdisjoint(fed) for each in kept) else None


def _only_call(trace: Trace, module: Instance, name: str) -> Site | None:
    """The call in `forward` of a layer that the class otherwise only makes and compares with None."""
    cls, layer = module.cls, module.fields.get(name)
    forward = cls.method("forward") if cls is not None else None
    if cls is None or forward is None or not isinstance(layer, Instance) or layer.site is None:
        return None
    uses = [(found, each) for found, each in cls.fields(name) if not isinstance(found.parents[each], nodes.Compare)]
    stores = [store for found, each in uses if (store := found.assignment_to(each))]
    calls = [call for found, each in uses if (call := found.call_of(each))]
    if len(calls) != 1 or len(uses) != len(stores) + 1 or not forward.node.start <= calls[0].start < forward.node.end:
        return None
    is_made_there = any(len(each.targets) == 1 and each.start < layer.site.node.start < each.end for each in stores)
    if not is_made_there or any(_is_read_from_outside(each, name) for each in trace.modules):
        return None
    return forward.at(calls[0]) if calls[0] in occurrences_in(forward.node).parents else None


def _callers(trace: Trace, module: Instance) -> list[Site]:
    """Every call of a module in training. Empty if there may be others."""
    parent = module.parent
    if module.cls is None or module.cls.is_lightning or module.cls.defines("__call__") or module.cls.fields("forward"):
        return []
    if parent is not None:
        names = [name for name, value in parent.fields.items() if value is module]
        is_plain = len(names) == 1 and parent.cls is not None and _is_plain(parent.cls)
        return list(filter(None, [_only_call(trace, parent, names[0])])) if is_plain else []
    calls = [each for each in trace.events(WrapperCall) if each.wrap.inner is module and not each.context.no_grad]
    trained = {mark.site for each in trace.events(Backward) for mark in each.loss.marked(Trait.FORWARDED)}
    if any(each.wrap.inner is module for each in trace.events(Escaped)) or trained.isdisjoint(c.site for c in calls):
        return []
    return [each.site for each in calls]


def _needs_every_gradient(trace: Trace, wrap: Wrap) -> bool:
    if not wrap.strategy.needs_every_gradient or wrap.call.open or wrap.cls or len(options_of(wrap.inner)) > 1:
        return False
    if not trace.may(Effect.RUNS_BACKWARD):
        return False
    if wrap.strategy.by_framework:
        return not trace.mentions("find_unused_parameters")
    flags = [wrap.call.keywords.get(name) for name in ("find_unused_parameters", "static_graph")]
    return all(each is None or is_surely_false(each) for each in flags)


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
        if value.cls is not None and value.unbuilt is not None:
            return value.cls.has_layers
        parts = [each for each in parts_of(value) if each.parent is value]
        return has_own_weights(value) or any(map(_is_trainable, parts))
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
