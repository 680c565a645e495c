"""Fixes for what a constructor stores: make it follow the module, or bring it to where each use needs it."""

from collections.abc import Iterator

from gpulint.analysis.domain.events import Cast, ConstantRead, Form, Placement
from gpulint.analysis.domain.objects import Instance, Stored, Tensor
from gpulint.analysis.queries.anchors.choosing import PROVED_BY_USE, anchors_for
from gpulint.analysis.queries.callers import is_used_outside
from gpulint.analysis.queries.placements import is_only_met
from gpulint.analysis.queries.tensors import is_on_compute_device
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions, statements, surgery
from gpulint.libraries.words import words
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support import facts, grounds
from gpulint.rules.support.reporting import Fact, fix
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.mentions import references_to
from gpulint.semantic.occurrences import Occurrences, occurrences_in, shape_of
from gpulint.semantic.scopes import name_at, qualified_name, scope_of, uses_of
from gpulint.semantic.uses import definitions_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SEES_BUFFERS = "may cast, empty, export, list or broadcast buffers"
_DRAWS_WEIGHTS = "draws new weights for layers that it finds in a model"
_SEE_BUFFERS = words(
    "half double bfloat16 float16 float64 to_empty jit script_method export buffers named_buffers _buffers _apply "
    "DistributedDataParallel FullyShardedDataParallel fully_shard deepspeed Accelerator precision apex "
    "from_pretrained init_empty_weights skip_init AveragedModel functional_call __dict__ vars"
)
_DRAWS = words(
    "normal_ uniform_ trunc_normal_ xavier_normal_ xavier_uniform_ kaiming_normal_ kaiming_uniform_ orthogonal_ normal "
    "uniform xavier_normal xavier_uniform kaiming_normal kaiming_uniform orthogonal reset_parameters"
)
_FINDS_LAYERS = words("apply modules named_modules children parameters named_parameters")
_MEASURES = words("shape size dim ndim numel dtype")


def stated_by(trace: Trace) -> Iterator[Fact]:
    uses = trace.uses
    if trace.events(Cast) or not uses.words.isdisjoint(_SEE_BUFFERS) or "meta" in uses.strings:
        yield Fact(_SEES_BUFFERS)
    if "apply" in uses.called or (not uses.called.isdisjoint(_DRAWS) and _draws_for_any_layer(trace.module)):
        yield Fact(_DRAWS_WEIGHTS)


def _draws_for_any_layer(module: nodes.Module) -> bool:
    scope = scope_of(module)
    inner = (each for outer in scope.definitions for each in [outer, *definitions_in(outer.body)])
    functions = (scope.uses(each) for each in inner if isinstance(each, nodes.FunctionDef))
    return any(each.called & _DRAWS and each.called & _FINDS_LAYERS for each in (scope.top_level, *functions))


def leave_unplaced(trace: Trace, placement: Placement) -> Iterator[Proposal | None]:
    """For `self.name = something.cuda()` in `__init__`."""
    site, owner, subject = placement.site, placement.frame.receiver, placement.subject
    statement = site.statement
    target = statement.targets[0] if isinstance(statement, nodes.Assign) and len(statement.targets) == 1 else None
    if not isinstance(target, nodes.Attribute) or nodes.dotted(target.value) != "self" or not _is_stored_as_is(site):
        return
    if owner is None or owner.cls is None or subject is None or not _only_moves(placement):
        return
    stored, unmoved = _without_move(site, Stored(owner, target.name, site.at(target)))
    if unmoved is None:
        return
    is_moved = _is_moved_as_a_whole(trace, owner, target.name)
    needs = [_is_idle_until_moved(stored, statement), _is_private(trace, stored)]
    if isinstance(subject, Instance) and subject.is_module and subject.maker is owner and not subject.generic:
        draws = Precondition("nothing draws its weights before the move", unless=(_DRAWS_WEIGHTS,))
        yield fix("let it move with the model", unmoved, needs=[is_moved, draws, *needs])
    elif isinstance(subject, Tensor) and not subject.registered and _is_constant(trace, stored):
        stores = [each for each in _stores(stored) if each is not statement]
        if stores == ([] if stored.site.statement is statement else [stored.site.statement]):
            yield register(stored, [is_moved, *needs], unmoved)
        reads = _reads_of(trace, stored)
        if len(reads) == len(_loads(stored, beside=statement)):
            yield from move_at_each_use(trace, reads, [*needs, _is_never_changed(stored, statement)], unmoved)


