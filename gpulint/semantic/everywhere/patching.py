"""Functions and values that the project may replace by other means than assigning to their names."""

from collections.abc import Iterator

from gpulint.libraries.names import last_part
from gpulint.libraries.words import words
from gpulint.semantic.everywhere.mentions import modules_mentioning, stem_of
from gpulint.semantic.local.bindings import is_bound, values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import qualified_name, scope_of, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SETS_BY_KEY = words("setattr object")
_SETS_MANY = words("vars multiple")
_SETS_BY_KEYWORD = words("update multiple dict set_defaults")
_RESHAPES_OPTIONS = words("set_defaults Action")


def may_be_patched(project: Project, name: str, home: nodes.Module, owner: str = "") -> bool:
    """Whether a name of `home`, or of its class `owner`, may be rebound, as by `mock.patch` or `setattr`."""
    stem = stem_of(home)
    naming, reaching = modules_mentioning(project, name), modules_mentioning(project, owner or stem)
    if naming is None or reaching is None or (not owner and "globals" in uses_in(home).called):
        return True
    opened = (each for module in reaching for each in _opened_in(module))
    return any(_sets_by_name(each, name) for each in naming) or (owner or stem) in map(last_part, opened)


def is_as_parsed(project: Project, option: Site) -> bool:
    """Whether `args.name` can only hold what its `add_argument` makes of the command line."""
    module, node = option
    if not isinstance(node, nodes.Attribute) or not isinstance(node.value, nodes.Name):
        return False
    found, parsed = occurrences_in(module), values_of(option.at(node.value))
    if not parsed or not all(map(_parses_afresh, parsed)) or not uses_in(module).words.isdisjoint(_RESHAPES_OPTIONS):
        return False
    members = (found.member_of(each) for each in found.names(node.value.id) if not is_bound(found, each))
    if any(each is None or each.startswith("__") for each in members):
        return False
    # An importer may change the namespace, and a parser that is made elsewhere may have other defaults.
    sharing = modules_mentioning(project, node.value.id), modules_mentioning(project, "set_defaults")
    return sharing == ([module], []) and not may_be_patched(project, node.name, module)


def _parses_afresh(value: nodes.Node | None) -> bool:
    return (
        isinstance(value, nodes.Call)
        and nodes.last_name(value) == "parse_args"
        and value.argument(1, "namespace") is None
    )


def _sets_by_name(module: nodes.Module, name: str) -> bool:
    found = occurrences_in(module)
    for node, parent in found.parents.items():
        if isinstance(node, nodes.Keyword) and node.name == name and nodes.last_name(parent) in _SETS_BY_KEYWORD:
            return True
        if isinstance(node, nodes.Constant) and isinstance(node.value, str) and last_part(node.value) == name:
            statement = found.parents.get(parent)
            if not (isinstance(statement, nodes.Assign) and nodes.dotted(statement.targets[0]) == "__all__"):
                return True
    return any(is_bound(found, each) for each in found.attributes(name))


def _opened_in(module: nodes.Module) -> Iterator[str]:
    """The dotted names of whatever may have attributes set whose names are computed."""
    found = occurrences_in(module)
    owners = [each.value for each in found.attributes("__dict__")]
    for name in sorted((*_SETS_BY_KEY, *_SETS_MANY)):
        calls = (each for each in found.calls(name) if each.arguments)
        owners += (
            each.arguments[0]
            for each in calls
            if name in _SETS_MANY or not isinstance(each.argument(1, "attribute"), nodes.Constant)
        )
    for each in owners:
        if isinstance(each, nodes.Constant):
            yield str(each.value)
        elif (spelled := nodes.dotted(each)) is not None:
            is_imported = spelled.partition(".")[0] in scope_of(module).aliases
            yield qualified_name(Site(module, each)) if is_imported else spelled
