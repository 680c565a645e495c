"""For GPU304: the current GPU is looked up only to ask about it or to show it, which places nothing."""

from gpulint.analysis.guesses.variation import only_shows
from gpulint.libraries.torch.cuda import DEVICE_QUESTIONS
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_VARIABLES = 3


def only_asks(use: Site) -> bool:
    return qualified_name(use) == "torch.cuda.current_device" and _ends_in_question(use, _MOST_VARIABLES)


def _ends_in_question(value: Site, variables: int) -> bool:
    found = occurrences_in(value.module)
    parent, call = found.parents.get(value.node), found.call_taking(value.node)
    if call is not None:
        name = qualified_name(value.at(call))
        if name in ("torch.device", "str") or nodes.last_name(call) == "format":
            return _ends_in_question(value.at(call), variables)
        return name in DEVICE_QUESTIONS or only_shows(call)
    if isinstance(parent, (nodes.FormattedText, nodes.Conditional, nodes.Binary)):
        return _ends_in_question(value.at(parent), variables)
    if not isinstance(parent, nodes.Assign) or not variables:
        return False
    return all(_is_only_asked_about(value.at(each), variables - 1) for each in parent.targets)


def _is_only_asked_about(target: Site, variables: int) -> bool:
    """Only a function's own variable: other files may read a global or an attribute."""
    if not isinstance(target.node, nodes.Name) or target.function is None:
        return False
    found, name = occurrences_in(target.function), target.node.id
    reads = [target.at(each) for each in found.names(name) if not is_bound(found, each)]
    return name not in uses_in(target.module).rebinds and all(_ends_in_question(each, variables) for each in reads)
