"""For GPU102: a function is told which GPU to use, and puts a fixed one in its place."""

from gpulint.analysis.domain.events.calls import OptionDeclared
from gpulint.analysis.domain.events.devices import Placement
from gpulint.analysis.domain.values import Const
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import WARNING, Fact, Report, Results
from gpulint.semantic.effects import Effect
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def overruled(trace: Trace) -> Results:
    for option in trace.events(OptionDeclared):
        name, default = option.flags[-1].lstrip("-").replace("-", "_"), option.call.keywords.get("default")
        names_gpu = names.is_about_gpus(name) and isinstance(default, Const) and _is_index(default)
        # An option that sets the mask has chosen the GPU already, and 0 is then its number.
        if names_gpu and not trace.may(Effect.SETS_MASK):
            yield Fact(_offers(name), option.site, "offers a choice of GPU")
    fixed = {each.device.site: each.device for each in trace.events(Placement) if each.device.number is not None}
    for site, device in fixed.items():
        if site is not None and not device.marks and (parameter := _replaced_parameter(site)) is not None:
            yield Report(
                WARNING,
                site,
                f"{site.quote} replaces the argument `{parameter}`, so {device} is used whichever GPU is asked for",
                f"Build the device from `{parameter}`",
                requires=(_offers(parameter),),
            )


def _offers(name: str) -> str:
    return f"an option names a GPU:{name}"


def _is_index(default: Const) -> bool:
    return str(default.value).removeprefix("cuda:").isdecimal()


def _replaced_parameter(site: Site) -> str | None:
    """The parameter that the assignment overwrites, or whose field it does, if it has only been compared till then."""
    *around, statement = nodes.enclosing_blocks(site.module, site.node.start)
    function = around[-1] if around else None
    if not isinstance(statement, nodes.Assign) or not isinstance(function, nodes.FunctionDef):
        return None
    target = statement.targets[0]
    name = nodes.last_name(target)
    if not names.is_about_gpus(name) or all(each.name != name for each in function.parameters):
        return None
    found = occurrences_in(function)
    copies = [each for each in (*found.names(name), *found.fields(name)) if each.start < statement.end]
    later = [each for each in found.names(name) if each.start > statement.end and not isinstance(target, nodes.Name)]
    for use in (*copies, *later):
        parent = found.parents[use]
        is_kept = isinstance(parent, nodes.Assign) and nodes.dotted(parent.targets[0]) == nodes.dotted(target)
        if not is_kept and not _only_asks_for_cpu(parent):
            return None
    return name


def _only_asks_for_cpu(test: nodes.Node) -> bool:
    return isinstance(test, nodes.Compare) and getattr(test.operands[-1], "value", None) == "cpu"
