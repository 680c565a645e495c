"""Whether a program may keep some of its weights out of training."""

from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes


@remembered(200)
def may_freeze(module: nodes.Module) -> bool:
    spelled = uses_in(module).words
    if any("freeze" in word or word in ("requires_grad_", "_ddp_params_and_buffers_to_ignore") for word in spelled):
        return True
    return "requires_grad" in spelled and any(map(_turns_gradient_off, occurrences_in(module).parents.items()))


def _turns_gradient_off(pair: tuple[nodes.Node, nodes.Node]) -> bool:
    node, parent = pair
    is_flag = isinstance(parent, nodes.Keyword) and parent.name == "requires_grad"
    is_set = (
        isinstance(parent, nodes.Assign)
        and node is parent.value
        and nodes.last_name(parent.targets[0]) == "requires_grad"
    )
    return (is_flag or is_set) and getattr(node, "value", None) is not True
