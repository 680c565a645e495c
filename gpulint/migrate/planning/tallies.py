"""A sum over an epoch's training batches, once divided by the size of the data set, needs the other ranks' sums."""

from gpulint.migrate.planning.draft import Draft, in_order, parts_of
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.events import Assigned, Divided, Drawn, Loop, RateSet, Tallied
from gpulint.migrate.tracing.domain.marks import Output, Tally, Total, has, of_kind
from gpulint.migrate.tracing.domain.values import Kind
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def plan(draft: Draft, training: Training) -> set[Site]:
    """Returns the additions whose results are now the same on all ranks."""
    trace, equal = draft.trace, set[Site]()
    sums: dict[Site, dict[Site, Loop]] = {}
    for event in trace.of(Tallied):
        loop = next((each for each in reversed(event.moment.loops) if each in training.batch_loops), None)
        is_sum = {each.degree for each in of_kind(event.marks, Total)} == {1}
        if loop is not None and is_sum and training.is_sharded(event.marks):
            sums.setdefault(loop.site, {})[event.site] = loop
    for loop_site, updates in sums.items():
        own = [site for site, loop in updates.items() if _starts_anew(draft, site, loop)]
        divided = {
            tally.update
            for each in trace.of(Divided)
            if not training.is_sharded(each.divisor) and not each.moment.is_within(loop_site.node)
            for tally in of_kind(each.dividend, Tally)
        }
        if divided.isdisjoint(updates):
            continue
        function = _function_for(draft, training, loop_site)
        if function is None or len(own) < len(updates):
            for site in in_order(divided & updates.keys()):
                message = f"{site.quote} adds up only this rank's part of each batch"
                draft.note(site, message, f"If it is to be reported, pass it through `{draft.script.helper}.total`.")
            continue
        for order, name in enumerate(dict.fromkeys(_target(site).code for site in in_order(own))):
            draft.meet_after(loop_site, f"{name} = {function}{name})", order)
        equal.update(own)
    return equal | _count_globally(draft, training, equal)


def _count_globally(draft: Draft, training: Training, equal: set[Site]) -> set[Site]:
    """A count of the samples so far may set the learning rate."""
    trace = draft.trace
    counts = {
        each.site: each.marks
        for each in trace.of(Tallied)
        if training.is_sharded(each.marks) and all(total.is_count for total in of_kind(each.marks, Total))
    }
    # A count that divides a sum, as in a running mean, is right as it is.
    rates = (each for each in trace.of(RateSet) if not has(each.marks, Output))
    in_rates = {tally.update for each in rates for tally in of_kind(each.marks, Tally)}
    in_losses = {tally.update for each in training.backwards for tally in of_kind(each.marks, Tally)}
    found = set[Site]()
    for site in in_order(counts.keys() & (in_rates | in_losses) - equal):
        is_lasting = any(moment.loops[-1] in training.batch_loops for moment in trace.visits[site.node])
        if isinstance(site.node, nodes.Update) and site not in in_losses and not training.is_also_whole(counts[site]):
            draft.exchange("total", site.at(site.node.value))
            found.add(site)
        elif is_lasting:
            message = f"{site.quote} would count only this rank's samples, and training depends on it"
            draft.refuse(site, message, "Count steps instead.")
    return found


def _target(update: Site) -> Site:
    node = update.node
    assert isinstance(node, nodes.Update | nodes.Assign)
    return update.at(node.target if isinstance(node, nodes.Update) else node.targets[0])


def _starts_anew(draft: Draft, update: Site, loop: Loop) -> bool:
    """Whether the sum is set before each run of the loop, in the same function."""
    name = nodes.dotted(_target(update).node)
    resets = (each for each in draft.trace.of(Assigned) if each.moment.loops == loop.moment.loops)
    is_beside = name is not None and loop.site.holds(update)
    return is_beside and any(
        nodes.dotted(each.site.node) == name
        and each.moment.time < loop.moment.time
        and each.moment.steps[-1].frame is loop.moment.steps[-1].frame
        for each in resets
    )


def _function_for(draft: Draft, training: Training, loop: Site) -> str | None:
    """Where validation runs the same loop, only the run can tell whether its batches were divided."""
    trace = draft.trace
    if not isinstance(loop.node, nodes.Loop):
        return None
    subject = loop.at(loop.node.subject)
    if all((each.loader, subject) in training.draws for each in trace.of(Drawn) if each.site == subject):
        return "@total("
    for part in parts_of(subject):
        things = trace.things.get(part.node)
        is_repeatable = not any(isinstance(each, nodes.Call) for each in nodes.walk(part.node))
        if things and is_repeatable and all(getattr(each, "kind", None) is Kind.LOADER for each in things):
            return f"@total_over({part.code}, "
    return None
