"""What a class does with an attribute that its constructor stores."""

from gpulint.analysis.domain.events.devices import ConstantRead
from gpulint.analysis.domain.objects import Stored, Tensor
from gpulint.analysis.queries.callers import (
    belongs_to_another_class,
    is_self_of_another_class,
    is_used_outside,
    stores_anywhere,
)
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.words import words
from gpulint.rules.proposals import Precondition
from gpulint.rules.support import facts
from gpulint.semantic.everywhere.mentions import references_to
from gpulint.semantic.everywhere.reflection import reflected_objects
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_VIEWS = words(
    "T mT t data detach view view_as reshape reshape_as expand expand_as squeeze unsqueeze flatten permute transpose "
    "narrow contiguous float double half long bool type_as to Variable"
)
"""Their result may share the tensor's memory."""
_COMPUTE = words(
    "add sub mul div pow neg abs exp log sqrt sin cos tanh sigmoid softmax log_softmax clamp sum mean norm min max "
    "matmul mm bmm mv dot outer addmm cdist cat stack where masked_fill gather index_select repeat repeat_interleave "
    "clone eq ne lt le gt ge linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d grid_sample stft istft "
    "cross_entropy nll_loss mse_loss l1_loss binary_cross_entropy binary_cross_entropy_with_logits"
)
"""They neither change nor keep an argument, and their result has memory of its own."""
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
    constructor = stored.site.function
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
    is_shared |= not is_layer and _may_be_reflected(trace, stored.owner.cls)
    return Precondition(f"nothing outside the class uses `{stored.name}`", not is_shared)


def _may_be_reflected(trace: Trace, cls: Class) -> bool:
    owners = trace.once(_reflected_objects)
    return owners is None or not all(is_self_of_another_class(trace, each, cls) for each in owners)


def _reflected_objects(trace: Trace) -> list[Site] | None:
    return reflected_objects(trace.project)


def is_never_replaced(trace: Trace, stored: Stored) -> Precondition:
    """By code outside the class, or under a computed name by the class itself."""
    cls = stored.owner.cls
    assert cls is not None
    stores = stores_anywhere(trace.project, stored.name)
    is_own = stores is not None and all(
        any(own.site.holds(each) for own in cls.ancestry) or belongs_to_another_class(trace, each, cls)
        for each in stores
    )
    holds = is_own and not cls.mentions("setattr", "__setattr__", "__dict__")
    return Precondition(f"nothing replaces `{stored.name}`", holds, unless=(facts.replaces(stored.name),))


def is_idle_until_moved(stored: Stored, move: nodes.Stmt) -> Precondition:
    """From the constructor's own move to that of the module."""
    cls, site = stored.owner.cls, stored.site.at(move)
    constructor = site.function
    assert cls is not None and constructor is not None
    start = next(
        (each for each in site.around if isinstance(each, nodes.Loop) and each.start > constructor.start), move
    )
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


def is_only_read(stored: Stored, move: nodes.Stmt | None = None) -> Precondition:
    """A copy can stand in for such a tensor."""
    assert stored.owner.cls is not None
    loads = {use for _, use in loads_of(stored, move)}
    holds = all(
        _only_reads(cls.site.at(use))
        for cls in stored.owner.cls.ancestry
        for use in occurrences_in(cls.node).fields(stored.name)
        if use in loads
    )
    return Precondition(f"nothing changes `{stored.name}` in place, or keeps hold of it", holds)


def _only_reads(use: Site, follows_alias: bool = True) -> bool:
    """Whether the tensor, and each view of it, ends in an operation that is known to make a new one."""
    found, node = occurrences_in(use.module), use.node
    parent = found.parents[node]
    if isinstance(parent, (nodes.Binary, nodes.Unary, nodes.Compare)):
        return not any(each in ("is", "is not") for each in getattr(parent, "operators", ()))
    if isinstance(parent, nodes.Update):
        return parent.value is node
    if isinstance(parent, nodes.Subscript):
        return parent.value is not node or _only_reads(use.at(parent), follows_alias)
    if isinstance(parent, nodes.Attribute):
        call = found.call_of(parent)
        if parent.name in _VIEWS:
            return _only_reads(use.at(call or parent), follows_alias)
        return parent.name in _MEASURES or (call is not None and parent.name in _COMPUTE)
    if isinstance(parent, nodes.Display):
        taker = found.call_taking(parent)
        is_index = isinstance(outer := found.parents[parent], nodes.Subscript) and outer.index is parent
        return is_index or (nodes.last_name(taker) in ("cat", "stack") and _only_reads(use.at(parent), follows_alias))
    if isinstance(parent, nodes.Assign):
        return follows_alias and parent.value is node and all(_is_read_alias(use.at(each)) for each in parent.targets)
    call = found.call_taking(node)
    if call is None or (isinstance(parent, nodes.Keyword) and parent.name in ("out", None)):
        return False
    name, is_torch = nodes.last_name(call), qualified_name(use.at(call)).startswith("torch.")
    if is_torch and name in _VIEWS:
        return _only_reads(use.at(call), follows_alias)
    is_method = use.at(call).receiver is not None and not nodes.callee_name(call.function).startswith("self.")
    return (is_torch and name in _COMPUTE) or (is_method and name in _COMPUTE - {"add"})  # a set's `add` keeps it


def _is_read_alias(alias: Site) -> bool:
    function = alias.function
    if function is None or not isinstance(alias.node, nodes.Name) or alias.node.id in function.mentions.rebinds:
        return False
    found = occurrences_in(function)
    uses = (each for each in found.names(alias.node.id) if not found.assignment_to(each))
    return all(_only_reads(alias.at(each), follows_alias=False) for each in uses)
