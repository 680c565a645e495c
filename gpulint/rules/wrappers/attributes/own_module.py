"""Models that have a `module` without any parallel wrapper, such as one inside a class for half precision."""

from gpulint.analysis.domain.answers import answer_of, answer_to
from gpulint.analysis.domain.events.wrappers import WrapperAttribute
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.values import Value, options_of
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.resolution import Names
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def has_own_module(trace: Trace, read: WrapperAttribute) -> bool:
    """Every model that gets here has one, or its variable was given such a model on the way."""
    if all(map(_holds_module, options_of(bare(read.wrapper)))):
        return True
    holder = nodes.dotted(getattr(read.site.node, "value", None))
    return holder is not None and any(
        _makes_holder(trace, read.site.at(each.value)) and _is_on_the_way(read.site.at(each), read)
        for each in nodes.statements_in_scope(read.site.function_or_module.body)
        if isinstance(each, nodes.Assign) and each.end <= read.site.node.start
        if holder in map(nodes.dotted, each.targets)
    )


def _holds_module(model: Value) -> bool:
    if not isinstance(model, Instance):
        return False
    return "module" in model.fields or (model.cls is not None and _sets_module(model.cls))


def _sets_module(cls: Class) -> bool:
    sets_by_name = cls.mentions("add_module", "register_module", "setattr")
    return bool(cls.stores("module")) or (sets_by_name and any("module" in each.strings for each in cls.uses))


def _makes_holder(trace: Trace, value: Site) -> bool:
    called = nodes.dotted(value.node.function) if isinstance(value.node, nodes.Call) else None
    found = Names(trace.project).resolve(value.module, called) if called else None
    return isinstance(found, Site) and isinstance(found.node, nodes.ClassDef) and _sets_module(trace.class_at(found))


def _is_on_the_way(store: Site, read: WrapperAttribute) -> bool:
    """For each test around the assignment, the read is under one about the same thing, and not in its other arm."""
    tests = list(read.context.conditions())
    answers, asked = set(map(answer_of, tests)), {word for each in tests for word in uses_of(each.site).words}
    asked = {word for word in asked if word != "self" and not names.holds_options(word)}
    return all(
        answer_to(each.test, store.node.start >= each.body[-1].end) not in answers
        and not asked.isdisjoint(uses_of(store.at(each.test)).words)
        for each in store.around
        if isinstance(each, nodes.If)
    )
