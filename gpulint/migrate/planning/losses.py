"""Keeps the gradients' scale, and says where a loss cannot be computed in parts."""

from gpulint.migrate.planning.draft import Draft, by_site, in_order
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.marks import (
    Chance,
    Marks,
    Pairs,
    Rows,
    Statistic,
    Total,
    Unsure,
    Weights,
    has,
    of_kind,
)
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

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
    for site in in_order(each.site for each in of_kind(everything, Chance) if each.has_own_generator):
        if any(set(moment.loops) & training.batch_loops for moment in draft.trace.visits[site.statement]):
            message = f"{site.quote} draws from a generator of its own, which would give all ranks the same numbers"
            draft.refuse(site, message, "Draw from torch's or NumPy's global stream.")
    for site in in_order(each.site for each in of_kind(everything, Statistic)):
        message = (
            f"{site.quote} is computed across the batch. Each rank will use its own part, so training differs a little"
        )
        draft.note(site, message, _COMPARE)
    degrees: dict[Site, set[int]] = {}
    for total in of_kind(everything, Total):
        if not total.is_count:
            degrees.setdefault(total.site, set()).add(total.degree)
    unclear = [site for site, found in degrees.items() if found not in ({0}, {1})]
    for site in in_order(unclear):
        message = f"{site.quote} is not always a plain sum or a plain mean over the batch by the time of `backward`"
        draft.refuse(site, message, "Average it over the samples once, as `reduction='mean'` does.")
    if not unclear:
        _scale(draft, losses)


def _scale(draft: Draft, losses: dict[Site, Marks]) -> None:
    terms = {site: [each for each in of_kind(marks, Total) if not each.is_count] for site, marks in losses.items()}
    # A penalty on the weights is the same on all ranks, and counts once.
    is_all_summed = all(
        terms[site] and all(each.degree for each in terms[site]) and not has(marks, Weights, Rows) and _loss_of(site)
        for site, marks in losses.items()
        if any(each.degree for each in terms[site])
    )
    for site, marks in losses.items():
        sums = in_order(each.site for each in terms[site] if each.degree)
        for summed in [_loss_of(site)] if sums and is_all_summed else sums:
            assert summed is not None
            if isinstance(summed.node, nodes.Update):
                message = f"{summed.quote} makes a sum of the loss"
                draft.refuse(summed, message, "Write it as a plain assignment.")
            draft.script.apply("summed", summed)
        if has(marks, Rows) or not terms[site]:
            message = "gpulint cannot see how this loss is reduced, and takes it for a mean over the batch"
            draft.note(site, message, _COMPARE)
        for unsure in in_order(each.site for each in of_kind(marks, Unsure)):
            kind = "a sum" if sums else "a mean"
            message = f"gpulint cannot tell the batch's axis in {unsure.quote}, and takes the loss for {kind} over it"
            draft.note(unsure, message, _COMPARE)


def _loss_of(backward: Site) -> Site | None:
    is_method = backward.receiver is not None and nodes.last_name(backward.receiver) != "autograd"
    return backward.at(backward.receiver) if backward.receiver and is_method else None
