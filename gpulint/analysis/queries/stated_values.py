"""The values that a project gives a setting: in defaults, launches, configuration files and code.

Each is spelled as on a command line. `UNKNOWN` stands for one that is computed, or left to the user.
"""

from collections.abc import Iterator

from gpulint.analysis.domain.events.calls import OptionDeclared
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Const, Items, Value, text_of
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import scope_of
from gpulint.source.launches import plain_word
from gpulint.source.shell import UNKNOWN
from gpulint.syntax import nodes

_SWITCHES = {"store_true": "false", "store_false": "true"}


def stated_for(trace: Trace, name: str) -> set[str]:
    """Settings of one name are not told apart."""
    stated, flags = set(map(plain_word, trace.project.configured_values(name))), {plain_word(name)}
    for option in trace.events(OptionDeclared):
        if name in (text_of(option.call.keywords.get("dest")), *map(plain_word, option.flags)):
            stated.update(_defaults_of(option))
            flags.update(map(plain_word, option.flags))
    given = [pair for settings in trace.launched.settings for pair in settings]
    stated.update(value for flag, value in given if flag in flags or (flag, value) == ("", UNKNOWN))
    modules = modules_mentioning(trace.project, name)
    written = (each for module in modules or () for each in _written_for(module, name))
    stated.update(spelled_in_code(each) for each in written if name_of(each) != name)  # else it is only handed on
    return stated | {UNKNOWN} if modules is None else stated


def spelled(value: Value | None) -> list[str]:
    """Nothing for a value that the trace does not know."""
    if isinstance(value, Instance):
        return [UNKNOWN]
    items = value.items if isinstance(value, Items) else [value]
    return [plain_word(str(each.value)) for each in items if isinstance(each, Const)]


def spelled_in_code(value: nodes.Node) -> str:
    return plain_word(str(value.value)) if isinstance(value, nodes.Constant) else UNKNOWN


def name_of(setting: nodes.Node) -> str:
    """`debug` for `args.debug`, `config["debug"]` and `config.get("debug")`."""
    arguments = setting.arguments if isinstance(setting, nodes.Call) else []
    keys = (each.value for each in arguments if isinstance(each, nodes.Constant) and type(each.value) is str)
    return next(keys, nodes.last_name(setting))


def _defaults_of(option: OptionDeclared) -> list[str]:
    keywords = option.call.keywords
    if "default" in keywords:
        return spelled(keywords["default"]) or [UNKNOWN]
    action = text_of(keywords.get("action")) or ""
    return [_SWITCHES[action]] if action in _SWITCHES else []


def _written_for(module: nodes.Module, name: str) -> Iterator[nodes.Node]:
    """In an assignment, a dataclass's `field`, a keyword argument or a parameter's default."""
    found = occurrences_in(module)
    for store in found.assignments_to(found.named(name)):
        if _is_built_by_choice(found, store, name):
            continue
        default = store.value.keyword("default") if isinstance(store.value, nodes.Call) else None
        yield default.value if default else store.value
    yield from (each.value for each in found.parents if isinstance(each, nodes.Keyword) and each.name == name)
    parameters = (each for function in scope_of(module).definitions for each in getattr(function, "parameters", ()))
    yield from (each.default for each in parameters if each.name == name and each.default is not None)


def _is_built_by_choice(found: Occurrences, store: nodes.Assign, name: str) -> bool:
    """As in `if config.trainer == "gan": trainer = Gan()`, where the variable is no value of the setting."""
    tests = (each.test for each in found.ancestors(store) if isinstance(each, nodes.If))
    fields = (each for test in tests for each in nodes.walk(test) if isinstance(each, nodes.Attribute))
    is_variable = all(isinstance(each, nodes.Name) for each in store.targets)
    return is_variable and isinstance(store.value, nodes.Call) and any(each.name == name for each in fields)
