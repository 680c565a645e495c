"""For a class whose methods are analysed without a caller: whether all ranks get an object of it, and a like one."""

from collections.abc import Iterator

from gpulint.analysis.domain.values import Const, Value
from gpulint.analysis.guesses.conditions import may_single_out_a_rank
from gpulint.analysis.guesses.files import names_process_number
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def may_differ_between_ranks(trace: Trace, cls: Class, path: Value) -> bool:
    """Only some ranks make the object or hand it on, or each gives it a path of its own."""
    modules = modules_mentioning(trace.project, cls.name)
    if modules is None:
        return True
    for module in modules:
        found = occurrences_in(module)
        for mention in found.named(cls.name):
            made = Site(module, found.call_of(mention) or mention)
            if any(map(_is_under_rank_test, (made, *_handed_on(made)))):
                return True
            if not isinstance(path, Const) and _gets_ranked_text(made):
                return True
    return False


def _is_under_rank_test(site: Site) -> bool:
    around = occurrences_in(site.module).ancestors(site.node)
    tests = (each.test for each in around if isinstance(each, (nodes.If, nodes.Conditional)))
    return any(may_single_out_a_rank(uses_of(site.at(each))) for each in tests)


def _handed_on(made: Site) -> Iterator[Site]:
    """The uses of the variable that holds the object, alone or in a list, other than those of its members."""
    found = occurrences_in(made.module)
    holder = next((each for each in found.ancestors(made.node) if not isinstance(each, nodes.Display)), None)
    for target in holder.targets if isinstance(holder, nodes.Assign) else ():
        for each in occurrences_in(made.function_or_module).named(nodes.last_name(target)):
            if each.start > made.node.start and found.member_of(each) is None:
                yield made.at(each)


def _gets_ranked_text(made: Site) -> bool:
    """The bare rank is no path: a class may take it just to test it."""
    call = made.node
    given = [*call.arguments, *(each.value for each in call.keywords)] if isinstance(call, nodes.Call) else []
    held = [value for each in given if isinstance(each, nodes.Name) for value in values_of(made.at(each))]
    return any(
        names_process_number(uses_of(made.at(each)).words)
        for each in (*given, *held)
        if isinstance(each, (nodes.FormattedText, nodes.Binary))
        or (isinstance(each, nodes.Call) and nodes.last_name(each) in ("join", "format", "Path"))
    )
