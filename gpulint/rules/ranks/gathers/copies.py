"""A loss is computed from the plain copies that a gather returns."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.ranks import CopiesGathered
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Entries, Items, Kind, Value, options_of
from gpulint.analysis.guesses.ranks import may_synchronize, names_rank
from gpulint.analysis.guesses.variation import computes_loss, holds_features, may_cut_on_purpose
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.torch.tensors import LOSS_FUNCTIONS
from gpulint.rules.support.reporting import ERROR, WARNING, Report, Results
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HELP = "Gather with `torch.distributed.nn.functional.all_gather`, or in Lightning with `sync_grads=True`"
_MEASURES = ("shape", "size", "device", "dtype")


def check(trace: Trace) -> Results:
    gathers = [each for each in trace.events(CopiesGathered) if _loses_gradient(each)]
    for backward in trace.events(Backward):
        for gather in _reaching([backward.loss], gathers):
            if not gather.context.no_grad and (gather.given.marked(Trait.FORWARDED) or _is_from_layers(gather)):
                yield _cut(gather, backward.site)
    for frame in {each: None for gather in gathers for each in gather.frame.stack() if each.results}:
        results = [value for value, context in frame.results if not context.no_grad]
        if frame.name == "training_step":  # of a dict, Lightning trains on this entry alone
            options = (each for value in results for each in options_of(value))
            results = [each.slots.get("loss", each) if isinstance(each, Entries) else each for each in options]
        reaching = _reaching(results, gathers)
        learned = [each for each in reaching if not each.context.no_grad and _is_from_layers(each)]
        if learned and _returns_training_loss(frame):
            yield from (_cut(each, None) for each in learned)
            continue
        losses = [_loss_in(each) for each in results]
        if (reaching := _reaching(losses, reaching)) and not _is_only_logged(trace, frame, reaching):
            yield from _loss_of_copies_alone(frame, reaching)


def _loss_in(result: Value) -> Value:
    """What follows it in a tuple may be gathered for the log alone."""
    return result.items[0] if isinstance(result, Items) and result.exact and result.items else result


def _reaching(values: list[Value], gathers: list[CopiesGathered]) -> list[CopiesGathered]:
    found = {mark.about for mark in history(values) if mark.trait is Trait.CUT}
    return [each for each in gathers if each in found]


def _is_only_logged(trace: Trace, frame: Frame, gathers: list[CopiesGathered]) -> bool:
    """The trace goes on from a helper's call to backward passes, and its result is in none of them."""
    passes = [each for each in between(trace.events(Backward), gathers[0].serial) if each.frame in frame.stack()]
    return bool(passes) and frame.name != "forward" and not _reaching([each.loss for each in passes], gathers)


def _loses_gradient(gather: CopiesGathered) -> bool:
    if gather.context.fallback or Milestone.ALONE in gather.process:
        return False
    owner = gather.frame.function.owner if gather.frame.function else None
    if owner is not None and "torch.autograd.Function" in owner.library_bases:
        return False
    return not any(_may_put_own_back(each, gather) for each in list(gather.frame.stack())[:2])


def _may_put_own_back(frame: Frame, gather: CopiesGathered) -> bool:
    """As in `gathered[rank] = own`, or in a list that is joined around it."""
    module = frame.namespace.module
    found = occurrences_in(frame.function_or_module)
    buffers = nodes.dotted(gather.buffers.node) if gather.buffers else None
    for node in found.parents:
        if isinstance(node, nodes.Subscript) and not isinstance(node.index, nodes.Constant):
            is_buffer = buffers is not None and nodes.dotted(node.value) == buffers
            if is_buffer or (found.assignment_to(node) and names_rank(uses_of(Site(module, node.index)))):
                return True
        elif isinstance(node, nodes.Comprehension) and names_rank(uses_of(Site(module, node.element))):
            return True
    return buffers is not None and _leaves_own_copy_out(module, found, buffers) and _joins_own(found, gather)


def _leaves_own_copy_out(module: nodes.Module, found: Occurrences, buffers: str) -> bool:
    """By `pop(rank)`, or by a loop over the copies that tests the rank."""
    for use in found.names(buffers):
        choices: list[nodes.Node] = []
        for outer in found.ancestors(use):
            if isinstance(outer, nodes.Call) and nodes.dotted(outer.function) == f"{buffers}.pop":
                choices += outer.arguments
            elif isinstance(outer, nodes.Clause):
                choices += outer.tests
            elif isinstance(outer, nodes.Loop) and use.end <= outer.subject.end:
                choices += [each.test for each in outer.body if isinstance(each, nodes.If)]
        if any(names_rank(uses_of(Site(module, each))) for each in choices):
            return True
    return False


