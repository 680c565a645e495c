"""DataParallel splits or gathers along a dimension that is not the batch."""

from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.events.wrappers import Gathered
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Value, contents_of, is_surely_false
from gpulint.analysis.queries.ranks.processes import data_parallel_replica, replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.torch import layers
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import ERROR, Report, Results, fix, unproved
from gpulint.rules.wrappers.batches import splits_first_dimension
from gpulint.syntax import nodes

_SEQUENCE_LAYERS = {*layers.BATCH_FIRST_POSITION, "TransformerEncoder"}


def check(trace: Trace) -> Results:
    for call in trace.events(LayerCall):
        wrap = data_parallel_replica(call)
        if wrap is None or call.layer.layer not in _SEQUENCE_LAYERS or not splits_first_dimension(wrap):
            continue
        sequence, state = call.call.get(0, "input"), call.call.get(1, "hx")
        related = [(wrap.site, "splits dimension 0"), (call.layer.site, "built here")]
        if sequence is not None and _is_scattered(sequence) and _is_time_major(call.layer):
            message = f"{call.site.quote} takes time as dimension 0, so DataParallel gives each GPU a slice of time"
            yield Report(
                ERROR,
                call.site,
                message,
                "Pass `dim=1` to DataParallel, or use `batch_first=True`",
                related,
                replicated_by=wrap,
                reached_by=[call.context],
            )
        elif state is not None and _is_scattered(state) and call.layer.layer in layers.RECURRENT:
            message = f"{call.site.quote} gets a state that DataParallel has split by layer instead of by sample"
            help = "Pass the state as (batch, layers, width) and transpose it inside `forward`"
            yield Report(ERROR, call.site, message, help, related, replicated_by=wrap, reached_by=[call.context])
    for gathered in trace.events(Gathered):
        if replicates(gathered.wrap):
            for mark in _marks_in(gathered.result, Trait.RNN_STATE) if splits_first_dimension(gathered.wrap) else ():
                yield Report(
                    ERROR,
                    mark.site,
                    f"the state from {mark.site.quote} is returned as it is, so DataParallel joins the GPUs' parts "
                    "by layer instead of by sample",
                    "Transpose the state to (batch, layers, width) before `forward` returns it",
                    [(gathered.wrap.site, "gathers dimension 0")],
                    replicated_by=gathered.wrap,
                    reached_by=[gathered.context],
                )
            for mark in _marks_in(gathered.result, Trait.PADDED):
                yield Report(
                    ERROR,
                    mark.site,
                    f"{mark.site.quote} pads to each GPU's own longest sequence, so DataParallel cannot "
                    "gather the results",
                    "Pass `total_length=`, taken from the padded input's size",
                    [(gathered.wrap.site, "replicated here")],
                    _add_total_length(mark),
                    replicated_by=gathered.wrap,
                    reached_by=[gathered.context],
                )


def _marks_in(value: Value, trait: Trait) -> list[Mark]:
    return [*value.marked(trait), *(mark for part in contents_of(value) for mark in part.marked(trait))]


def _is_scattered(value: Value) -> bool:
    return bool(_marks_in(value, Trait.SCATTERED))


def _is_time_major(layer: Instance) -> bool:
    built = layer.built_with
    if built is None or built.open:
        return False
    if layer.layer not in layers.BATCH_FIRST_POSITION:
        inner = built.get(0, "encoder_layer")
        return isinstance(inner, Instance) and inner.layer in layers.BATCH_FIRST_POSITION and _is_time_major(inner)
    flag = built.get(layers.BATCH_FIRST_POSITION[layer.layer], "batch_first")
    return flag is None or is_surely_false(flag)


def _add_total_length(mark: Mark) -> Proposal | None:
    module, node = mark.site
    if not isinstance(mark.about, str) or not isinstance(node, nodes.Call) or node.keyword("total_length"):
        return None
    edit = expressions.change_keywords(module, node, {"total_length": mark.about})
    return fix("pad to the input's length", edit, needs=unproved("later code accepts the longer padding"))
