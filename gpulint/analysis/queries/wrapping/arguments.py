"""Proves that what a call passes is a batch along dimension 0, from the statements that made it."""

import builtins
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Library, Number, Thing, Value, is_none
from gpulint.analysis.guesses.names import may_switch_to_training
from gpulint.analysis.queries.wrapping.datasets import Keys, batch_ranks
from gpulint.analysis.queries.wrapping.expressions import Evaluator, named
from gpulint.analysis.queries.wrapping.layouts import (
    Arguments,
    Batch,
    Layout,
    Plain,
    Samples,
    Shared,
    UnprovedError,
    batch,
    either,
    require,
)
from gpulint.libraries.torch import samplewise
from gpulint.semantic.local.reaching import (
    assigned_value,
    binding_of,
    rebinds,
    statements_before,
)
from gpulint.semantic.occurrences import shape_of
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import qualified_name, scope_of, uses_of
from gpulint.semantic.uses import definitions_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

COLLATED = Batch(2, is_exact=False)
"""What a loader makes of one field of its samples, unless the code shows their dimensions."""
_MOVES = ("to", "cuda", "pin_memory", "requires_grad_", "type")
_MOST_STEPS = 200


def is_unshown(value: Value) -> bool:
    is_unbound_input = isinstance(value, Library) and value.name == "input"  # taken for the built-in function
    return is_unbound_input or (type(value) is Thing and value.from_outside and not value.marks)


def is_fragment(call: Site) -> bool:
    """Whether it passes a name that nothing binds, so that the code around it has been left out."""
    name = nodes.dotted(next(iter(getattr(call.node, "arguments", ())), None))
    if name is None or call.function is not None or scope_of(call.module).star_imports:
        return False
    return name.isidentifier() and not any(rebinds(each, name) for each in call.module.body)


def batches_in(call: Invocation, frame: Frame) -> Arguments | None:
    """None unless each argument is a constant or a batch, and all batches have the same length."""
    node, lengths = call.site.node, _Lengths()
    if not isinstance(node, nodes.Call) or call.open or len(node.arguments) != len(call.arguments):
        return None

    def layout(expression: nodes.Expr, value: Value | None) -> Layout:
        if isinstance(value, (Const, Number)):
            return Plain(value.value) if isinstance(value, Const) and value.sure else Plain()
        found = batch(_Caller(frame, lengths).evaluate(expression))
        require(found.axis == 0)
        return replace(found, is_given=True)

    try:
        keywords = {each.name or "": layout(each.value, call.keywords.get(each.name or "")) for each in node.keywords}
        given = Arguments([*map(layout, node.arguments, call.arguments)], keywords)
    except UnprovedError:
        return None
    # Constants are copied for every GPU, even one that a short batch leaves without a sample.
    groups = [group for group in (given.positional, list(keywords.values())) if group]
    is_split = all(any(isinstance(each, Batch) for each in group) for group in groups)
    return given if is_split and len(lengths.seen) == 1 else None


def is_evaluating(holder: Site, modules: Sequence[nodes.Module]) -> bool:
    """Whether `eval()` was called on a model earlier in this function, and nothing since can have undone it."""
    name, switches = nodes.dotted(holder.node), _mode_switches(tuple(modules))
    for statement, is_around in statements_before(holder) if name else ():
        call = statement.value if isinstance(statement, (nodes.Evaluate, nodes.Assign)) else None
        if isinstance(call, nodes.Call) and nodes.dotted(call.function) in (f"{name}.eval", f"{name}.module.eval"):
            return True
        site = holder.at(statement)
        if is_around and not isinstance(statement, nodes.Loop):
            headers = (each for each in nodes.children(statement) if isinstance(each, nodes.Expr))
            if any(_may_reach(holder.at(each), switches) for each in headers):
                return False
        elif _may_switch_mode(site, name) or _may_reach(site, switches):
            return False
    return False


