"""Environment variables: the ranks that launchers set, and the mask of visible GPUs."""

from collections import deque

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import MaskSet
from gpulint.analysis.domain.events.ranks import PortSet
from gpulint.analysis.domain.frames import Namespace
from gpulint.analysis.domain.objects import Context
from gpulint.analysis.domain.values import Count, Happened, Rank, Slots, Thing, Value, text_of
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import accelerate, lightning
from gpulint.libraries.names import KNOWN_LIBRARIES
from gpulint.libraries.torch.cuda import MASK_VARIABLE, NVML_VARIABLE
from gpulint.libraries.torch.distributed import RANK_VARIABLES, SIZE_VARIABLES, THIS_MACHINE, RankScope
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_IMPORTS = 150


def read_variable(flow: Flow, name: Value, site: Site) -> Value:
    variable = text_of(name) or ""
    if variable in RANK_VARIABLES:
        return Rank(job_scope(flow) if RANK_VARIABLES[variable] is RankScope.GLOBAL else RankScope.LOCAL, site)
    return Count() if variable in SIZE_VARIABLES else Thing(from_outside=True)


def job_scope(flow: Flow) -> RankScope:
    """What the job-wide rank is: on one machine under `mp.spawn`, a GPU index as well."""
    group = flow.happened(Milestone.GROUP)
    if group is not None and isinstance(group.detail, Rank):
        return group.detail.scope
    is_one_machine = Milestone.SPAWNED in flow.process or Milestone.ONE_MACHINE in flow.process
    return RankScope.UNKNOWN if is_one_machine else RankScope.GLOBAL


def write_variable(flow: Flow, name: Value, value: Value, site: Site, is_default: bool = False) -> None:
    variable = text_of(name)
    if variable == MASK_VARIABLE:
        _set_mask(flow, value, site, is_default)
    elif (
        variable == "WORLD_SIZE"
        and text_of(value) == "1"
        and value.sure
        and not is_default
        and not flow.context.condition
    ):
        flow.record(Milestone.ALONE, site)
    elif variable == NVML_VARIABLE and text_of(value) in ("1", None):
        flow.record(Milestone.NVML_CHECK, site)
    elif variable in accelerate.SHARDING_VARIABLES:
        flow.record(Milestone.SHARDING_CHOSEN, site)
    elif variable == "MASTER_PORT" and not is_default:
        flow.emit(PortSet, site, value)
    elif variable == "MASTER_ADDR" and text_of(value) in THIS_MACHINE and value.sure and not is_default:
        flow.record(Milestone.ONE_MACHINE, site)


def _set_mask(flow: Flow, value: Value, site: Site, is_default: bool) -> None:
    started = _cuda_start(flow)
    statement = site.statement
    if isinstance(statement, nodes.Assign):
        site, value_site = site.at(statement), site.at(statement.value)
    else:
        value_site = (
            site.at(site.node.arguments[-1]) if isinstance(site.node, nodes.Call) and site.node.arguments else site
        )
    flow.emit(MaskSet, site, value, value_site, started)
    flow.record(Milestone.MASK_WRITTEN, site)
    if started is None:
        is_certain = not is_default and not flow.context.fallback
        flow.record(Milestone.MASK, site, value if is_certain else Thing())


def import_mask(flow: Flow, alias: nodes.Alias) -> None:
    """A script may set the mask by importing its settings."""
    if (
        not flow.budget.follows_all
        or alias.loads.partition(".")[0] in KNOWN_LIBRARIES
        or Milestone.MASK in flow.process
    ):
        return
    namespace = flow.program.namespace_at(flow.program.project.resolve(alias.loads, flow.program.root.path))
    if namespace is None or MASK_VARIABLE not in namespace.scope.top_level.strings:
        return
    for statement in nodes.unconditional(namespace.module.body):
        if isinstance(statement, nodes.Assign) and nodes.last_name(statement.targets[0]) == MASK_VARIABLE:
            with flow.out_of_order(flow.top_frame(namespace), Context()):
                value = flow.evaluate(statement.value)
            flow.record(Milestone.MASK, Site(namespace.module, statement), value)


def _cuda_start(flow: Flow) -> Happened | None:
    """What has started CUDA by now, in the program or in a module that it has imported."""
    loaded = _imported_by_now(flow)
    packages = {name.partition(".")[0] for name in flow.program.imported}
    packages.update(*(namespace.scope.top_level.packages for namespace in loaded))
    processes = [flow.process, *(_loading(flow, each) for each in loaded if each.scope.everything.names_cuda)]
    asks_nvml = not packages.isdisjoint(lightning.PACKAGES) or any(Milestone.NVML_CHECK in each for each in processes)
    causes = [Milestone.CUDA_STARTED] if asks_nvml else [Milestone.CUDA_ASKED, Milestone.CUDA_STARTED]
    found = (process.get(cause) for process in processes for cause in causes)
    return next((each for each in found if isinstance(each, Happened)), None)


def _imported_by_now(flow: Flow) -> list[Namespace]:
    program = flow.program
    pending = deque((name, program.root.path) for name in program.imported)
    found = {program.root.path: program.namespace(program.root)}
    while pending and len(found) < _MOST_IMPORTS:
        name, importer = pending.popleft()
        path = program.project.resolve(name, importer) if name.partition(".")[0] not in KNOWN_LIBRARIES else None
        if path is not None and path not in found and (namespace := program.namespace_at(path)) is not None:
            found[path] = namespace
            imports = [each for each in nodes.unconditional(namespace.module.body) if isinstance(each, nodes.Import)]
            pending += [
                (name, path) for each in imports for alias in each.aliases for name in (alias.loads, alias.target)
            ]
    return list(found.values())[program.top_level_running :]


def _loading(flow: Flow, namespace: Namespace) -> Slots[Milestone]:
    """What a module does with CUDA as it loads."""
    scope = namespace.scope
    helpers = {
        each.name for each in scope.definitions if isinstance(each, nodes.FunctionDef) and scope.uses(each).names_cuda
    }
    with flow.out_of_order(replace(flow.top_frame(namespace), slots=Slots.made_at()), Context()):
        for statement in nodes.unconditional(namespace.module.body):
            uses = namespace.scope.uses(statement)
            may_start = uses.names_cuda or NVML_VARIABLE in uses.strings or not uses.called.isdisjoint(helpers)
            if may_start and uses.strings.isdisjoint((MASK_VARIABLE, "__main__")):
                flow.execute([statement])
        return flow.process


def start_child(flow: Flow, site: Site) -> None:
    if Milestone.MASK_WRITTEN in flow.process:
        flow.record(Milestone.STARTED_CHILD, site)
