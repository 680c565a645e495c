"""Whether the tests on the way to a line tell a wrapped model from a bare one, or from another wrapper."""

from msgspec.structs import replace

from gpulint.analysis.domain.answers import answer_of, contradict
from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.objects import Wrapper
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Likely, RankTest, Route, Thing
from gpulint.analysis.guesses import conditions, names
from gpulint.libraries.accelerate import STEP_TESTS
from gpulint.libraries.python import TYPE_TESTS
from gpulint.libraries.words import words
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_COMMON_WORDS = words("self torch len")
_CHOICES = (nodes.Conditional, nodes.Compare, nodes.Logical, nodes.Unary)


def is_told_apart(wrapper: Wrapper, use: Event, wants_module: bool = False) -> bool:
    """Whether the use may be reached only with the model that it expects: the wrapper if `wants_module`."""
    if use.context.fallback and (wrapper.only_if or not wrapper.wrap.context.fallback):
        return True
    earlier = set(wrapper.wrap.context.conditions())
    tests = [each for each in use.context.conditions() if each not in earlier or each.site in wrapper.only_if]
    if _is_for_another_run(wrapper, use) or contradict(tests, earlier):
        return True
    if not wants_module:  # the answer that chose this wrapper leads to no other
        choosing = set(map(answer_of, earlier))
        tests = [each for each in tests if answer_of(each) not in choosing]
    return any(_may_tell(each, wrapper, use, wants_module) for each in tests)


def may_be_for_another(wrapper: Wrapper, route: Route) -> bool:
    """Whether a test on the way, alone or beside a rank test, may let only the other strategies through."""
    if not wrapper.alternatives and not (wrapper.only_if and wrapper.wrap.strategy.holds_shard):
        return False
    earlier = set(wrapper.wrap.context.conditions())
    choosing = set(map(answer_of, earlier))
    deciding = frozenset().union(*map(_decided_by, (*wrapper.only_if, *(each.site for each in earlier))))
    parts = [part for each in route.conditions() if each not in earlier for part in _open_parts(each)]
    tests = [uses_of(each.site) for each in parts if answer_of(each) not in choosing]
    return any(conditions.names_strategy(each) or not each.words.isdisjoint(deciding) for each in tests)


def _open_parts(condition: Condition) -> list[Condition]:
    """What it asks besides the rank: each operand of an `and` that holds, and nothing of a plain rank test."""
    node = condition.site.node
    if isinstance(node, nodes.Logical) and (node.operator == "and") is condition.holds:
        sides = (replace(condition, site=condition.site.at(each), value=Thing()) for each in (node.left, node.right))
        return [part for side in sides for part in _open_parts(side)]
    is_plain = isinstance(condition.value, (Likely, RankTest)) and not isinstance(node, nodes.Logical)
    return [] if is_plain else [condition]


def _is_for_another_run(wrapper: Wrapper, use: Event) -> bool:
    """The wrapper gets here only in training, or under a strategy that has a wrapper of its own."""
    wrap, tests = wrapper.wrap, set(wrapper.only_if) - {wrapper.wrap.site}
    if any(test.module is not use.site.module and conditions.chooses_phase(uses_of(test)) for test in tests):
        return True
    later = tests - {each.site for each in wrap.context.conditions()}
    return any(conditions.chooses_other_strategy(uses_of(test)) for test in later)