def _without_move(move: Site, stored: Stored) -> tuple[Stored, Edit | None]:
    """The store that remains, and the edit that takes the move away, with any test that only served it."""
    *_, outer, statement = nodes.enclosing_statements(move.module, move.node.start)
    test = outer if isinstance(outer, nodes.If) and outer.body == [statement] else None
    others = [each for each in _stores(stored) if each is not statement]
    if shape_of(move.receiver) == shape_of(stored.site.node):
        if len(others) != 1 or others[0].start > statement.start or (test is not None and test.otherwise):
            return stored, None
        is_first = test is None and any(block[:1] == [statement] for block in nodes.blocks_of(outer))
        earlier = stored._replace(site=move.at(others[0].targets[0]))
        return earlier, None if is_first else statements.remove(move.module, test or statement)
    twin = next((each for each in others if test is not None and test.otherwise == [each]), None)
    if test is not None and twin is not None and shape_of(twin.value) == shape_of(move.receiver):
        return stored._replace(site=move.at(twin.targets[0])), statements.keep_other_branch(move.module, test)
    return stored, surgery.drop_call(move)


def _only_moves(placement: Placement) -> bool:
    return placement.form in (Form.CUDA, Form.TO) and len(placement.call.values) <= 1 and not placement.call.open


def _is_stored_as_is(move: Site) -> bool:
    value = getattr(move.statement, "value", None)
    if isinstance(value, nodes.Call) and name_at(move.at(value)) == "Variable" and value.arguments:
        value = value.arguments[0]
    return value is move.node


def _stores(stored: Stored) -> list[nodes.Assign]:
    assert stored.owner.cls is not None
    return [each for found, use in stored.owner.cls.fields(stored.name) if (each := found.assignment_to(use))]


def _is_constant(trace: Trace, stored: Stored) -> bool:
    """Only one constructor assigns it, always a tensor, and it is not meant to be trained."""
    around = nodes.enclosing_statements(stored.site.module, stored.site.node.start)
    constructor = next((each for each in reversed(around) if isinstance(each, nodes.FunctionDef)), None)
    if constructor is None or stored.owner.cls is None or stored.owner.cls.defines(stored.name):
        return False
    stores = _stores(stored)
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


def _loads(stored: Stored, beside: nodes.Stmt | None = None) -> list[tuple[Occurrences, nodes.Attribute]]:
    """The uses that need its values, apart from those in one statement."""
    assert stored.owner.cls is not None
    return [
        (found, use)
        for found, use in stored.owner.cls.fields(stored.name)
        if not found.assignment_to(use)
        and found.member_of(use) not in _MEASURES
        and not (beside is not None and beside.start <= use.start < beside.end)
    ]


def _reads_of(trace: Trace, stored: Stored) -> list[list[ConstantRead]]:
    """For each place that reads it, every time that the trace got there."""
    loads = [use for _, use in _loads(stored)]
    by_site: dict[Site, list[ConstantRead]] = {}
    for read in trace.events(ConstantRead):
        if read.frame.receiver is stored.owner and read.site.node in loads:
            by_site.setdefault(read.site, []).append(read)
    return list(by_site.values())


def _is_private(trace: Trace, stored: Stored) -> Precondition:
    assert stored.owner.cls is not None
    is_shared = is_used_outside(trace, stored.owner.cls, stored.name)
    return Precondition(f"nothing outside the class uses `{stored.name}`", not is_shared)


def _is_idle_until_moved(stored: Stored, move: nodes.Stmt) -> Precondition:
    cls = stored.owner.cls
    assert cls is not None
    early = [method for name in ("__init__", *cls.called_from("__init__")) if (method := cls.method(name))]
    uses = [
        pair for pair in _loads(stored, move) if any(each.node.start <= pair[1].start < each.node.end for each in early)
    ]
    holds = all(_members_after(found, use)[-1:] in (["fill_"], ["zero_"]) for found, use in uses)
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


def _is_never_changed(stored: Stored, move: nodes.Stmt | None = None) -> Precondition:
    holds = not any(_may_change(found, use, follows_alias=True) for found, use in _loads(stored, move))
    return Precondition(f"nothing changes `{stored.name}` in place", holds)


def _may_change(found: Occurrences, use: nodes.Node, follows_alias: bool) -> bool:
    if any(each.endswith("_") or each in ("grad", "requires_grad") for each in _members_after(found, use)):
        return True
    while (parent := found.parents.get(use)) is not None and use in (
        getattr(parent, "function", None),
        _base_of(parent),
    ):
        use = parent
    call = found.call_taking(use)
    if call is not None and nodes.last_name(call) == "Variable":
        return _may_change(found, call, follows_alias)
    if found.assignment_to(use) or getattr(parent, "target", None) is use or isinstance(parent, nodes.Return):
        return True
    if call is not None:
        return nodes.last_name(call).endswith("_") or (isinstance(parent, nodes.Keyword) and parent.name == "out")
    aliases = parent.targets if isinstance(parent, nodes.Assign) else []
    return any(
        not isinstance(alias, nodes.Name)
        or not follows_alias
        or any(
            _may_change(found, each, False)
            for each in found.names(alias.id)
            if each.start > alias.end and not found.assignment_to(each)
        )
        for alias in aliases
    )


