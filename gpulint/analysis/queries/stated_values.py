"""The values that a project gives a setting in its defaults and its configuration files."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.calls import OptionDeclared
from gpulint.analysis.domain.values import Const, Items, Value, text_of
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of
from gpulint.source.launches import plain_word
from gpulint.syntax import nodes


def stated_for(trace: Trace, name: str) -> Iterator[str]:
    """Each as a command line would spell it. Settings of one name are not told apart."""
    for option in trace.events(OptionDeclared):
        keywords = option.call.keywords
        if name in (text_of(keywords.get("dest")), *map(plain_word, option.flags)):
            is_on = text_of(keywords.get("action")) == "store_false"
            yield from spelled(keywords.get("default", Const(is_on)))
    yield from map(plain_word, trace.project.configured_values(name))
    for module in modules_mentioning(trace.project, name) or ():
        constants = (each for each in _written_for(module, name) if isinstance(each, nodes.Constant))
        yield from (plain_word(str(each.value)) for each in constants)


def _written_for(module: nodes.Module, name: str) -> Iterator[nodes.Node | None]:
    """In an assignment, a dataclass's `field`, a keyword argument or a parameter's default."""
    found = occurrences_in(module)
    for store in found.assignments_to(found.named(name)):
        default = store.value.keyword("default") if isinstance(store.value, nodes.Call) else None
        yield default.value if default else store.value
    yield from (each.value for each in found.parents if isinstance(each, nodes.Keyword) and each.name == name)
    for definition in scope_of(module).definitions:
        yield from (each.default for each in getattr(definition, "parameters", ()) if each.name == name)


def spelled(value: Value | None) -> list[str]:
    items = value.items if isinstance(value, Items) else [value]
    return [plain_word(str(each.value)) for each in items if isinstance(each, Const)]
