"""Under DDP, a reentrant checkpoint's own backward pass reports a gradient that DDP has already counted."""

from collections.abc import Iterator
from itertools import combinations

from gpulint.analysis.domain.answers import contradict, settled_parts
from gpulint.analysis.domain.events.frameworks import CheckpointingEnabled, TrainerBuilt
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.models import has_own_weights, parts_of
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.sharding import is_same_model
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Entries, Route, Thing, Value, is_surely_true
from gpulint.analysis.queries.optimizers import may_freeze
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.torch.checkpointing import CHECKPOINT
from gpulint.libraries.transformers import CHECKPOINTING
from gpulint.rules.support.reporting import ERROR, WARNING, Pointer, Premise, Report, Results, fix, unproved
from gpulint.semantic.effects import Effect
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_REPEATERS = (nodes.Loop, nodes.Comprehension)
_Cause = tuple[str, Pointer]


def check(trace: Trace) -> Results:
    yield from _in_pretrained_models(trace)
    for wrapped in trace.events(Wrapped):
        wrap = wrapped.wrap
        segments = [(module, *each) for module in wrapped.modules for each in _reentrant_calls(module)]
        if not segments or not _counts_once(trace, wrap):
            continue
        for module, found, site in segments:
            switches = _switches(module, found, site.node)
            if switches is None or not _has_weights(_layer_of(module, found, site.node) or module):
                continue
            if any(_may_rule_out(wrap.context, each) for each in switches):
                continue
            cause = _shared_weight(module, found, site) or _second_call(module, site)
            cause = cause or _search_for_unused(wrap) or _second_pass(trace, wrap)
            if cause is not None:
                assert isinstance(site.node, nodes.Call)
                edit = expressions.change_keywords(site.module, site.node, {"use_reentrant": "False"})
                yield Report(
                    ERROR if all(isinstance(each, Const) for each in switches) else WARNING,
                    site,
                    f"{site.quote} is reentrant and {cause[0]}, so DDP crashes on a gradient that is ready twice",
                    "Pass `use_reentrant=False`",
                    [cause[1], (wrap.site, "wrapped here")],
                    fix("pass `use_reentrant=False`", edit, needs=unproved("the segment runs alike both times")),
                    reached_by=[wrapped.context],
                )


def _in_pretrained_models(trace: Trace) -> Results:
    """transformers' default depends on its release, so only a stated `use_reentrant=True` counts."""
    for enabled in trace.events(CheckpointingEnabled):
        if not _asks_for_reentrant(enabled.call.get(0, enabled.keyword)):
            continue
        for wrap in (each.wrap for each in trace.events(Wrapped) if is_same_model(each.wrap.inner, enabled.model)):
            cause = _search_for_unused(wrap) or _second_pass(trace, wrap)
            if (
                cause
                and _counts_once(trace, wrap)
                and not contradict(enabled.context.conditions(), wrap.context.conditions())
            ):
                yield _stated_reentrant(enabled.call.site_of(0, enabled.keyword), cause, enabled.context)
    for built in trace.events(TrainerBuilt):
        given = built.arguments.built_with if isinstance(built.arguments, Instance) else None
        if given is None or given.open or not is_surely_true(given.keywords.get("ddp_find_unused_parameters")):
            continue
        is_ddp = all(_is_off(given.keywords.get(each)) for each in ("fsdp", "deepspeed", "ddp_static_graph"))
        if not is_ddp or trace.launched.sharded or trace.launched.only_on_one_rank:
            continue
        search = given.site_of(None, "ddp_find_unused_parameters"), "set here"
        for name in CHECKPOINTING:
            if is_surely_true(given.keywords.get(name)) and _asks_for_reentrant(given.keywords.get(f"{name}_kwargs")):
                site = given.site_of(None, f"{name}_kwargs")
                yield _stated_reentrant(site, ("`ddp_find_unused_parameters` is on", search), built.context)


def _asks_for_reentrant(options: Value | None) -> bool:
    return isinstance(options, Entries) and is_surely_true(options.slots.get("use_reentrant"))


def _stated_reentrant(site: Site, cause: _Cause, route: Route) -> Report:
    message = (
        f"{site.quote} makes checkpoints reentrant and {cause[0]}, so DDP crashes on a gradient that is ready twice"
    )
    return Report(WARNING, site, message, "Set `use_reentrant` to `False`", [cause[1]], reached_by=[route])


