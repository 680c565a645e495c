"""What an optimizer trains, what is frozen, and whether the program averages gradients by its own means."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.ranks import GroupCall
from gpulint.analysis.domain.events.training import Stepped
from gpulint.analysis.domain.models import parts_of
from gpulint.analysis.domain.objects import Instance, Tensor, bare
from gpulint.analysis.domain.values import Kind, Value, contents_of, options_of
from gpulint.analysis.guesses.names import names_freezing, names_reduction
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.averaging import AVERAGING_PACKAGES, AVERAGING_WORDS, WEIGHT_WORDS
from gpulint.libraries.torch.distributed import TENSOR_COLLECTIVES
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import scope_of, uses_in
from gpulint.semantic.uses import definitions_in
from gpulint.syntax import nodes

_DEEPEST = 4


def optimizer_in(step: Stepped) -> Instance | None:
    """That of `optimizer.step()` or of `scaler.step(optimizer)`."""
    candidates = (each for each in (step.receiver, *step.call.arguments[:1]) if isinstance(each, Instance))
    known = (each for each in candidates if each.library.startswith("torch.optim."))
    return next((each for each in known if ".lr_scheduler." not in each.library), None)


def weights_of(optimizer: Instance) -> list[Tensor]:
    given = optimizer.built_with.get(0, "params") if optimizer.built_with else None
    return list(_tensors_in(given)) if given is not None else []


def _tensors_in(value: Value, depth: int = 0) -> Iterator[Tensor]:
    for option in options_of(value):
        if isinstance(option, Tensor) and option.registered:
            yield option
        elif depth < _DEEPEST:
            for each in contents_of(option):
                yield from _tensors_in(each, depth + 1)


def family_of(model: Value) -> set[Value]:
    """A model and every module that is known to be inside it."""
    found: set[Value] = set()
    pending = list(options_of(bare(model)))
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += parts_of(each) if isinstance(each, Instance) else ()
    return found


def trains(optimizer: Instance, model: Value) -> bool:
    family = family_of(model)
    return any(each.parameter_of in family for each in weights_of(optimizer))


def trained_by(optimizer: Instance) -> set[Value]:
    """The modules whose weights it is given."""
    return {member for each in weights_of(optimizer) if each.parameter_of for member in family_of(each.parameter_of)}


def may_average_by_hand(trace: Trace) -> bool:
    """Gradients or weights, in code of its own or through a library that is not modelled."""
    given = (each.call.first for each in trace.events(GroupCall) if each.operation in TENSOR_COLLECTIVES)
    return any(map(_may_be_weight, given)) or any(map(_may_average, trace.modules))


def _may_be_weight(value: Value) -> bool:
    return value.device is not None and value.device.kind is Kind.MODEL and not value.marks


@remembered(200)
def _may_average(module: nodes.Module) -> bool:
    uses, scope = uses_in(module), scope_of(module)
    if not uses.packages.isdisjoint(AVERAGING_PACKAGES) or not uses.words.isdisjoint(AVERAGING_WORDS):
        return True
    if "grad" in uses.words and names_reduction(uses):
        return True
    members = [
        each for top in scope.definitions if isinstance(top, nodes.ClassDef) for each in definitions_in(top.body)
    ]
    functions = [each for each in (*scope.definitions, *members) if isinstance(each, nodes.FunctionDef)]
    bodies = [each.body for each in functions if not scope.uses(each).called.isdisjoint(TENSOR_COLLECTIVES)]
    loops = (
        each
        for body in (module.body, *bodies)
        for each in nodes.statements_in_scope(body)
        if isinstance(each, nodes.Loop)
    )
    return any(
        not scope.uses(each.subject).words.isdisjoint(WEIGHT_WORDS)
        and not scope.uses(each).called.isdisjoint(TENSOR_COLLECTIVES)
        for each in loops
    )


@remembered(200)
def may_freeze(module: nodes.Module) -> bool:
    """Whether the code may keep some weights out of training."""
    uses = uses_in(module)
    if names_freezing(uses) or not uses.words.isdisjoint(("requires_grad_", "_ddp_params_and_buffers_to_ignore")):
        return True
    return "requires_grad" in uses.words and any(map(turns_gradient_off, occurrences_in(module).parents.items()))


def turns_gradient_off(pair: tuple[nodes.Node, nodes.Node]) -> bool:
    node, parent = pair
    is_flag = isinstance(parent, nodes.Keyword) and parent.name == "requires_grad"
    is_set = (
        isinstance(parent, nodes.Assign)
        and node is parent.value
        and nodes.last_name(parent.targets[0]) == "requires_grad"
    )
    return (is_flag or is_set) and getattr(node, "value", None) is not True
