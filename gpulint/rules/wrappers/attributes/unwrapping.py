"""The rewrites that read an attribute from the model instead of its wrapper."""

from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.events.wrappers import Escaped, WrapperAttribute
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.queries.callers import may_have_own_module, stores_anywhere
from gpulint.analysis.queries.trace import Trace
from gpulint.analysis.queries.wrapping.holders import is_always_wrapper
from gpulint.edits import expressions
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support.placing import grounds
from gpulint.rules.support.reporting import fix
from gpulint.semantic.scopes import name_at, qualified_name, scope_of
from gpulint.syntax import nodes

_PLAIN_DECORATORS = {"staticmethod", "classmethod", "no_grad", "inference_mode"}


def read_from_model(trace: Trace, read: WrapperAttribute) -> list[Proposal | None]:
    module, node = read.site
    is_meant_as_move = read.is_called and read.name == "gpu"  # GPU108 makes it `cuda`, which the wrapper has
    if read.computes or is_meant_as_move or not isinstance(node, nodes.Attribute):
        return []
    wrapper, holder = read.wrapper, nodes.dotted(node.value)
    only_raises = [
        Precondition(f"nothing sets `{read.name}` on the wrapper itself", not _may_be_set(trace, read)),
        Precondition("no `hasattr` or `getattr` relies on the failure", not _may_run_in_lookup(read)),
        grounds.is_never_handled(read.site),
    ]
    is_wrapped = not wrapper.only_if and is_always_wrapper(trace.project, wrapper.wrap, read.site.at(node.value))
    direct = fix(
        "go through `.module`",
        expressions.append_attribute(module, node.value, "module"),
        needs=[Precondition("this code never runs on a bare model", is_wrapped), *only_raises],
    )
    if holder is None or "getattr" in scope_of(module).binders:
        return [] if wrapper.only_if else [direct]
    either_way = fix(
        "go through `.module` if there is a wrapper",
        expressions.attribute_or_itself(module, node.value, "module"),
        needs=[
            Precondition(
                "a model without this wrapper has no `module` of its own",
                not wrapper.alternatives and not may_have_own_module(trace.project),
            ),
            Precondition("no other subclass wraps the model another way", not _is_wrapped_by_subclass(read)),
            *only_raises,
        ],
    )
    return [direct, either_way] if is_wrapped else [either_way]


def _may_run_in_lookup(read: WrapperAttribute) -> bool:
    """An AttributeError from a property only says that its object has no such attribute."""
    function = read.site.function
    if function is None:
        return False
    decorators = {name_at(read.site.at(each)) for each in function.decorators}
    return function.name in ("__getattr__", "__getattribute__") or not decorators <= _PLAIN_DECORATORS


def _is_wrapped_by_subclass(read: WrapperAttribute) -> bool:
    """The base class that reads it leaves the choice to its subclasses, and the trace shows one of them."""
    ancestry = read.frame.owner.ancestry if read.frame.owner else []
    reader = next((each for each in ancestry if each.site.holds(read.site)), None)
    wrapper = next((each for each in ancestry if each.site.holds(read.wrapper.wrap.site)), None)
    return reader is not None and wrapper is not None and wrapper not in reader.ancestry


def _may_be_set(trace: Trace, read: WrapperAttribute) -> bool:
    stores = stores_anywhere(trace.project, read.name)
    on_models = {each.site for each in trace.events(FieldWritten) if isinstance(each.owner, Instance)}
    handed = (each for each in trace.events(Escaped) if each.wrap is read.wrapper.wrap and each.serial < read.serial)
    if stores is None or any(qualified_name(each.site) not in ("print", "torch.save") for each in handed):
        return True
    return not all(each in on_models or _is_on_model(each.node) for each in stores)


def _is_on_model(store: nodes.Node) -> bool:
    if isinstance(store, nodes.Call):
        is_function = isinstance(store.function, nodes.Name)
        owner = store.arguments[0] if is_function else getattr(store.function, "value", None)
    else:
        owner = getattr(store, "value", None)
    return nodes.last_name(owner) in ("self", "module")