@remembered(8)
def _mode_switches(modules: tuple[nodes.Module, ...]) -> set[str]:
    """`train`, and the functions, methods and classes that lead to it by name. Empty if no definition does."""
    tops = [Site(module, each) for module in modules for each in scope_of(module).definitions]
    methods = [top.at(each) for top in tops for each in definitions_in(getattr(top.node, "body", []))]
    used = [(getattr(each.node, "name", ""), uses_of(each).words) for each in (*tops, *methods)]
    found: set[str] = set()
    while more := {name for name, words in used if not words.isdisjoint(("train", *found))} - found:
        found |= more
    return {"train", *found} if found else found


def _may_reach(code: Site, switches: set[str]) -> bool:
    """A variable that is called may hold any function."""
    scope, uses = scope_of(code.module), uses_of(code)
    known = {*scope.aliases, *(each.name for each in scope.definitions), *vars(builtins)}
    calls_variable = any(each.isidentifier() and each not in known for each in uses.spelled_calls)
    return bool(switches) and (calls_variable or not switches.isdisjoint(uses.words))


def _may_switch_mode(statement: Site, name: str | None) -> bool:
    calls = [each for each in nodes.walk(statement.node) if isinstance(each, nodes.Call)]
    passed = [value for each in calls for value in (*each.arguments, *(keyword.value for keyword in each.keywords))]
    binders, uses = scope_of(statement.module).binders, uses_of(statement)
    called = (each for name in uses.calls for each in binders.get(name, ()))
    return (
        any(may_switch_to_training(each) or each in ("apply", "modules", "children") for each in uses.called)
        or bool(uses.own_calls)
        or any(isinstance(each, nodes.Compound) for each in called)
        or any(each in (name, f"{name}.module") for each in map(nodes.dotted, passed))
        or any(
            isinstance(each, nodes.Assign) and name in map(nodes.dotted, each.targets)
            for each in nodes.walk(statement.node)
        )
    )


class _Lengths:
    def __init__(self) -> None:
        self.seen: set[Hashable] = set()
        """What decides the length of each batch."""
        self.steps = 0