def _joins_own(found: Occurrences, gather: CopiesGathered) -> bool:
    call = gather.site.node
    own = call.argument(1, "tensor") if isinstance(call, nodes.Call) else None
    while isinstance(own, nodes.Call) and isinstance(own.function, nodes.Attribute):  # `own.contiguous()`
        own = own.function.value
    return any(
        isinstance(found.parents.get(each), nodes.Display)
        or nodes.last_name(found.call_taking(each)) in ("insert", "append")
        for each in found.named(nodes.last_name(own))
        if each.start > call.end
    )


def _is_from_layers(gather: CopiesGathered) -> bool:
    """Inside a model, where nothing tells a tensor with a gradient from one that was detached."""
    device = gather.given.device
    if device is None or device.kind is not Kind.MODEL or not gather.frame.in_model:
        return False
    inside = (each.function for each in gather.frame.stack() if each.in_model and each.function)
    return not any(may_cut_on_purpose(each.uses) for each in inside)


def _returns_training_loss(frame: Frame) -> bool:
    computes = frame.function is not None and not frame.function.uses.called.isdisjoint(LOSS_FUNCTIONS)
    return frame.name == "training_step" or (frame.name == "forward" and computes)


def _cut(gather: CopiesGathered, backward: Site | None) -> Report:
    """A helper that does nothing but gather may have other callers for which it is right."""
    is_helper = bool(gather.frame.calls) and may_synchronize(gather.frame.name)
    site = gather.frame.calls[0] if is_helper else gather.site
    return Report(
        ERROR if gather.given.marked(Trait.FORWARDED) else WARNING,
        site,
        f"{site.quote} returns copies without a gradient, and the loss is computed from them, so the model does "
        "not learn from that side of it",
        _HELP,
        [(gather.site, "gathers here"), (backward, "trained on here")],
        reached_by=[gather.context],
    )


def _loss_of_copies_alone(frame: Frame, gathers: list[CopiesGathered]) -> Results:
    """Whatever a loss function is given, it has no gradient if nothing but copies reaches its result."""
    function, owner = frame.function, frame.owner
    if function is None or (owner is not None and owner.has_layers):
        return
    if not computes_loss(owner.name if frame.name == "forward" and owner else frame.name):
        return
    required = [each.name for each in function.node.parameters if each.default is None and each.kind == "positional"]
    inputs = [name for name in required if holds_features(name) and not computes_loss(name)]
    calls = [site for each in gathers for site in each.way_there if function.site.holds(site)]
    gathered_at = {name: site for site in calls for name in inputs if name in uses_of(site).words}
    found = occurrences_in(function.node)
    if gathered_at and all(_is_only_gathered(found, name, gathered_at.get(name)) for name in inputs):
        site = next(iter(gathered_at.values()))
        yield Report(
            WARNING,
            site,
            f"{site.quote} returns copies without a gradient, and `{frame.name}` computes its result from them alone, "
            "so on several GPUs that loss trains nothing",
            _HELP,
            [(gathers[0].site, "gathers here")],
            reached_by=[gathers[0].context],
        )


def _is_only_gathered(found: Occurrences, name: str, gather: Site | None) -> bool:
    """Apart from the gather, the input is only tested, measured, rebound, or read on the path for one process."""
    reads = [each for each in found.names(name) if not isinstance(found.parents.get(each), nodes.If)]
    reads = [each for each in reads if found.member_of(each) not in _MEASURES]
    if gather is None:
        return not reads
    *_, outer, statement = gather.around
    branch = outer if isinstance(outer, nodes.If) else statement
    if any(each.start < branch.start and _feeds_another(found, each) for each in reads):
        return False
    if name in map(nodes.dotted, getattr(statement, "targets", ())):
        return True
    arms = (each for each in nodes.blocks_of(branch) if each and each[0].start <= statement.start < each[-1].end)
    end_of_arm = next((each[-1].end for each in arms), branch.end)
    return not any(each.start > branch.end or gather.node.end < each.start < end_of_arm for each in reads)


def _feeds_another(found: Occurrences, read: nodes.Name) -> bool:
    outer = found.ancestors(read)
    node = next((each for each in outer if isinstance(each, (nodes.Assign, nodes.Update, nodes.Return))), None)
    return node is not None and [nodes.dotted(each) for each in getattr(node, "targets", ())] != [read.id]
