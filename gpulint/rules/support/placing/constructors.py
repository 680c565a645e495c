"""The fix for a constructor that moves what it stores: leave the move to the module's owner, or to each use."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.devices import Form, Placement
from gpulint.analysis.domain.models import is_stateless, parts_of
from gpulint.analysis.domain.objects import Instance, Stored, Tensor
from gpulint.analysis.domain.values import Kind, Value, contents_of, options_of
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions, statements, surgery
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support.placing import attributes, constants, wholes
from gpulint.rules.support.reporting import fix
from gpulint.semantic.local.sharing import is_unshared
from gpulint.semantic.occurrences import occurrences_in, shape_of
from gpulint.semantic.scopes import name_at, qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HOLDS_NOTHING = "drop the move, as the layer holds no tensor"


def leave_unplaced(trace: Trace, placement: Placement) -> Iterator[Proposal | None]:
    site, owner, subject = placement.site, placement.frame.receiver, placement.subject
    if owner is None or owner.cls is None or subject is None or not _only_moves(placement):
        return
    if isinstance(subject, Tensor) and not subject.registered and (name := _registered_as(site)):
        unmoved, is_apart = _keeping_apart(placement, site.statement, surgery.drop_call(site))
        yield _with_model(trace, Stored(owner, name, site), site.statement, unmoved, is_apart)
        return
    statement = site.statement
    is_bare = isinstance(statement, nodes.Evaluate) and statement.value is site.node
    target = site.receiver if is_bare else _only_target(statement) if _is_stored_as_is(site) else None
    if not isinstance(target, nodes.Attribute) or nodes.dotted(target.value) != "self":
        return
    stored, unmoved = _without_move(site, Stored(owner, target.name, site.at(target)))
    if unmoved is None:
        return
    if is_stateless(subject) and _is_only_called(stored, statement):
        yield fix(_HOLDS_NOTHING, unmoved, needs=[])
    elif isinstance(subject, Instance) and subject.is_module and subject.maker is owner and not subject.generic:
        yield _with_model(trace, stored, statement, unmoved, _has_no_other_name(placement, stored))
    elif (
        isinstance(subject, Tensor) and not subject.registered and not is_bare and attributes.is_constant(trace, stored)
    ):
        apart, is_apart = _keeping_apart(placement, stored.site.statement, unmoved)
        # A buffer is registered by one statement, so a second store has to go.
        registered = apart if stored.site.statement is statement else unmoved
        yield from _for_constant(trace, stored, statement, apart, registered, is_apart) if apart and registered else ()


def drop_idle_move(placement: Placement) -> Proposal | None:
    """For `nn.MSELoss().cuda()`."""
    layer, site = placement.subject, placement.site
    is_made_here = isinstance(layer, Instance) and layer.site is not None and layer.site.node is site.receiver
    is_named = site.receiver is not None and qualified_name(site.at(site.receiver)).startswith("torch.nn.")
    if layer is None or not (is_made_here and is_named and is_stateless(layer) and _only_moves(placement)):
        return None
    return fix(_HOLDS_NOTHING, surgery.drop_call(site), needs=[])


def _is_only_called(stored: Stored, move: nodes.Stmt) -> bool:
    """Whether one line makes the layer and names its class, and no other may give it a tensor."""
    made = [stored.site.at(each.value) for each in attributes.stores_of(stored) if each is not move]
    is_called = all(found.call_of(use) for found, use in attributes.loads_of(stored, beside=move))
    return is_called and len(made) == 1 and qualified_name(made[0]).startswith("torch.nn.")


def _has_no_other_name(move: Placement, stored: Stored) -> Precondition:
    """As `fc` is in `self.body = nn.Sequential(fc).cuda()`. Uses under such a name are not checked."""
    site = move.site
    constructor = site.function or site.statement
    fields = {f"self.{name}": value for name, value in stored.owner.fields.items() if name != stored.name}
    parts = _layers_in(move.subject)
    names = {name for name, value in (move.visible | fields).items() if name != "self" and parts & _layers_in(value)}
    is_kept = not names.isdisjoint(fields) or any(name in move.frame.inputs for name in names)
    is_used = any(each.start > site.node.end for name in names for each in occurrences_in(constructor).names(name))
    return Precondition(f"no part of `{stored.name}` is used under another name", not is_kept and not is_used)


def _layers_in(value: Value | None) -> set[Value]:
    found: set[Value] = set()
    pending = [value] if value is not None else []
    while pending:
        for each in options_of(pending.pop()):
            if each not in found:
                found.add(each)
                pending += [*each.children, *parts_of(each)] if isinstance(each, Instance) else contents_of(each)
    return {each for each in found if isinstance(each, Instance) and each.is_module}


def _keeping_apart(move: Placement, store: nodes.Stmt, unmoved: Edit | None) -> tuple[Edit | None, Precondition]:
    """The move is a copy too. Unless the tensor is proved new and dense, `clone` takes over that job."""
    site, device = move.site, move.subject.device if move.subject else None
    is_only_store = store is site.statement
    source = site.receiver if is_only_store else getattr(store, "value", None)
    wording = "the tensor is dense and shares its memory with nothing"
    if source is not None and is_unshared(site.at(source)):
        return unmoved, Precondition(wording)
    is_on_cpu = device is not None and device.kind is Kind.CPU and device.sure
    if is_on_cpu and isinstance(site.node, nodes.Call) and not move.call.values:
        return expressions.rename_method(site.module, site.node, "clone"), Precondition(wording)
    return unmoved, Precondition(wording, holds=False)


def _with_model(
    trace: Trace, stored: Stored, move: nodes.Stmt, unmoved: Edit | None, *more: Precondition
) -> Proposal | None:
    needs = [
        *more,
        *wholes.needs_of(trace, stored),
        attributes.is_idle_until_moved(stored, move),
        attributes.is_private(trace, stored),
    ]
    return fix("let it move with the model", unmoved, needs=needs)


def _for_constant(
    trace: Trace, stored: Stored, move: nodes.Stmt, unmoved: Edit, registered: Edit, is_apart: Precondition
) -> Iterator[Proposal | None]:
    needs = [
        is_apart,
        attributes.is_idle_until_moved(stored, move),
        attributes.is_private(trace, stored),
        attributes.is_never_replaced(trace, stored),
    ]
    stores = [each for each in attributes.stores_of(stored) if each is not move]
    if stores == ([] if stored.site.statement is move else [stored.site.statement]):
        yield constants.register(stored, needs, registered)
    reads = attributes.reads_of(trace, stored)
    if len(reads) == len(attributes.loads_of(stored, beside=move)):
        needs = [*needs, attributes.is_only_read(stored, move), constants.MAY_COPY]
        yield from constants.move_at_each_use(trace, reads, needs, unmoved)


def _only_target(statement: nodes.Stmt) -> nodes.Expr | None:
    return statement.targets[0] if isinstance(statement, nodes.Assign) and len(statement.targets) == 1 else None


def _registered_as(move: Site) -> str | None:
    """The `w` of `self.w = Parameter(t.cuda())` or `self.register_buffer("w", t.cuda())`."""
    call, target = getattr(move.statement, "value", None), _only_target(move.statement)
    if not isinstance(call, nodes.Call) or move.node not in call.arguments:
        return None
    if name_at(move.at(call)) == "Parameter" and isinstance(target, nodes.Attribute):
        return target.name if nodes.dotted(target.value) == "self" else None
    name = call.arguments[0]
    is_buffer = nodes.dotted(call.function) == "self.register_buffer" and isinstance(name, nodes.Constant)
    return str(name.value) if is_buffer and isinstance(name, nodes.Constant) else None


def _without_move(move: Site, stored: Stored) -> tuple[Stored, Edit | None]:
    """The store that remains, and the edit that takes the move away, with any test that only served it."""
    *_, outer, statement = move.around
    test = outer if isinstance(outer, nodes.If) and outer.body == [statement] else None
    others = [each for each in attributes.stores_of(stored) if each is not statement]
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
