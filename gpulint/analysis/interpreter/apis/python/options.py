"""Command-line options, as `argparse` reads them."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.calls import OptionDeclared
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.preference import weakened
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Certainty, Const, Device, Items, Likely, Rank, Thing, Value, is_none, text_of
from gpulint.analysis.guesses.ranks import guess_in_place_of
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.distributed import LAUNCHER_FLAGS, RankScope

PARSER = "argparse.ArgumentParser"


@function(PARSER)
def _parser(flow: Flow, name: str, call: Invocation) -> Value:
    parser = Instance(site=call.site, library=PARSER, slots=flow.journal.new_slots())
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
    if isinstance(default, Rank):
        return default
    if any(text_of(each) in LAUNCHER_FLAGS for each in call.arguments):
        return Rank(RankScope.LOCAL, call.site)
    if text_of(call.keywords.get("action")) == "store_true" and isinstance(default, Const) and default.value is True:
        return Likely(True)  # no command line turns it off
    stated = weakened(default) if isinstance(default, Const) else Thing(from_outside=True)
    if (guessed := guess_in_place_of(stated, option, flow.module, call.site.node)) is not None:
        return guessed
    marks = frozenset({Mark(Trait.OPTION, call.site, option)})
    if text_of(call.keywords.get("nargs")) in ("+", "*"):
        if isinstance(default, Items) and default.items:
            return Items([replace(weakened(item), marks=marks) for item in default.items], default.exact, default.site)
        if not is_none(default) and not isinstance(default, Items):
            return Thing(from_outside=True, marks=marks)  # a default is not made a list
        return Items([Thing(marks=marks)], exact=False)
    converter = getattr(call.keywords.get("type"), "name", None)
    if not call.open and "action" not in call.keywords and ("type" not in call.keywords or converter == "str"):
        marks |= {Mark(Trait.OPTION_TEXT, call.site, option)}
    is_converted = converter not in (None, "str", "int") or ("type" in call.keywords and converter is None)
    if isinstance(default, (Const, Device)) and not is_none(default) and not is_converted:
        if converter == "int" and (text_of(default) or "").isdecimal():
            return Const(int(text_of(default) or ""), call.site, certainty=Certainty.DEFAULT, marks=marks)
        return replace(weakened(default), marks=marks)
    return Thing(from_outside=True, marks=marks)


@method(PARSER, "parse_args", "parse_known_args")
def _parse(flow: Flow, parser: Value, name: str, call: Invocation) -> Value:
    options = Thing(flow.journal.new_slots(), from_outside=True)
    assert isinstance(parser, Instance) and options.slots is not None
    options.slots.update(parser.fields)
    return options if name == "parse_args" else Items([options, Thing()])