def _may_tell(condition: Condition, wrapper: Wrapper, use: Event, wants_module: bool) -> bool:
    test, uses = condition.value, uses_of(condition.site)
    if test.marked(Trait.TYPE_TEST):
        return True
    if not uses.words.isdisjoint(TYPE_TESTS) and (condition.frame is use.frame or not condition.left_behind):
        return wants_module or not isinstance(test, Likely)
    if isinstance(test, (Likely, RankTest)) and not wants_module:
        return False
    is_open = not condition.left_behind and not isinstance(test, (Likely, RankTest))
    if wrapper.alternatives and is_open and (wants_module or not _is_unrelated_option(condition)):
        return True  # it may choose the branch of the other strategy
    if not wrapper.only_if:
        return False
    if isinstance(test, RankTest) and test.main and condition.holds and _is_disjunction(condition.site.node):
        return False  # `not distributed or rank == 0` lets a single process through as well
    deciding = wrapper.only_if
    if wrapper.wrap.site in deciding and _only_repeats_argument(condition.site, wrapper.wrap.site):
        deciding = tuple(each for each in deciding if each != wrapper.wrap.site and _is_named_in(condition.site, each))
    asked = uses.words if wants_module else uses.words - _about_step(condition.site)
    if deciding == (wrapper.wrap.site,):
        asked -= _import_path_words(condition.site)
    return conditions.may_choose_parallelism(uses) or any(not asked.isdisjoint(_decided_by(each)) for each in deciding)


def _import_path_words(test: Site) -> set[str]:
    """The `model` of `from kit.model.files import exists` is not the one that `prepare` was given."""
    paths = (each.split(".") for each in uses_of(test).calls)
    return {word for path in paths if path[0] in uses_in(test.module).packages for word in path[1:-1]}


def _about_step(test: Site) -> set[str]:
    """The words of `accelerator.sync_gradients`, which holds on the same steps with a wrapper and without."""
    reads = (each for each in nodes.walk(test.node) if isinstance(each, nodes.Attribute) and each.name in STEP_TESTS)
    return {word for each in reads for word in uses_of(test.at(each)).words}


def _is_named_in(variable: Site, test: Site) -> bool:
    return not uses_of(variable).words.isdisjoint(uses_of(test).words)


def _only_repeats_argument(test: Site, prepare: Site) -> bool:
    """`if model`, or a flag that says where `prepare` puts it: a framework wraps it whatever they hold."""
    call, uses = prepare.node, uses_of(test)
    if not isinstance(call, nodes.Call) or not isinstance(test.node, nodes.Name):
        return False
    if conditions.may_choose_parallelism(uses) or conditions.names_strategy(uses):
        return False
    given = [*call.arguments, *(each.value for each in call.keywords if each.name == "device_placement")]
    return any(test.node.id in uses_of(prepare.at(each)).words for each in given)


def _is_unrelated_option(condition: Condition) -> bool:
    """A bare option, such as `args.grad_checkpointing`, whose name says nothing of how the run is spread."""
    node, uses = condition.site.node, uses_of(condition.site)
    is_option = isinstance(node, nodes.Attribute) and names.holds_options(nodes.last_name(node.value))
    return is_option and not conditions.names_strategy(uses) and not conditions.may_choose_parallelism(uses)


def _is_disjunction(test: nodes.Node) -> bool:
    return any(isinstance(each, nodes.Logical) and each.operator == "or" for each in nodes.walk(test))


@remembered(256)
def _decided_by(test: Site) -> frozenset[str]:
    """The words of a test, and the variables of its function that are set under the same words or from them."""
    own = frozenset(word for word in uses_of(test).words - _COMMON_WORDS if not names.holds_options(word))
    around = test.around
    if not around or not isinstance(test.node, nodes.Expr) or test.node is getattr(around[-1], "value", None):
        return own  # a `try`, or the call of a framework
    found: set[str] = set()
    for statement in nodes.statements_in_scope(test.function_or_module.body):
        if isinstance(statement, nodes.If) and not own.isdisjoint(uses_of(test.at(statement.test)).words):
            inside = nodes.statements_in_scope([statement])
            found.update(name for each in inside if isinstance(each, nodes.Assign) for name in _flags_set_by(each))
        elif isinstance(statement, nodes.Assign) and isinstance(statement.value, _CHOICES):
            deciding = uses_of(test.at(getattr(statement.value, "test", statement.value)))
            found.update(_flags_set_by(statement) if not own.isdisjoint(deciding.words) else ())
    return own | found


def _flags_set_by(statement: nodes.Assign) -> list[str]:
    targets = [
        item for each in statement.targets for item in (each.items if isinstance(each, nodes.Display) else [each])
    ]
    return [name for name in map(nodes.last_name, targets) if not names.is_model(name)]
