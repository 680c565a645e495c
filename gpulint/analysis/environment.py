"""Environment variables: the ranks that launchers set, and the mask of visible GPUs."""

from collections import deque

from gpulint.analysis.events import MaskSet, Process
from gpulint.analysis.flow import Flow
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Context, Frame, Namespace
from gpulint.analysis.symbols import namespace_of
from gpulint.analysis.values import Count, Happened, Rank, Thing, Value, new_slots, text_of
from gpulint.knowledge.distributed import RANK_VARIABLES, SIZE_VARIABLES, Scope
from gpulint.knowledge.names import KNOWN_LIBRARIES
from gpulint.syntax import nodes

MASK_VARIABLE = "CUDA_VISIBLE_DEVICES"
_MOST_IMPORTS = 150


def read_variable(flow: Flow, name: Value, site: Site) -> Value:
    variable = text_of(name) or ""
    if variable in RANK_VARIABLES:
        return Rank(job_scope(flow) if RANK_VARIABLES[variable] is Scope.GLOBAL else Scope.LOCAL, site)
    return Count() if variable in SIZE_VARIABLES else Thing()


def job_scope(flow: Flow) -> Scope:
    """What the job-wide rank is: on one machine under `mp.spawn`, a GPU index as well."""
    group = flow.happened(Process.GROUP)
    if group is not None and isinstance(group.detail, Rank):
        return group.detail.scope
    return Scope.UNKNOWN if Process.SPAWNED in flow.process else Scope.GLOBAL


def write_variable(flow: Flow, name: Value, value: Value, site: Site, is_default: bool = False) -> None:
    if text_of(name) != MASK_VARIABLE:
        return
    started = flow.happened(Process.CUDA_STARTED) or _started_by_imports(flow)
    statement = site.statement
    if isinstance(statement, nodes.Assign):
        site, value_site = site.at(statement), site.at(statement.value)
    else:
        value_site = (
            site.at(site.node.arguments[-1]) if isinstance(site.node, nodes.Call) and site.node.arguments else site
        )
    flow.emit(MaskSet, site, value, value_site, started)
    flow.record(Process.MASK_WRITTEN, site)
    if started is None:
        is_certain = not is_default and not flow.context.fallback
        flow.record(Process.MASK, site, value if is_certain else Thing())


def import_mask(flow: Flow, alias: nodes.Alias) -> None:
    """A script may set the mask by importing its settings."""
    if not flow.follows_all or alias.loads.partition(".")[0] in KNOWN_LIBRARIES or Process.MASK in flow.process:
        return
    path = flow.project.resolve(alias.loads, flow.root.path)
    namespace = namespace_of(flow, path) if path is not None else None
    if namespace is None or MASK_VARIABLE not in namespace.module.text:
        return
    for statement in namespace.module.body:
        if isinstance(statement, nodes.Assign) and nodes.last_name(statement.targets[0]) == MASK_VARIABLE:
            with flow.out_of_order(Frame(namespace, namespace.slots, depth=1), Context()):
                value = flow.evaluate(statement.value)
            flow.record(Process.MASK, Site(namespace.module, statement), value)


def _started_by_imports(flow: Flow) -> Happened | None:
    """Whether a module that has been imported by now starts CUDA as it loads."""
    pending, seen = deque(flow.imported), {flow.root.path} if flow.top_level_running else set()
    if not flow.top_level_running:
        pending.appendleft(("", flow.root.path))
    while pending and len(seen) < _MOST_IMPORTS:
        name, importer = pending.popleft()
        if name.partition(".")[0] in KNOWN_LIBRARIES:
            continue
        path = flow.project.resolve(name, importer) if name else importer
        namespace = namespace_of(flow, path) if path is not None and path not in seen else None
        if path is None or namespace is None:
            continue
        seen.add(path)
        if (started := _started_on_import(flow, namespace)) is not None:
            return started
        for statement in namespace.module.body:
            if isinstance(statement, nodes.Import):
                pending += [(name, path) for alias in statement.aliases for name in {alias.loads, alias.target}]
    return None


def _started_on_import(flow: Flow, namespace: Namespace) -> Happened | None:
    module = namespace.module
    if "cuda" not in module.text:
        return None
    with flow.out_of_order(Frame(namespace, new_slots(), depth=flow.frame.depth + 1), Context()):
        for statement in module.body:
            text = module.source(statement)
            if "cuda" in text and MASK_VARIABLE not in text and "__main__" not in text:
                flow.execute([statement])
        return flow.happened(Process.CUDA_STARTED)


def start_child(flow: Flow, site: Site) -> None:
    if Process.MASK_WRITTEN in flow.process:
        flow.record(Process.STARTED_CHILD, site)
