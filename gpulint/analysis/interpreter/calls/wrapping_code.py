"""What the code of one of the project's decorators does around the function that it wraps."""

from itertools import takewhile

from gpulint.analysis.guesses.conditions import may_single_out_a_rank
from gpulint.libraries.accelerate import ACCELERATOR_COLLECTIVES
from gpulint.libraries.torch.distributed import COLLECTIVES, SAME_COLLECTIVE
from gpulint.semantic.effects import Effect, own_effects
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_OPERATIONS = {**{name: SAME_COLLECTIVE.get(name, name) for name in COLLECTIVES}, **ACCELERATOR_COLLECTIVES}


def operations_after_function(code: Site) -> set[str]:
    if Effect.COMMUNICATES not in own_effects(uses_of(code)):
        return set()
    start = min((each.start for each in _handing_on(code)), default=0)
    found = occurrences_in(code.node)
    return {each for name, each in _OPERATIONS.items() if any(call.end > start for call in found.calls(name))}


def may_keep_ranks_out(code: Site) -> bool:
    """It calls the function in one place, behind a test of what may be the rank or a field that is set from it."""
    calls = _handing_on(code)
    tests = map(uses_of, _tests_before(code, code.at(calls[0]))) if len(calls) == 1 else ()
    return any("self" in each.words or may_single_out_a_rank(each) for each in tests)


def _handing_on(code: Site) -> list[nodes.Call]:
    calls = (each for each in occurrences_in(code.node).parents if isinstance(each, nodes.Call))
    return [each for each in calls if nodes.Starred in map(type, each.arguments)]


def _tests_before(code: Site, call: Site) -> list[Site]:
    around = takewhile(lambda each: each is not call.function, occurrences_in(code.node).ancestors(call.node))
    branches = (each for each in call.function_or_module.body if isinstance(each, nodes.If))
    exits = (each for each in branches if each.end <= call.node.start and nodes.Return in map(type, each.body))
    return [code.at(each.test) for each in (*around, *exits) if isinstance(each, (nodes.If, nodes.Conditional))]
