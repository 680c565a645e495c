"""Command-line options, as `argparse` reads them."""

from msgspec.structs import replace

from gpulint.analysis.effects.registry import ANY_CLASS, function, method
from gpulint.analysis.events import OptionDeclared
from gpulint.analysis.flow import Flow
from gpulint.analysis.joins import weakened
from gpulint.analysis.naming import by_convention
from gpulint.analysis.state import Invocation
from gpulint.analysis.traits import Mark, Trait
from gpulint.analysis.values import Const, Device, Instance, Items, Rank, Thing, Value, is_none, text_of

PARSER = "argparse.ArgumentParser"


@function(PARSER)
def _parser(flow: Flow, name: str, call: Invocation) -> Value:
    parser = Instance(site=call.site, library=PARSER, slots=flow.slots())
    parents = call.keywords.get("parents")
    for parent in parents.items if isinstance(parents, Items) else ():
        if isinstance(parent, Instance) and parser.slots is not None:
            parser.slots.update(parent.fields)
    return parser


@method(PARSER, "add_argument_group", "add_mutually_exclusive_group")
def _group(flow: Flow, parser: Value, name: str, call: Invocation) -> Value:
    return parser


@method(ANY_CLASS, "add_argument")
def _add_argument(flow: Flow, parser: Value, name: str, call: Invocation) -> Value:
    flags = [flag for each in call.arguments if (flag := text_of(each))]
    if not flags:
        return Thing()
    flow.emit(OptionDeclared, call.site, flags, call)
    longest = next((flag for flag in flags if flag.startswith("--")), flags[0])
    option = text_of(call.keywords.get("dest")) or longest.lstrip("-").replace("-", "_")
    if isinstance(parser, Instance) and parser.library == PARSER and parser.slots is not None:
        parser.slots[option] = _option_value(flow, option, call)
    return Thing()


def _option_value(flow: Flow, option: str, call: Invocation) -> Value:
    default = call.keywords.get("default")
    guess = default if isinstance(default, Rank) else by_convention(flow, option, call.site.node)
    if guess is not None:
        return guess
    marks = frozenset({Mark(Trait.OPTION, call.site, option)})
    if text_of(call.keywords.get("nargs")) in ("+", "*"):
        if isinstance(default, Items) and default.items:
            return Items([replace(weakened(item), marks=marks) for item in default.items], default.exact, default.site)
        return Items([Thing(marks=marks)], exact=False)
    converter = getattr(call.keywords.get("type"), "name", None)
    if not call.open and "action" not in call.keywords and ("type" not in call.keywords or converter == "str"):
        marks |= {Mark(Trait.OPTION_TEXT, call.site, option)}
    is_converted = converter not in (None, "str", "int") or ("type" in call.keywords and converter is None)
    if isinstance(default, (Const, Device)) and not is_none(default) and not is_converted:
        if converter == "int" and (text_of(default) or "").isdecimal():
            return Const(int(text_of(default) or ""), call.site, sure=False, marks=marks)
        return replace(weakened(default), marks=marks)
    return Thing(marks=marks)


@method(PARSER, "parse_args", "parse_known_args")
def _parse(flow: Flow, parser: Value, name: str, call: Invocation) -> Value:
    options = Thing(flow.slots())
    assert isinstance(parser, Instance) and options.slots is not None
    options.slots.update(parser.fields)
    return options if name == "parse_args" else Items([options, Thing()])
