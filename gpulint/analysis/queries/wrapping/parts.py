"""What a model's constructor has put in it, as a replica finds it."""

from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Device, Items, Library, Number, Status, Value, is_unknown, options_of
from gpulint.analysis.queries.callers import stores_anywhere
from gpulint.analysis.queries.trace import Trace
from gpulint.analysis.queries.wrapping.expressions import Evaluator, named
from gpulint.analysis.queries.wrapping.layouts import (
    Arguments,
    Group,
    Layout,
    Part,
    Plain,
    Shared,
    UnprovedError,
    either,
    is_setting,
    require,
)
from gpulint.libraries.torch import layers, samplewise
from gpulint.semantic.local.reaching import assigned_value, binding_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_CHILDREN = 16
"""The analysis keeps no more items of a list, so a container with as many may have lost some."""


class Parts:
    def __init__(self, trace: Trace, place: Device | None) -> None:
        self._trace = trace
        self._place = place
        self._built: dict[Instance, Instance] = {}

    def built(self, module: Instance) -> Instance:
        own = module.status(Status.PLACE)
        if isinstance(own, Device) and self._place is not None:
            require((own.kind, own.number) == (self._place.kind, self._place.number))
        if module.cls is None or (module.unbuilt is None and (module.fields or module.children)):
            return module
        if module not in self._built:
            self._built[module] = self._trace.built_afresh(module)
        return self._built[module]

    def children(self, container: Instance) -> Group:
        is_sampled = container.escaped or container.layer != "Sequential"
        require(len(container.children) < _MOST_CHILDREN + 8 * (not is_sampled))
        return Group(tuple(self._held(each) for each in container.children), not is_sampled)

    def field(self, owner: Instance, name: str) -> Layout:
        value = owner.fields.get(name)
        if value is None:
            require(owner.layer in layers.ALWAYS_WEIGHTED and name in ("weight", "bias"))
            return Shared(1 if name == "bias" else 2 if owner.layer in ("Linear", "Embedding") else None)
        if isinstance(value, Tensor):
            require(value.registered and value.sure)
            return _registered(owner, name)
        if isinstance(value, Const) and self._may_be_changed(name):
            require(value.value is not None)  # it may have become a layer
            return Plain()
        written = [each for each in self._trace.events(FieldWritten) if each.owner is owner and each.name == name]
        if not any(each.frame.builds_module for each in written):
            return either(*map(self._held, [value, *(each.value for each in written)]))
        if all(each.frame.builds_module for each in written):
            return self._held(value)
        return either(*(self._held(each.value) for each in written if not _always_raises(each.site)))

    def _may_be_changed(self, name: str) -> bool:
        """Also by a store that the trace cannot tie to this module, as in a loop over `modules()`."""
        stores = stores_anywhere(self._trace.project, name)
        return stores is None or any(getattr(each.function, "name", "") != "__init__" for each in stores)

    def _held(self, value: Value) -> Layout:
        options = options_of(value)
        present = [each for each in options if not (isinstance(each, Const) and each.value is None)]
        if len(options) > 1:
            found = either(*map(self._held, present))
            return Plain() if isinstance(found, Plain) and not found.may_be_tensor else found
        if isinstance(value, Const):
            return Plain(value.value) if value.sure else Plain()
        if isinstance(value, Number) or is_unknown(value):
            return Plain(may_be_tensor=is_unknown(value) and not value.marked(Trait.OPTION))
        if isinstance(value, Items):
            found = Group(tuple(map(self._held, value.items)), value.exact)
            require(is_setting(found))  # modules in a plain list are not copied
            return found
        require(isinstance(value, Library) or (isinstance(value, Instance) and value.is_module) or _is_free(value))
        if isinstance(value, Instance) and value.layer == "ModuleList":
            return self.children(value)
        return Part((value,))


def _always_raises(store: Site) -> bool:
    """`torch.utils.checkpoint` is a Python module, so a statement that calls it stores nothing."""
    value = getattr(store.statement, "value", None)
    return isinstance(value, nodes.Call) and qualified_name(store.at(value)) == "torch.utils.checkpoint"


def _is_free(value: Value) -> bool:
    """A method or a closure would keep using the original's weights."""
    return isinstance(value, Function) and value.receiver is None and value.closure is None


def _registered(owner: Instance, name: str) -> Shared:
    """The shape that the constructor gives a parameter or buffer."""
    made: list[Site] = []
    for cls in owner.cls.ancestry if owner.cls else ():
        found = occurrences_in(cls.node)
        made += [cls.site.at(each.value) for each in found.assignments_to(found.fields(name))]
        for call in (*found.calls("register_buffer"), *found.calls("register_parameter")):
            if len(call.arguments) > 1 and getattr(call.arguments[0], "value", None) == name:
                made.append(cls.site.at(call.arguments[1]))
    try:
        require(len(made) == 1 and isinstance(made[0].node, nodes.Expr))
        layout = _Constructor(made[0].module).at(made[0].node)
    except UnprovedError:
        return Shared()
    return layout if isinstance(layout, Shared) else Shared()


class _Constructor(Evaluator):
    """Takes whatever it cannot follow for a setting, since only the number of sizes matters."""

    def __init__(self, module: nodes.Module) -> None:
        self._module = module

    def at(self, node: nodes.Node) -> Layout:
        assert isinstance(node, nodes.Expr)
        return self.evaluate(node)

    def variable(self, node: nodes.Name) -> Layout:
        site = Site(self._module, node)
        binding = binding_of(site)
        if isinstance(binding, nodes.Assign) and (value := assigned_value(binding, node.id)) is not None:
            return self.evaluate(value)
        name = qualified_name(site)
        return named(name) if name.partition(".")[0] in ("torch", "math") else Plain(may_be_tensor=True)

    def binary(self, symbol: str, left: Layout, right: Layout) -> Layout:
        return super().binary(symbol, *(Plain() if isinstance(each, Plain) else each for each in (left, right)))

    def library_call(self, full_name: str, given: Arguments) -> Layout:
        name = full_name.removeprefix("torch.")
        if name in ("tensor", "Tensor", "FloatTensor") and isinstance(data := given.get(0, "data"), Group):
            return Shared(1 if all(isinstance(each, Plain) for each in data.items) else None)
        if name == "tensor":
            return Shared(0 if isinstance(data, Plain) and not data.may_be_tensor else None)
        if name in ("zeros", "ones") and given.positional == [Plain(may_be_tensor=True)]:
            return Shared(1)  # a width: a whole shape is not handed over as one argument
        if name in ("empty", "Tensor", "FloatTensor") or name in samplewise.RANDOM - {"randint"}:
            return self.library_call("torch.zeros", given)
        return super().library_call(full_name, given)
