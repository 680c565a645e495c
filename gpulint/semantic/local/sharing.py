"""Whether a tensor is new, dense and alone in its memory. Moving it to a GPU makes it so, as any copy does."""

from gpulint.libraries.names import last_part
from gpulint.libraries.torch import tensors
from gpulint.libraries.words import words
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_COMPUTED = words("clone repeat sum mean exp log sqrt pow mul add sub div sin cos tril triu")
_NEW_FROM_FUNCTION = (
    _COMPUTED | tensors.LIKE_FACTORIES | (tensors.FACTORIES - {"as_tensor"}) | (tensors.JOINERS - {"meshgrid"})
)
_NEW_FROM_METHOD = _COMPUTED | (tensors.NEW_METHODS - {"new"})
_KEEPING_METHODS = tensors.RANDOM_FILLS | words(
    "float double half long int bool byte bfloat16 short type contiguous zero_ fill_ add_ sub_ mul_ div_ clamp_"
)
"""Return their tensor itself, or a copy."""
_WRAPPERS = words("Variable Parameter")
_METADATA = words("shape size dim dtype device numel")
_DEEPEST = 6


def is_unshared(value: Site, depth: int = 0) -> bool:
    """Whether the function has made it, and has given it no other name."""
    node = value.node
    if isinstance(node, nodes.Name):
        return depth < _DEEPEST and _is_spent_local(value, node.id, depth)
    if isinstance(node, nodes.Conditional):
        return is_unshared(value.at(node.then), depth) and is_unshared(value.at(node.otherwise), depth)
    if isinstance(node, nodes.Unary):
        return node.operator in ("-", "~")
    if not isinstance(node, nodes.Call):
        return isinstance(node, nodes.Binary)
    if any(each.name in (None, "out") for each in node.keywords):
        return False
    name = qualified_name(value)
    if name.startswith("torch."):
        return _makes_new(value, node, last_part(name), depth)
    if value.receiver is None or nodes.dotted(value.receiver) == "self":
        return False
    method = nodes.last_name(node)
    return method in _NEW_FROM_METHOD or (method in _KEEPING_METHODS and is_unshared(value.at(value.receiver), depth))


def _makes_new(site: Site, call: nodes.Call, function: str, depth: int) -> bool:
    first = call.arguments[0] if call.arguments else None
    if function in _WRAPPERS:
        return first is not None and is_unshared(site.at(first), depth)
    if function == "Tensor" or function in tensors.LEGACY_DTYPES:
        # It shares a lone array of its own dtype.
        is_written_out = isinstance(first, (nodes.Constant, nodes.Display, nodes.Comprehension, nodes.Binary))
        return len(call.arguments) != 1 or is_written_out
    return function in _NEW_FROM_FUNCTION


def _is_spent_local(use: Site, name: str, depth: int) -> bool:
    around = use.around
    function = use.function
    if function is None or any(each.name == name for each in function.parameters):
        return False
    if any(isinstance(each, nodes.Declare) and name in each.names for each in nodes.walk(function)):
        return False
    found, statement = occurrences_in(function), around[-1]
    stores = found.assignments_to(found.names(name))
    is_repeated = any(isinstance(each, nodes.Loop) and each.start > function.start for each in around)
    if statement not in stores and (is_repeated or any(each.start >= statement.end for each in found.names(name))):
        return False
    earlier = [each for each in stores if each.end <= statement.start]
    others = [each for each in found.names(name) if each is not use.node and each.start < statement.end]
    return (
        bool(earlier)
        and all(_gives_no_alias(found, each) for each in others)
        and all(is_unshared(use.at(each.value), depth + 1) for each in earlier)
    )


def _gives_no_alias(found: Occurrences, use: nodes.Name) -> bool:
    parent = found.parents.get(use)
    if isinstance(parent, nodes.Assign):
        return parent.targets == [use]
    if isinstance(parent, nodes.Subscript):
        return is_bound(found, parent)
    if not isinstance(parent, nodes.Attribute):
        return isinstance(parent, (nodes.Binary, nodes.Update, nodes.Compare))
    if parent.name in _METADATA or parent.name in _NEW_FROM_METHOD:
        return True
    call = found.call_of(parent)
    user = found.parents.get(call) if call and parent.name in _KEEPING_METHODS else None
    if isinstance(user, nodes.Assign):
        return all(nodes.dotted(each) == use.id for each in user.targets)
    return isinstance(user, nodes.Evaluate)
