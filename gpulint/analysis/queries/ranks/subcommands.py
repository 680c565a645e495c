"""Functions that a word on the command line selects, as with argparse's subparsers, Fire, Click and Typer."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.effects import Callee
from gpulint.semantic.local.bindings import with_sources
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.source.launches import Settings
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def is_in_other_subcommand(trace: Trace, event: Event) -> bool:
    """Each launch on several ranks names a subcommand, and none of those leads here."""
    if not trace.launched.on_several_ranks or not trace.launched.settings:
        return False
    commands = trace.once(_subcommands)
    outermost = next((each for each in reversed(list(event.frame.stack())) if each.function), None)
    if outermost is None or outermost.function is None or outermost.function.node not in commands:
        return False
    selected = [[each for each in commands if _selects(settings, each)] for settings in trace.launched.settings]
    reached = trace.reached_from([Callee(Site(trace.module, each)) for chosen in selected for each in chosen])
    return all(selected) and not any(each.function.callee in reached for each in event.frame.stack() if each.function)


def _subcommands(trace: Trace) -> list[nodes.FunctionDef]:
    found = occurrences_in(trace.module)
    calls = [Site(trace.module, each) for name in ("set_defaults", "Fire") for each in found.calls(name)]
    offered = {word for call in calls for each in with_sources(call, 1) for word in uses_of(each).words}
    offers_all = any(name_at(each) == "Fire" and not getattr(each.node, "arguments", None) for each in calls)
    return [
        each
        for each in trace.module.body
        if isinstance(each, nodes.FunctionDef)
        and (offers_all or each.name in offered or "command" in map(nodes.last_name, each.decorators))
    ]


def _selects(settings: Settings, command: nodes.FunctionDef) -> bool:
    """`train` selects `train`, `cmd_train` and `train_command`."""
    return any(not name and f"_{word}_" in f"_{command.name.lower()}_" for name, word in settings)
