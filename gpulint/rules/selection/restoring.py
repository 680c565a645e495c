"""For GPU305: whether a checkpoint's tensors are only copied, so that it is immaterial where they land."""

from gpulint.analysis.domain.events.files import Loaded
from gpulint.analysis.domain.events.models import StateLoaded
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Instance, Wrapper, bare
from gpulint.analysis.domain.values import Value, is_none, options_of
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.layers import LOAD_HOOK_SETTERS
from gpulint.rules.proposals import Precondition
from gpulint.semantic.everywhere.mentions import is_mentioned, may_be_imported, methods_named
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.project import Project
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_LOAD = "load_state_dict"
_LOAD_CHILD = "_load_from_state_dict"
_CALLED_FOR_CHILDREN = ("set_extra_state", _LOAD_CHILD)


def is_only_copied(trace: Trace, loaded: Loaded, restores: list[StateLoaded]) -> list[Precondition]:
    calls = _calls_fed(trace.project, loaded)
    seen = {each.site.node for each in restores}
    project = trace.project
    return [
        Precondition("the loaded tensors go nowhere but into `load_state_dict`", calls is not None),
        Precondition("`assign=True` does not make them the weights", not any(map(_may_assign, calls or ()))),
        Precondition(
            "each object that is restored moves the tensors to where it needs them, as a module does",
            seen.issuperset(calls or ()) and all(_copies(project, each) for each in restores),
        ),
        Precondition(
            "no `set_extra_state`, `_load_from_state_dict` or load hook keeps a tensor", not _has_keeping_hook(project)
        ),
    ]


def _calls_fed(project: Project, loaded: Loaded) -> list[nodes.Call] | None:
    """The calls of `load_state_dict` that get the checkpoint or a part of it. None if anything else may."""
    module, node = loaded.site
    found, statement = occurrences_in(loaded.frame.function_or_module), loaded.site.statement
    uses = [node]
    if isinstance(statement, nodes.Assign) and statement.value is found.with_indices(node):
        target = statement.targets[0]
        if len(statement.targets) > 1 or not isinstance(target, nodes.Name) or target.id in loaded.frame.declared:
            return None
        if loaded.frame.function is None and may_be_imported(project, module, target.id):
            return None
        same = (each for each in found.names(target.id) if not _is_other_parameter(loaded.site, each))
        uses = [each for each in same if each is not target and not _leaves_tensors(found, each)]
    calls = [_load_taking(found, each) for each in uses]
    return list(filter(None, calls)) if calls and all(calls) else None


def _is_other_parameter(load: Site, name: nodes.Name) -> bool:
    bodies = (
        each for each in nodes.enclosing_statements(load.module, name.start) if isinstance(each, nodes.FunctionDef)
    )
    return any(
        each.header_end <= name.start and not load.at(each).holds(load) and parameter.name == name.id
        for each in bodies
        for parameter in each.parameters
    )


def _load_taking(found: Occurrences, use: nodes.Node) -> nodes.Call | None:
    call = found.call_taking(found.with_indices(use))
    return call if call is not None and nodes.last_name(call) in (_LOAD, _LOAD_CHILD) else None


def _leaves_tensors(found: Occurrences, use: nodes.Node) -> bool:
    """It only asks for keys, or throws entries away."""
    part = found.with_indices(use)
    parent, member = found.parents[part], found.member_of(part)
    if isinstance(parent, nodes.Compare):
        return parent.operators in (["in"], ["not in"]) and parent.operands[1] is part
    if member == "pop":
        return isinstance(found.parents.get(found.parents[parent]), nodes.Evaluate)
    return isinstance(parent, nodes.Delete) or member == "keys"


def _may_assign(call: nodes.Call) -> bool:
    is_open = any(each.name is None for each in call.keywords) or any(
        isinstance(each, nodes.Starred) for each in call.arguments
    )
    given = call.argument(2, "assign")
    return is_open or (given is not None and not (isinstance(given, nodes.Constant) and not given.value))


def _copies(project: Project, restore: StateLoaded) -> bool:
    """Only a module copies every tensor. An optimizer keeps some as they come, such as a learning rate."""
    target = restore.target
    if isinstance(target, Wrapper) and target.wrap.cls is not None and target.wrap.cls.defines(_LOAD):
        return False
    options = [each for each in options_of(bare(target)) if not is_none(each)]
    return all(_is_copier(project, each, is_module(target)) for each in options)


def _is_copier(project: Project, target: Value, is_known_module: bool) -> bool:
    if isinstance(target, Instance):
        overrides = (each.method(_LOAD) for each in (target.cls.ancestry if target.cls else ()))
        return target.is_module and all(_only_passes_on(each) for each in overrides if each)
    methods = (method for cls, method in methods_named(project, _LOAD) if getattr(cls.node, "bases", None))
    return is_known_module and all(map(_only_passes_on, methods))


def _has_keeping_hook(project: Project) -> bool:
    """Anywhere in the project, since the trace need not know every child of a model."""
    if is_mentioned(project, *LOAD_HOOK_SETTERS):
        return True
    methods = (method for name in _CALLED_FOR_CHILDREN for _, method in methods_named(project, name))
    return not all(_only_passes_on(each) for each in methods)


def _only_passes_on(method: Site) -> bool:
    """Whether an override does no more with the state than drop keys and hand it to its base class."""
    node = method.node
    if not isinstance(node, nodes.FunctionDef) or len(node.parameters) < 2:
        return False
    found = occurrences_in(node)
    uses = [each for each in found.names(node.parameters[1].name) if not _leaves_tensors(found, each)]
    return all(
        call is not None
        and nodes.callee_name(call.function) == f"super.{node.name}"
        and not (node.name == _LOAD and _may_assign(call))
        for call in (_load_taking(found, each) for each in uses)
    )