def _is_off(flag: Value | None) -> bool:
    return flag is None or (isinstance(flag, Const) and not flag.value)


def _counts_once(trace: Trace, wrap: Wrap) -> bool:
    if not wrap.strategy.needs_every_gradient or wrap.call.open or wrap.cls or wrap.context.fallback:
        return False
    if not _is_off(wrap.call.keywords.get("static_graph")) or trace.mentions("_set_static_graph"):
        return False
    if wrap.strategy.by_framework and trace.mentions("static_graph"):
        return False
    return trace.may(Effect.RUNS_BACKWARD) and not any(map(may_freeze, trace.modules))


def _reentrant_calls(module: Instance) -> Iterator[tuple[Occurrences, Site]]:
    cls = module.cls
    if cls is None or not any(CHECKPOINT in each.calls for each in cls.uses):
        return
    for method in filter(None, map(cls.method, sorted({"forward", *cls.called_from("forward")}))):
        found = occurrences_in(method.node)
        for call in found.parents if CHECKPOINT in uses_of(method).calls else ():
            if isinstance(call, nodes.Call) and call.arguments and qualified_name(method.at(call)) == CHECKPOINT:
                flag = call.keyword("use_reentrant") or next((each for each in call.keywords if not each.name), None)
                is_reentrant = flag is None or getattr(flag.value, "value", None) is True
                if is_reentrant and not _takes_only_the_batch(module, found, call):
                    yield found, method.at(call)


def _takes_only_the_batch(module: Instance, found: Occurrences, call: nodes.Call) -> bool:
    """With no input that needs a gradient, the segment has no backward pass."""
    return module.parent is None and all(
        isinstance(each, nodes.Name)
        and not any(is_bound(found, use) and found.parents[use].end <= call.start for use in found.names(each.id))
        for each in call.arguments[1:]
    )


def _switches(module: Instance, found: Occurrences, call: nodes.Node) -> list[Value] | None:
    """The module's flags that lead to the call. None if one is off, or a test is neither on nor an option."""
    flags: list[Value] = []
    for outer in found.ancestors(call):
        if not isinstance(outer, (nodes.If, nodes.Conditional)):
            continue
        first = outer.body if isinstance(outer, nodes.If) else [outer.then]
        if not any(each.start <= call.start < each.end for each in first):
            return None
        for name in map(nodes.dotted, _operands(outer.test)):
            flag = module.fields.get((name or "").removeprefix("self."))
            if flag is not None and (flag.marked(Trait.OPTION) or (isinstance(flag, Const) and flag.value)):
                flags.append(flag)
            elif name != "self.training":
                return None
    return flags


def _may_rule_out(route: Route, flag: Value) -> bool:
    """The way to a wrapper needs the flag's option off. Of a flag computed from an option, either answer may."""
    options = {mark.about for mark in flag.marked(Trait.OPTION)}
    is_computed = isinstance(flag, Thing) and not flag.from_outside
    for condition in route.conditions():
        tested = {mark.about for mark in condition.value.marked(Trait.OPTION)}
        parts = settled_parts(condition.site.node, condition.holds)
        off = {nodes.last_name(part) for part, holds in parts if not holds and nodes.dotted(part)}
        is_off = bool(options & off) or (bool(off) and tested == options)  # also through a variable
        if options & tested and (is_computed or is_off):
            return True
    return False


def _operands(test: nodes.Expr) -> list[nodes.Expr]:
    is_and = isinstance(test, nodes.Logical) and test.operator == "and"
    return [*_operands(test.left), *_operands(test.right)] if isinstance(test, nodes.Logical) and is_and else [test]


def _field(module: Instance, node: nodes.Node) -> Instance | None:
    is_own = isinstance(node, nodes.Attribute) and nodes.dotted(node.value) == "self"
    value = module.fields.get(nodes.last_name(node)) if is_own else None
    return value if isinstance(value, Instance) and value.is_module else None


def _layer_of(module: Instance, found: Occurrences, call: nodes.Node) -> Instance | None:
    """The layer that is checkpointed, or the container that a loop takes it from."""
    assert isinstance(call, nodes.Call)
    callee = call.arguments[0]
    if isinstance(callee, nodes.Subscript):
        return _field(module, callee.value)
    for loop in found.ancestors(call) if isinstance(callee, nodes.Name) else ():
        if isinstance(loop, nodes.Loop) and any(is_bound(found, each) for each in found.names(nodes.last_name(callee))):
            subject = loop.subject
            is_counted = isinstance(subject, nodes.Call) and nodes.dotted(subject.function) == "enumerate"
            return _field(module, subject.arguments[0] if isinstance(subject, nodes.Call) and is_counted else subject)
    return _field(module, callee)


