"""What a class does with an attribute that its constructor stores."""

from gpulint.analysis.domain.events import ConstantRead
from gpulint.analysis.domain.objects import Stored, Tensor
from gpulint.analysis.queries.callers import belongs_to_another_class, is_used_outside
from gpulint.analysis.queries.trace import Trace
from gpulint.analysis.queries.wrapping import holders
from gpulint.libraries.words import words
from gpulint.rules.proposals import Precondition
from gpulint.rules.support import facts
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.mentions import references_to
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.reflection import may_list_attributes
from gpulint.semantic.scopes import qualified_name
from gpulint.semantic.sharing import SHARING_FUNCTIONS
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_KEEP_OR_UPDATE = words("batch_norm instance_norm apply update append all_reduce broadcast split chunk unbind")
_MEASURES = words("shape size dim ndim numel dtype")


def stores_of(stored: Stored) -> list[nodes.Assign]:
    assert stored.owner.cls is not None
    return [each for found, use in stored.owner.cls.fields(stored.name) if (each := found.assignment_to(use))]


def loads_of(stored: Stored, beside: nodes.Stmt | None = None) -> list[tuple[Occurrences, nodes.Attribute]]:
    """The uses that need its values, apart from those in one statement."""
    assert stored.owner.cls is not None
    return [
        (found, use)
        for found, use in stored.owner.cls.fields(stored.name)
        if not found.assignment_to(use)
        and found.member_of(use) not in _MEASURES
        and not (beside is not None and beside.start <= use.start < beside.end)
    ]


def reads_of(trace: Trace, stored: Stored) -> list[list[ConstantRead]]:
    """For each place that reads it, every time that the trace got there."""
    loads = [use for _, use in loads_of(stored)]
    by_site: dict[Site, list[ConstantRead]] = {}
    for read in trace.events(ConstantRead):
        if read.frame.receiver is stored.owner and read.site.node in loads:
            by_site.setdefault(read.site, []).append(read)
    return list(by_site.values())


def is_constant(trace: Trace, stored: Stored) -> bool:
    """Only one constructor assigns it, always a tensor, and it is not meant to be trained."""
    around = nodes.enclosing_statements(stored.site.module, stored.site.node.start)
    constructor = next((each for each in reversed(around) if isinstance(each, nodes.FunctionDef)), None)
    if constructor is None or stored.owner.cls is None or stored.owner.cls.defines(stored.name):
        return False
    stores = stores_of(stored)
    if any(
        each not in occurrences_in(constructor).parents or any(map(_asks_for_gradient, nodes.walk(each)))
        for each in stores
    ):
        return False
    others = [each.value for each in stores if each is not stored.site.statement]
    return all(
        _makes_tensor(stored.site.at(each), stored) or _is_never_given(trace, stored.owner.cls, each) for each in others
    )


def _makes_tensor(value: Site, stored: Stored) -> bool:
    while value.receiver is not None and not qualified_name(value).startswith("torch."):
        value = value.at(value.receiver)
    is_factory = isinstance(value.node, nodes.Call) and qualified_name(value).startswith("torch.")
    return is_factory or nodes.dotted(value.node) == f"self.{stored.name}"


def _is_never_given(trace: Trace, cls: Class, value: nodes.Expr) -> bool:
    """Whether it is a parameter of a class that the project only ever builds without arguments."""
    uses = references_to(trace.project, cls.site, is_method=False) if isinstance(value, nodes.Name) else None
    calls = [occurrences_in(each.module).call_of(each.node) for each in uses or () if not cls.site.holds(each)]
    return bool(calls) and all(each is not None and not each.arguments and not each.keywords for each in calls)


def _asks_for_gradient(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Keyword) and node.name == "requires_grad":
        return not (isinstance(node.value, nodes.Constant) and node.value.value is False)
    return isinstance(node, nodes.Attribute) and node.name == "requires_grad_"


def is_private(trace: Trace, stored: Stored) -> Precondition:
    assert stored.owner.cls is not None
    is_layer = not isinstance(stored.owner.fields.get(stored.name), Tensor)
    is_shared = is_used_outside(trace, stored.owner.cls, stored.name, is_callable=is_layer)
    is_shared |= not is_layer and may_list_attributes(trace.project)
    return Precondition(f"nothing outside the class uses `{stored.name}`", not is_shared)


