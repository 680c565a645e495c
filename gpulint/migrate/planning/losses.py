"""Keeps the gradients' scale, and says where a loss cannot be computed in parts."""

from gpulint.migrate.planning.draft import Draft, by_site, in_order
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.events import Assigned, Squeezed
from gpulint.migrate.tracing.domain.marks import (
    Chance,
    Marks,
    Pairs,
    Rows,
    Sliced,
    Statistic,
    Stored,
    Total,
    Unsure,
    Weights,
    has,
    of_kind,
)
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SCALERS: dict[float, str] = {1: "summed", -1: "twice_averaged"}
_COMPARE = "`gpulint migrate --verify` holds the gradients against those of one GPU."


def plan(draft: Draft, training: Training) -> None:
    losses = {
        site: frozenset().union(*(each.marks for each in events))
        for site, events in by_site(training.backwards).items()
    }
    everything: Marks = frozenset().union(*losses.values())
    for site in in_order(each.site for each in of_kind(everything, Pairs)):
        message = f"{site.quote} holds the samples of a batch against each other, and each rank would see only its own"
        draft.refuse(
            site, message, "Convert by hand, with `torch.distributed.nn.functional.all_gather` on the features."
        )
    for site in in_order(each.site for each in of_kind(everything, Sliced)):
        message = f"{site.quote} picks samples by their place in the batch, of which each rank gets only a part"
        draft.refuse(site, message, "Take the bounds from the batch itself, as in `x.size(0) // 2`.")
    for site in in_order(each.site for each in of_kind(everything, Chance) if each.has_own_generator):
        if any(map(training.is_per_batch, draft.trace.visits[site.statement])):
            message = f"{site.quote} draws from a generator of its own, which would give all ranks the same numbers"
            draft.refuse(site, message, "Draw from torch's or NumPy's global stream.")
    _refuse_memories(draft, training, everything)
    _note_squeezes(draft, training)
    for site in {each.statement: each for each in in_order(e.site for e in of_kind(everything, Statistic))}.values():
        message = (
            f"{site.quote} is computed across the batch. Each rank will use its own part, so training differs a little"
        )
        draft.note(site, message, _COMPARE)
    degrees: dict[Site, set[float]] = {}
    for total in of_kind(everything, Total):
        if not total.is_count:
            degrees.setdefault(total.site, set()).add(total.degree)
    unclear = [site for site, found in degrees.items() if found not in ({-1}, {0}, {1})]
    for site in in_order(unclear):
        message = f"{site.quote} is not always a plain sum or a plain mean over the batch by the time of `backward`"
        draft.refuse(site, message, "Average it over the samples once, as `reduction='mean'` does.")
    if not unclear:
        _scale(draft, losses)


def _refuse_memories(draft: Draft, training: Training, marks: Marks) -> None:
    fresh = {
        nodes.dotted(each.site.node)
        for each in draft.trace.of(Assigned)
        if training.is_per_batch(each.moment) and each.site.node in getattr(each.site.statement, "targets", ())
    }
    for site in in_order(each.site for each in of_kind(marks, Stored)):
        if nodes.dotted(getattr(site.node, "value", None)) not in fresh and not _is_in_network(draft, site):
            message = f"{site.quote} keeps results of the batch for later steps, and each rank would keep only its own"
            draft.refuse(site, message, "Convert by hand, and gather the indices and values over the ranks first.")


def _is_in_network(draft: Draft, target: Site) -> bool:
    return getattr(target.node, "value", None) not in draft.trace.marks


def _note_squeezes(draft: Draft, training: Training) -> None:
    if not all("drop_last" in each.arguments for each in training.loaders):
        for site in by_site(each for each in draft.trace.of(Squeezed) if training.is_sharded(each.marks)):
            message = f"{site.quote} also drops the batch's axis if a short last batch leaves a rank one sample"
            draft.note(site, message, "Name the axis, as in `squeeze(1)`.")


def _scale(draft: Draft, losses: dict[Site, Marks]) -> None:
    terms = {site: [each for each in of_kind(marks, Total) if not each.is_count] for site, marks in losses.items()}
    uneven = {site: {each.degree for each in found} for site, found in terms.items() if any(e.degree for e in found)}
    # A penalty on the weights is the same on all ranks, and counts once.
    is_whole = all(
        len(degrees) == 1 and not has(losses[site], Weights, Rows) and _loss_of(site)
        for site, degrees in uneven.items()
    )
    for site, marks in losses.items():
        for term in sorted((each for each in terms[site] if each.degree), key=lambda each: each.site.order):
            scaled = (_loss_of(site) if is_whole else None) or term.site
            if isinstance(scaled.node, nodes.Update):
                draft.refuse(scaled, f"{scaled.quote} makes a sum of the loss", "Write it as a plain assignment.")
            draft.script.apply(_SCALERS[term.degree], scaled)
        if has(marks, Rows) or not terms[site]:
            message = "gpulint cannot see how this loss is reduced, and takes it for a mean over the batch"
            draft.note(site, message, _COMPARE)
        for unsure in in_order(each.site for each in of_kind(marks, Unsure)):
            kind = "a sum" if site in uneven else "a mean"
            message = f"gpulint cannot tell the batch's axis in {unsure.quote}, and takes the loss for {kind} over it"
            draft.note(unsure, message, _COMPARE)


def _loss_of(backward: Site) -> Site | None:
    is_method = backward.receiver is not None and nodes.last_name(backward.receiver) != "autograd"
    return backward.at(backward.receiver) if backward.receiver and is_method else None