def _has_weights(layer: Instance) -> bool:
    return (layer.cls.has_layers if layer.cls else has_own_weights(layer)) or any(map(_has_weights, parts_of(layer)))


def _shared_weight(module: Instance, found: Occurrences, site: Site) -> _Cause | None:
    call = site.node
    assert isinstance(call, nodes.Call)
    layer, callee = _layer_of(module, found, call), call.arguments[0]
    if layer is None:
        return None
    if not isinstance(callee, nodes.Attribute):
        shared = _common_part(layer)
        return ("its blocks share a layer", (shared.site, "shared by the blocks")) if shared else None
    if loop := next((each for each in found.ancestors(call) if isinstance(each, _REPEATERS)), None):
        return "runs one layer several times", (site.at(loop), "repeats it")
    for other in found.fields(callee.name):
        use = found.call_of(other) or found.call_taking(other)
        is_run = use is not None and (use.function is other or qualified_name(site.at(use)) == CHECKPOINT)
        if other is not callee and is_run and _blocks(found, other) == _blocks(found, call):
            return "its layer runs a second time", (site.at(other), "the other use")
    return None


def _second_call(module: Instance, site: Site) -> _Cause | None:
    """`forward` calls the method with the checkpoint twice, as for two views of a batch."""
    assert module.cls is not None and isinstance(site.node, nodes.Call)
    forward, method = module.cls.method("forward"), site.function
    if forward is None or method is None or _field(module, site.node.arguments[0]) is None:
        return None
    found = occurrences_in(forward.node)
    calls = [each for each in found.fields(method.name) if found.call_of(each)]
    if uses_of(forward).words & {"no_grad", "detach", "inference_mode"} or method.decorators:
        return None
    for first, second in combinations(calls, 2):
        if _blocks(found, first) == _blocks(found, second):
            return "its layer runs a second time", (forward.at(second), "the other use")
    return None


def _blocks(found: Occurrences, node: nodes.Node) -> list[tuple[nodes.Node, bool]]:
    """Equal for two places of which each runs if the other does."""
    outer = (each for each in found.ancestors(node) if isinstance(each, (nodes.Compound, nodes.Conditional)))
    return [
        (each, node.start < (each.body[-1] if isinstance(each, nodes.Compound) else each.then).end) for each in outer
    ]


def _common_part(container: Instance) -> Instance | None:
    """A layer that the constructor gives to several of a container's blocks."""
    blocks = [each for each in container.children if isinstance(each, Instance) and each.cls]
    held = [(block, layer) for block in blocks for layer in parts_of(block) if _has_weights(layer)]
    for block, layer in held:
        if layer.site is None or block.site is None or layer.maker is not block.maker:
            continue
        around = occurrences_in(block.site.module).ancestors(block.site.node)
        loop = next((each for each in around if isinstance(each, _REPEATERS)), None)
        is_given = block.built_with is not None and any(each is layer for each in block.built_with.values)
        is_older = loop is not None and block.site.module is layer.site.module and layer.site.node.end <= loop.start
        if is_given and (is_older or len({holder for holder, each in held if each is layer}) > 1):
            return layer
    return None


def _search_for_unused(wrap: Wrap) -> _Cause | None:
    """The search does not see into a reentrant segment, and so counts its weights as done."""
    if is_surely_true(wrap.call.keywords.get("find_unused_parameters")):
        return "`find_unused_parameters` is on", (wrap.call.site_of(None, "find_unused_parameters"), "set here")
    return None


def _second_pass(trace: Trace, wrap: Wrap) -> _Cause | None:
    for backward in trace.events(Backward):
        sites = backward.calls_of(wrap)
        calls = [each for each in trace.events(WrapperCall) if each.site in sites] if len(sites) > 1 else []
        for first, second in combinations(calls, 2):
            is_same_path = first.frame is second.frame and first.context.condition is second.context.condition
            is_same_loop = first.context.loops == second.context.loops == backward.context.loops
            if first.site != second.site and is_same_path and is_same_loop:
                return "the model runs twice for one backward pass", (second.site, "the second pass")
    return None
