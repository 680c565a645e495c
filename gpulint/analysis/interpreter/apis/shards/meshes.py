"""Device meshes, and the layouts of tensors on them."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Number, Rank, Thing, Value, contents_of, text_of
from gpulint.analysis.interpreter.access import environment
from gpulint.analysis.interpreter.apis.table import function, method
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import fsdp
from gpulint.libraries.torch.cuda import MESH_MAKERS
from gpulint.libraries.torch.distributed import RankScope


@function(*MESH_MAKERS)
def _mesh(flow: Flow, name: str, call: Invocation) -> Value:
    if text_of(call.get(0, "device_type")) != "cpu":
        flow.record(Milestone.DEVICE_SELECTED, call.site)
    if Milestone.ALONE not in flow.process:
        flow.record(Milestone.GROUP, call.site)  # it starts the group if nothing has
    mesh = library_object(flow, fsdp.MESH, call)
    for dimension in filter(None, map(text_of, contents_of(call.keywords.get("mesh_dim_names", Thing())))):
        flow.journal.store_on(mesh, dimension, library_object(flow, fsdp.MESH, call))
    return mesh


@method(fsdp.MESH, "get_rank", "get_local_rank", "size")
def _position(flow: Flow, mesh: Value, name: str, call: Invocation) -> Value:
    """A mesh's "local" rank is the one within its group, not the one on the machine."""
    if name == "size":
        return Number()
    return Rank(environment.job_scope(flow) if name == "get_rank" else RankScope.UNKNOWN, call.site)


function(*fsdp.PARALLEL_STYLES, fsdp.PACKAGE + "Shard", fsdp.PACKAGE + "Replicate")(library_object)