def _is_moved_as_a_whole(trace: Trace, owner: Instance, name: str) -> Precondition:
    """A layer that the constructor leaves on the CPU can only have computed on the GPU after a move of its owner."""
    unplaced = [
        field
        for field, value in owner.fields.items()
        if field != name
        and isinstance(value, Instance)
        and grounds.has_weights(value)
        and not _is_placed_by_constructor(owner, field)
    ]
    assert owner.cls is not None
    is_used = any(
        found.call_of(each) or found.member_of(each) for field in unplaced for found, each in owner.cls.fields(field)
    )
    holds = is_used and grounds.is_whole(trace, owner) and not any(map(owner.cls.defines, ("_apply", "to", "cuda")))
    return Precondition("the module is moved to the GPU as a whole", holds, unless=grounds.moves_of_parts(owner))


def _is_placed_by_constructor(owner: Instance, field: str) -> bool:
    site = owner.assigned.get(field)
    return site is None or not uses_of(site.at(site.statement)).words.isdisjoint(("cuda", "to", "device"))


def register(stored: Stored, needs: list[Precondition], *more: Edit) -> Proposal | None:
    module, statement = stored.site.module, stored.site.statement
    if not isinstance(statement, nodes.Assign) or statement.targets != [stored.site.node]:
        return None
    if _precedes_base_constructor(stored.site):
        return None
    edits = surgery.assignment_to_call(
        module, statement, f'self.register_buffer("{stored.name}", ', ", persistent=False)"
    )
    is_plain = Precondition(
        "nothing casts, empties, exports, lists or broadcasts the model's buffers", unless=(_SEES_BUFFERS,)
    )
    is_kept = Precondition(f"nothing replaces `{stored.name}`", unless=(facts.replaces(stored.name),))
    return fix("register it as a buffer", *edits, *more, needs=[*needs, is_plain, is_kept])


def _precedes_base_constructor(site: Site) -> bool:
    """A plain attribute may be set before `Module.__init__`, but no buffer."""
    around = nodes.enclosing_statements(site.module, site.node.start)
    functions = [each for each in around if isinstance(each, nodes.FunctionDef)]
    return bool(functions) and any(
        each.start > site.node.end for each in occurrences_in(functions[-1]).calls("__init__")
    )


def follow_module(trace: Trace, stored: Stored) -> Iterator[Proposal | None]:
    """For a tensor that stays on the CPU."""
    if not _is_constant(trace, stored):
        return
    reads = _reads_of(trace, stored)
    crashing = [each for each in reads if any(is_on_compute_device(other) for read in each for other in read.meets)]
    is_everywhere = len(crashing) == len(_loads(stored)) and all(is_only_met(read) for each in reads for read in each)
    if (
        stored.owner.is_module
        and len(_stores(stored)) == 1
        and isinstance(stored.owner.fields.get(stored.name), Tensor)
    ):
        on_gpu = Precondition(f"every use of `{stored.name}` needs it on the GPU", is_everywhere)
        yield register(stored, [on_gpu, _is_private(trace, stored)])
    is_idle = Precondition(
        "no other use needs it on the CPU", all(is_only_met(read) for each in crashing for read in each)
    )
    is_kept = Precondition(f"nothing replaces `{stored.name}`", unless=(facts.replaces(stored.name),))
    yield from move_at_each_use(trace, crashing, [is_idle, is_kept, _is_never_changed(stored)], by_use_only=True)


def move_at_each_use(
    trace: Trace, reads: list[list[ConstantRead]], needs: list[Precondition], *more: Edit, by_use_only: bool = False
) -> Iterator[Proposal | None]:
    edits = []
    for first, *others in reads:
        anchors = [each for each in anchors_for(first) if each.ground in PROVED_BY_USE or not by_use_only]
        anchors = [each for each in anchors if all(each in anchors_for(other) for other in others)]
        proved = [(each, grounds.needs_of(trace, each, first.frame)) for each in anchors]
        if not proved:
            return
        anchor, own = min(proved, key=lambda pair: not all(each.holds for each in pair[1]))
        edits.append(expressions.append_call(*first.site, "to", anchor.device))
        needs = [*needs, *own]
    yield fix("move it where it is used", *edits, *more, needs=needs) if edits else None