def is_never_replaced(trace: Trace, stored: Stored) -> Precondition:
    """By code outside the class, or under a computed name by the class itself."""
    cls = stored.owner.cls
    assert cls is not None
    stores = holders.stores_of(trace.project, stored.name)
    is_own = stores is not None and all(
        any(own.site.holds(each) for own in cls.ancestry) or belongs_to_another_class(trace, each, cls)
        for each in stores
    )
    holds = is_own and not cls.mentions("setattr", "__setattr__", "__dict__")
    return Precondition(f"nothing replaces `{stored.name}`", holds, unless=(facts.replaces(stored.name),))


def is_idle_until_moved(stored: Stored, move: nodes.Stmt) -> Precondition:
    """From the constructor's own move to that of the module."""
    cls, around = stored.owner.cls, nodes.enclosing_statements(stored.site.module, move.start)
    assert cls is not None
    constructor = next(each for each in reversed(around) if isinstance(each, nodes.FunctionDef))
    start = next((each for each in around if isinstance(each, nodes.Loop) and each.start > constructor.start), move)
    early = [method for name in ("__init__", *cls.called_from("__init__")) if (method := cls.method(name))]
    holds = all(
        _members_after(found, use)[-1:] in (["fill_"], ["zero_"])
        for found, use in loads_of(stored, move)
        if any(use in occurrences_in(each.node).parents for each in early)
        and not (use in occurrences_in(constructor).parents and use.start < start.start)
    )
    return Precondition(f"the constructor does not compute with `{stored.name}`", holds)


def _members_after(found: Occurrences, use: nodes.Node) -> list[str]:
    """`["a", "b"]` for `use.a[0].b()`."""
    members = []
    while (parent := found.parents.get(use)) is not None and use in (
        getattr(parent, "function", None),
        _base_of(parent),
    ):
        members += [parent.name] if isinstance(parent, nodes.Attribute) else []
        use = parent
    return members


def _base_of(node: nodes.Node) -> nodes.Node | None:
    return node.value if isinstance(node, (nodes.Attribute, nodes.Subscript)) else None


def is_never_changed(stored: Stored, move: nodes.Stmt | None = None) -> Precondition:
    assert stored.owner.cls is not None
    methods = {f"self.{each}" for each in stored.owner.cls.method_names}
    holds = not any(_may_change(found, use, methods, follows_alias=True) for found, use in loads_of(stored, move))
    return Precondition(f"nothing changes `{stored.name}` in place", holds)


def _may_change(found: Occurrences, use: nodes.Node, methods: set[str], follows_alias: bool) -> bool:
    if any(each.endswith("_") or each in ("grad", "requires_grad") for each in _members_after(found, use)):
        return True
    while (parent := found.parents.get(use)) is not None and use in (
        getattr(parent, "function", None),
        _base_of(parent),
    ):
        use = parent
    if found.assignment_to(use) or isinstance(parent, (nodes.Return, nodes.Yield, nodes.Loop, nodes.Clause)):
        return True
    if isinstance(parent, (nodes.Display, nodes.DictDisplay, nodes.Conditional, nodes.Starred)):
        return _may_change(found, parent, methods, follows_alias)
    if (call := found.call_taking(use)) is not None:
        name, callee = nodes.last_name(call), nodes.callee_name(call.function)
        if name in SHARING_FUNCTIONS:
            return _may_change(found, call, methods, follows_alias)
        is_own_code = callee in methods or ("." not in callee and name != "len")
        is_result = isinstance(parent, nodes.Keyword) and parent.name == "out"
        return is_own_code or is_result or name.endswith("_") or name in _KEEP_OR_UPDATE
    aliases = parent.targets if isinstance(parent, nodes.Assign) else []
    return getattr(parent, "target", None) is use or any(
        not isinstance(alias, nodes.Name)
        or not follows_alias
        or any(
            _may_change(found, each, methods, False)
            for each in found.names(alias.id)
            if each.start > alias.end and not found.assignment_to(each)
        )
        for alias in aliases
    )