class _Caller(Evaluator):
    def __init__(self, frame: Frame, lengths: _Lengths) -> None:
        self._frame = frame
        self._module = frame.namespace.module
        self._lengths = lengths

    def variable(self, node: nodes.Name) -> Layout:
        site = Site(self._module, node)
        if (name := qualified_name(site)).partition(".")[0] == "torch" or name == "len":
            return named(name)
        if isinstance(self._value(node), (Const, Number)):
            return Plain()
        if collated := self._collated(node):
            return collated
        caller, source = self._source(node)
        return caller.evaluate(source)

    def _value(self, node: nodes.Name) -> Value | None:
        earlier = [each for each in self._frame.bindings.get(node.id, ()) if each.offset <= node.start]
        return (
            earlier[-1].value if earlier else self._frame.slots.get(node.id) or self._frame.namespace.slots.get(node.id)
        )

    def _source(self, node: nodes.Name) -> "tuple[_Caller, nodes.Expr]":
        """The expression that a variable was given, here or by the caller."""
        self._lengths.steps += 1
        require(self._lengths.steps < _MOST_STEPS)
        site = Site(self._module, node)
        binding, frame, function = binding_of(site), self._frame, site.function
        if isinstance(binding, nodes.Assign) and (value := assigned_value(binding, node.id)) is not None:
            return self, value
        call = frame.call_site.node if frame.call_site else None
        if not (isinstance(binding, nodes.Parameter) and isinstance(call, nodes.Call) and function and frame.caller):
            raise UnprovedError
        is_bound = frame.function is not None and frame.function.receiver is not None
        require(binding.kind == "positional" and not any(isinstance(each, nodes.Starred) for each in call.arguments))
        require(nodes.last_name(call) == function.name)
        argument = call.argument(function.parameters.index(binding) - is_bound, binding.name)
        if argument is None:
            raise UnprovedError
        return _Caller(frame.caller, self._lengths), argument

    def _collated(self, node: nodes.Expr, keys: Keys = ()) -> Layout | None:
        """None unless it is what a loader yields, or one part of that. `keys` pick the part."""
        if isinstance(node, nodes.Subscript) and isinstance(node.index, nodes.Constant):
            return self._collated(node.value, (node.index.value, *keys))
        if not isinstance(node, nodes.Name):
            return None
        binding = binding_of(Site(self._module, node))
        if isinstance(binding, nodes.Loop):
            value = next(
                (each.value for each in self._frame.bindings.get(node.id, ()) if _is_by(each.offset, binding)), None
            )
            if value is not None and value.marked(Trait.UNPACKED):
                keys = (_position(binding.target, node.id), *keys)
            loaders = _plain_loaders(value) if value else []
            if not loaders or sum(not isinstance(each, str) for each in keys) > 1:
                return None
            self._lengths.seen.add(binding)
            if self._collated(binding.subject):
                return None
            ranks = [rank for each in loaders for rank in batch_ranks(each, keys)]
            return either(*(Batch(rank) if rank else COLLATED for rank in ranks))
        if isinstance(binding, nodes.Assign) and assigned_value(binding, node.id) is None:
            return self._collated(binding.value, (_position(binding.targets[0], node.id), *keys))
        try:
            caller, source = self._source(node)
        except UnprovedError:
            return None
        return caller._collated(source, keys)

    def evaluate(self, node: nodes.Expr) -> Layout:
        return (isinstance(node, nodes.Subscript) and self._collated(node)) or super().evaluate(node)

    def call(self, node: nodes.Call) -> Layout:
        callee, name = node.function, qualified_name(Site(self._module, node)).removeprefix("torch.")
        if name in samplewise.FILLED or name in samplewise.RANDOM:
            return self._made(name, node)
        if name in ("rand_like", "randn_like") and node.arguments:
            return self.evaluate(node.arguments[0])
        if isinstance(callee, nodes.Attribute) and callee.name in _MOVES:
            return self.evaluate(callee.value)
        if nodes.last_name(node) == "unsqueeze" and [getattr(each, "value", None) for each in node.arguments] == [0]:
            self._lengths.seen.add(shape_of(node.arguments[0]))
            return COLLATED  # a batch of one, whatever it holds
        return super().call(node)

    def operate(self, name: str, subject: Batch | Shared, given: Arguments) -> Layout:
        require(name not in ("view", "reshape") or given.spread[0] == Samples() or len(self._lengths.seen) == 1)
        return super().operate(name, subject, given)

    def subscript(self, owner: Layout, index: nodes.Expr) -> Layout:
        if isinstance(owner, Batch) and owner.axis == 0 and isinstance(index, nodes.Slice) and index.bounds:
            self._lengths.seen = {shape_of(index)} if len(self._lengths.seen) == 1 else {*self._lengths.seen, index}
            return owner
        return super().subscript(owner, index)

    def _made(self, name: str, node: nodes.Call) -> Batch:
        tuples = [each for each in node.arguments if isinstance(each, nodes.Display)]
        sizes = tuples[0].items if tuples else node.arguments
        require(sizes and (tuples or (len(sizes) > 1 and name not in ("full", "randint"))))
        require(not any(isinstance(each, nodes.Starred) for each in sizes))
        if not self._counts_samples(sizes[0]):
            self._lengths.seen.add(shape_of(sizes[0]))
        return Batch(len(sizes), is_packed=True)

    def _counts_samples(self, size: nodes.Expr) -> bool:
        try:
            return self.evaluate(size) == Samples()
        except UnprovedError:
            return False


def _is_by(offset: int, loop: nodes.Loop) -> bool:
    return loop.start <= offset <= loop.header_end


def _position(target: nodes.Expr | None, name: str) -> int | None:
    """Of a name in the tuple that unpacks into it."""
    for each in nodes.walk(target) if target else ():
        if isinstance(each, nodes.Display) and name in (names := [*map(nodes.dotted, each.items)]):
            position = names.index(name)
            is_last = any(isinstance(item, nodes.Starred) for item in each.items[:position])
            return position - len(names) if is_last else position
    return None


def _plain_loaders(value: Value) -> list[Invocation]:
    """Empty if one has its own `collate_fn`, and so may yield lists, graphs or time-major tensors."""
    loaders = [mark.about for mark in value.marked(Trait.BATCH)]
    built = [each.built_with for each in loaders if isinstance(each, Instance) and each.built_with]
    is_plain = len(built) == len(loaders) and all(
        not each.open and is_none(each.get(6, "collate_fn")) and not is_none(each.get(1, "batch_size") or Thing())
        for each in built
    )
    return built if is_plain else []
