"""Proves that a model's result depends on every one of its parameters, as DDP demands of each pass."""

from gpulint.analysis.domain.models import has_own_weights
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.values import Const, Items, Library, Number, Value, is_unknown, options_of
from gpulint.analysis.queries.wrapping.layouts import UnprovedError, require
from gpulint.analysis.queries.wrapping.parts import Parts
from gpulint.libraries.torch import layers, samplewise
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.scopes import name_at, qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 12
Fields = frozenset[str]
"""The attributes of `self` that a value's gradient is sure to reach."""


def uses_every_parameter(parts: Parts, model: Value) -> bool:
    try:
        require(all(isinstance(each, Instance) for each in options_of(model)))
        _has_parameters(parts, model, 0)
    except UnprovedError:
        return False
    return True


def _has_parameters(parts: Parts, value: Value, depth: int) -> bool:
    """Fails unless calling a module reaches all of them."""
    require(depth < _DEEPEST)
    if len(options_of(value)) > 1:
        return sum(_has_parameters(parts, each, depth + 1) for each in options_of(value)) > 0
    if isinstance(value, Tensor):
        return value.registered and not value.is_buffer
    if not isinstance(value, Instance) or not value.is_module:
        return False
    module = parts.built(value)
    require(not any(map(is_unknown, module.children)))
    in_children = sum(_has_parameters(parts, each, depth + 1) for each in module.children) > 0
    cls = module.cls
    if cls is None:
        require(module.layer != "ModuleDict" and (module.library.startswith("torch.nn.") or "resne" in module.library))
        return in_children or has_own_weights(module) or module.layer not in samplewise.POINTWISE_LAYERS | _PLAIN
    require(cls.library_bases == {"torch.nn.Module"} and not module.children and not cls.defines("__call__"))
    held = {
        name
        for name, field in module.fields.items()
        if _has_parameters(parts, field, depth + 1) or _may_be_layer(module, name, field)
    }
    reached = _GradientPath(cls, depth).of_method("forward", [frozenset({""})])
    require(held <= reached and "" in reached)
    return bool(held)


_PLAIN = samplewise.DROPOUT_LAYERS | {
    *(each for each in samplewise.SPATIAL_LAYERS if each not in layers.TRAINABLE and "Norm" not in each),
    *("Flatten", "Softmax", "LogSoftmax", "Upsample"),
}


def _may_be_layer(module: Instance, name: str, field: Value) -> bool:
    """The result of a call that the analysis has not followed."""
    if isinstance(field, (Const, Number, Items, Library, Instance, Tensor)) or name not in module.assigned:
        return False
    return isinstance(getattr(module.assigned[name].statement, "value", None), nodes.Call)


class _GradientPath:
    """The empty name stands for the module's input, through which earlier layers get their gradients."""

    def __init__(self, cls: Class, depth: int) -> None:
        self._cls = cls
        self._depth = depth
        self._variables: dict[str, Fields] = {}
        self._results: list[Fields] = []
        self._module = cls.site.module

    def of_method(self, name: str, given: list[Fields]) -> Fields:
        method = self._cls.method(name)
        if method is None or not isinstance(method.node, nodes.FunctionDef) or method.node.decorators:
            raise UnprovedError
        self._module = method.module
        self._variables = {each.name: fields for each, fields in zip(method.node.parameters[1:], given, strict=False)}
        require(self._depth < _DEEPEST and not self._execute(method.node.body) and self._results)
        return frozenset.intersection(*self._results)

    def _execute(self, block: list[nodes.Stmt]) -> bool:
        """Whether its end may be reached."""
        for statement in block:
            if isinstance(statement, nodes.Return) and statement.value is not None:
                self._results.append(self._reached(statement.value))
                return False
            if isinstance(statement, nodes.If):
                start, ends = self._variables, []
                for arm in (statement.body, statement.otherwise):
                    self._variables = dict(start)
                    ends += [self._variables] if self._execute(arm) else []
                if not ends:
                    return False
                self._variables = {name: ends[0][name] & ends[-1].get(name, frozenset()) for name in ends[0]}
            elif isinstance(statement, nodes.Loop) and isinstance(statement.target, nodes.Name):
                # Each item is used only if each pass builds on the one before.
                before = dict(self._variables)
                self._variables[statement.target.id] = frozenset({nodes.last_name(statement.subject)})
                require((nodes.dotted(statement.subject) or "").startswith("self.") and self._execute(statement.body))
                require(all(fields <= self._variables[name] for name, fields in before.items()))
            elif isinstance(statement, (nodes.Assign, nodes.Update)):
                self._assign(statement)
            else:
                require(isinstance(statement, (nodes.Evaluate, nodes.Assert)))
        return True

    def _assign(self, statement: nodes.Assign | nodes.Update) -> None:
        fields = self._reached(statement.value)
        if isinstance(statement, nodes.Update):
            fields |= self._reached(statement.target)
        for target in statement.targets if isinstance(statement, nodes.Assign) else [statement.target]:
            for position, each in enumerate(target.items if isinstance(target, nodes.Display) else [target]):
                require(isinstance(each, nodes.Name))
                self._variables[nodes.last_name(each)] = frozenset() if position else fields

    def _reached(self, node: nodes.Expr) -> Fields:
        if nodes.last_name(node) in samplewise.ENDS_GRADIENT and not isinstance(node, nodes.Name):
            return frozenset()
        if isinstance(node, nodes.Name):
            return self._variables.get(node.id, frozenset())
        if isinstance(node, nodes.Attribute):
            is_field = nodes.dotted(node.value) == "self"
            return (
                frozenset({node.name}) if is_field else self._reached(node.value) if node.name == "T" else frozenset()
            )
        if isinstance(node, nodes.Binary):
            return self._reached(node.left) | self._reached(node.right)
        if isinstance(node, nodes.Unary):
            return self._reached(node.operand)
        if isinstance(node, nodes.Subscript):  # an item of a field is one layer of several
            return frozenset() if isinstance(node.value, nodes.Attribute) else self._reached(node.value)
        if isinstance(node, nodes.Display) and node.items:  # the caller may use any one item alone
            return frozenset.intersection(*map(self._reached, node.items))
        return self._through_call(node) if isinstance(node, nodes.Call) else frozenset()

    def _through_call(self, node: nodes.Call) -> Fields:
        callee, site = node.function, Site(self._module, node)
        is_joined = (
            name_at(site) in ("cat", "stack") and node.arguments and isinstance(node.arguments[0], nodes.Display)
        )
        given = [*map(self._reached, getattr(node.arguments[0], "items", []) if is_joined else node.arguments)]
        if isinstance(callee, nodes.Attribute) and nodes.dotted(callee.value) == "self":
            if self._cls.method(callee.name) is not None:
                return _GradientPath(self._cls, self._depth + 1).of_method(callee.name, given)
            return self._reached(callee).union(*given[:1])
        if qualified_name(site).startswith("torch."):
            require("checkpoint" not in qualified_name(site))
            return frozenset[str]().union(*given)
        if isinstance(callee, nodes.Attribute):  # a tensor's method, unless it is a layer's
            is_of_field = isinstance(callee.value, nodes.Attribute)
            return frozenset() if is_of_field else self._reached(callee.value)
        return self._reached(callee).union(*given[:1]) if nodes.dotted(callee) in self._variables else frozenset()
