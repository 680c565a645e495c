"""A setting or layer of the model is assigned to its wrapper, where `forward` does not look."""

from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.events.wrappers import WrapperWritten
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.values import Const, Value
from gpulint.analysis.guesses.wrapper_tests import is_told_apart
from gpulint.analysis.queries.trace import Trace, between
from gpulint.rules.support.reporting import NOTE, WARNING, Report, Results, calls_to
from gpulint.rules.wrappers.advice import model_inside
from gpulint.rules.wrappers.prepared import may_stay_unwrapped
from gpulint.rules.wrappers.type_tests import classes_inside
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_VISITS_LAYERS = ("modules", "named_modules", "children", "named_children", "apply")


def check(trace: Trace) -> Results:
    for written in trace.events(WrapperWritten):
        wrap, name, site = written.wrapper.wrap, written.name, written.site
        if wrap.cls or wrap.forwards_attributes or name in wrap.strategy.members:
            continue
        if not isinstance(site.node, nodes.Attribute) or is_told_apart(written.wrapper, written):
            continue
        reads = (_read_by_forward(cls, name) for cls in classes_inside(written.wrapper) or ())
        if (read := next(filter(None, reads), None)) is not None and not _may_be_copy(trace, written):
            yield Report(
                NOTE if may_stay_unwrapped(trace, wrap) else WARNING,
                site,
                f"{site.quote} is set on the {wrap.strategy.name}, so the model inside goes on using its own `{name}`",
                f"Set `{model_inside(site)}.{name}`",
                [(read, "read by the model"), (wrap.site, "wrapped here"), *calls_to(written.frame, site, wrap.site)],
                reached_by=[written.context],
            )


def _read_by_forward(cls: Class, name: str) -> Site | None:
    """Not if the forward pass also sets it."""
    methods = filter(None, map(cls.method, ("forward", *sorted(cls.called_from("forward")))))
    uses = [(each, occurrences_in(each.node)) for each in methods if name in uses_of(each).words]
    if any(found.assignments_to(found.fields(name)) for _, found in uses):
        return None
    return next((method.at(each) for method, found in uses for each in found.fields(name)), None)


def _may_be_copy(trace: Trace, written: WrapperWritten) -> bool:
    """The wrapper is given what the model has too, so that other code can read it from either."""
    site, model = written.site, bare(written.wrapper)
    others = occurrences_in(site.function_or_module).attributes(written.name)
    if any(nodes.last_name(each.value) == "module" for each in others):
        return True
    if any(_sets_on_another(each, written) for each in trace.modules):
        return True
    value = getattr(site.statement, "value", None)
    if value is None or (isinstance(site.statement, nodes.Assign) and written.name in uses_of(site.at(value)).words):
        return not written.context.loops
    if isinstance(model, Instance) and _is_same(model.fields.get(written.name), written.value):
        return True
    later = between(trace.events(FieldWritten), written.wrapper.wrap.serial)
    return any(each.owner is model and each.name == written.name and not each.frame.builds_module for each in later)


def _is_same(own: Value | None, given: Value) -> bool:
    return own is given or (isinstance(own, Const) and isinstance(given, Const) and own.value == given.value)


def _sets_on_another(module: nodes.Module, written: WrapperWritten) -> bool:
    """Code that goes through a model's layers sets it too, which the analysis does not follow."""
    uses = uses_in(module)
    if uses.called.isdisjoint(_VISITS_LAYERS):
        return False
    if "setattr" in uses.called and written.name in uses.strings:
        return True
    if written.name not in uses.words:
        return False
    found, own = occurrences_in(module), ("self", nodes.dotted(getattr(written.site.node, "value", written.site.node)))
    return bool(
        found.assignments_to(each for each in found.attributes(written.name) if nodes.dotted(each.value) not in own)
    )
