"""`.module` is read from a model that no run has wrapped by then."""

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.calls import NotFollowed
from gpulint.analysis.domain.events.frameworks import Prepared
from gpulint.analysis.domain.events.models import FieldRead
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperAttribute
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Likely, RankTest, Value, is_unknown, options_of
from gpulint.analysis.guesses import conditions, names
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.python import TYPE_TESTS
from gpulint.rules.support.reporting import WARNING, Report, Results, calls_to
from gpulint.rules.wrappers.advice import model_inside
from gpulint.rules.wrappers.attributes.doubts import is_peeled_in_loop
from gpulint.semantic.effects import Effect
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    reported = set()
    for read in trace.events(FieldRead):
        model, site, context = read.owner, read.site, read.context
        if read.name != "module" or nodes.dotted(site.node) is None or model in reported:
            continue
        if context.is_assumed or context.fallback or context.catches(AttributeError) or not _lacks_module(read):
            continue
        if any(_may_ask_for_wrapper(each, read) for each in context.conditions()) or _may_be_wrapped(trace, read):
            continue
        if is_peeled_in_loop(read.site):
            continue
        reported.add(model)
        yield Report(
            WARNING,
            site,
            f"{site.quote} crashes: nothing has wrapped this model, so it has no `module`",
            f"Use the model itself, or `{model_inside(site)}` if it may be wrapped",
            [(model.site, "made here"), *calls_to(read.frame, site, model.site)],
            reached_by=[context],
            fails_on_one_gpu=True,
        )


def _lacks_module(read: FieldRead) -> bool:
    model, cls = read.owner, read.owner.cls
    if model.generic or model.escaped or model.parent is not None or "module" in model.assigned:
        return False
    if cls is None:
        return bool(model.layer) and not model.children
    is_plain = cls.library_bases == {"torch.nn.Module"} and not cls.defines("__getattr__")
    return is_plain and not cls.mentions("module") and not any("module" in each.strings for each in cls.uses)


def _may_ask_for_wrapper(test: Condition, read: FieldRead) -> bool:
    """A test that only asks for several ranks does not tell whether this model is wrapped for them."""
    uses = uses_of(test.site)
    if test.by_raising or isinstance(test.value, RankTest):
        return False
    if not uses.words.isdisjoint(TYPE_TESTS):
        return True
    if isinstance(test.value, Likely):
        return Milestone.GROUP not in read.process
    if not _is_about_something_else(test, read):
        return True
    is_last_choice = test is read.context.condition and test.frame is read.frame and _has_two_arms(test)
    return is_last_choice or conditions.may_choose_parallelism(uses) or conditions.names_strategy(uses)


def _is_about_something_else(test: Condition, read: FieldRead) -> bool:
    """An option, or a comparison without the model. A helper's answer may be about the wrapper, whatever its name."""
    if test.value.marked(Trait.TYPE_TEST) or _names_model(test.site, read):
        return False
    return isinstance(test.site.node, nodes.Compare) or bool(test.value.marked(Trait.OPTION))


def _names_model(test: Site, read: FieldRead) -> bool:
    node = read.site.node
    return isinstance(node, nodes.Attribute) and nodes.last_name(node.value) in uses_of(test).words


def _has_two_arms(test: Condition) -> bool:
    statement = test.site.statement
    return test.left_behind or not isinstance(statement, nodes.If) or bool(statement.otherwise)


def _may_be_wrapped(trace: Trace, read: FieldRead) -> bool:
    """Earlier, as a model that the analysis has lost, in a previous pass of a loop, or by a call not followed."""
    given: list[tuple[Event, Value]] = [
        *((each, each.wrap.inner) for each in trace.events(Wrapped)),
        *((each, each.given) for each in trace.events(Prepared) if _may_wrap_unseen(trace, each)),
    ]
    earlier = ((event, model) for event, model in given if read.context.loops or event.serial < read.serial)
    if any(_may_stand_for(each, read.owner, event) for event, model in earlier for each in options_of(bare(model))):
        return True
    if any(each.site == read.site and each.process is read.process for each in trace.events(WrapperAttribute)):
        return True
    skipped = between(trace.events(NotFollowed), read.owner.made_at, read.serial)
    return any(Effect.WRAPS in trace.effects_of(each.function.callee) for each in skipped)


def _may_wrap_unseen(trace: Trace, prepared: Prepared) -> bool:
    """`prepare` shows no wrapper for an unknown value, nor for a model whose weights are made out of sight."""
    if is_unknown(prepared.given):
        return names.may_be_model(nodes.last_name(prepared.given_at.node))
    return is_module(prepared.given) and not trace.project.is_snippet


def _may_stand_for(wrapped: Value, model: Instance, wrap: Event) -> bool:
    """A loop is run with one model of each class."""
    if wrapped is model or not isinstance(wrapped, Instance):
        return True
    return wrap.context.loops > 0 and (wrapped.cls, wrapped.library) == (model.cls, model.library)
