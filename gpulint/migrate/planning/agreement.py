"""Makes the ranks decide alike wherever a decision changes what they do together."""

from gpulint.libraries.words import words
from gpulint.migrate.planning.draft import Draft, by_site, in_order
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.events import Drew, Moment, RateSet, Stepped
from gpulint.migrate.tracing.domain.marks import (
    Batch,
    Chance,
    Clock,
    Compared,
    Decided,
    Disk,
    Marks,
    Output,
    Rows,
    Tally,
    Total,
    has,
    of_kind,
)
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_CHOOSE_CHECKPOINTS = words("state_dict load_state_dict torch.save shutil.copy shutil.copyfile shutil.copy2")
_ANY, _ALL = words("isnan isinf any"), words("isfinite all")


class Agreement:
    def __init__(self, draft: Draft, training: Training, start: int, racing: set[Site], equal: set[Site]) -> None:
        """From the time `start`, the ranks draw their own numbers. `equal` has the sums that are already reduced."""
        self._draft, self._training, self._racing, self._equal = draft, training, racing, equal
        self._own_draws = {each.site for each in draft.trace.of(Drew) if each.moment.time > start}
        self._compared: set[Site] = set()
        self._settled: set[nodes.Node] = set()

    def plan(self) -> None:
        draft, trace = self._draft, self._draft.trace
        for site, events in by_site(trace.of(RateSet)).items():
            marks: Marks = frozenset().union(*(each.marks for each in events))
            if self._differs(marks) or self._earlier_tests(marks):
                draft.exchange("mean", site)
        # These change the weights, the learning rate or the choice of checkpoint, though they wait for no other rank.
        changes = [*trace.of(RateSet), *trace.of(Stepped), *trace.calls(*_CHOOSE_CHECKPOINTS)]
        for change in changes:
            self._demand(change.moment)
        for site in in_order(each for each in self._racing if isinstance(each.statement, nodes.Loop)):
            self._settle(site.at(getattr(site.statement, "subject", site.node)))  # as in a search for a free name
        for moment in draft.meetings:  # the list grows, since an agreement is a meeting too
            self._demand(moment)

    def _differs(self, marks: Marks) -> bool:
        """By itself, rather than through an earlier test."""
        tallies = {each.update for each in of_kind(marks, Tally)}
        if tallies and tallies <= self._equal and not self._training.is_also_whole(marks):
            return False
        is_drawn = any(each.site in self._own_draws for each in of_kind(marks, Chance))
        is_racing = any(each.site in self._racing for each in of_kind(marks, Disk))
        return is_drawn or is_racing or has(marks, Batch, Output, Clock)

    def _marks_of(self, test: Site) -> Marks:
        return frozenset().union(*(each.marks for each in self._draft.trace.conditions[test.node]))

    def _earlier_tests(self, marks: Marks) -> list[Site]:
        """Those that may have come out differently, and on which the value depends."""
        found: set[Site] = set()
        pending = [marks]
        while pending:
            fresh = {each.test for each in of_kind(pending.pop(), Decided)} - found
            found |= fresh
            pending += (own for own in map(self._marks_of, fresh) if not self._differs(own))
        return in_order(each for each in found if self._differs(self._marks_of(each)))

    def _is_open_to_all(self, test: Site) -> bool:
        """Whether every rank is sure to reach it, as it is not inside a network or a loop over samples."""
        conditions = self._draft.trace.conditions[test.node]
        is_per_sample = any(loop.is_over_samples for each in conditions for loop in each.moment.loops)
        return test.node in self._draft.trace.marks and not conditions[0].is_length and not is_per_sample

    def _demand(self, moment: Moment) -> None:
        for condition in moment.conditions:
            self._settle(condition.site)

    def _settle(self, test: Site) -> None:
        if test.node in self._settled:
            return
        self._settled.add(test.node)
        draft, marks = self._draft, self._marks_of(test)
        earlier = self._earlier_tests(marks)
        if not self._differs(marks) and all(map(self._is_open_to_all, earlier)):
            for each in earlier:
                self._settle(each)
            return
        draft.meetings += [each.moment for each in draft.trace.conditions[test.node]]
        if not self._training.is_sharded(marks):
            draft.exchange("agree", test)
        elif self._is_open_to_all(test):
            self._reduce(test)
        else:
            message = f"{test.quote} depends on the batch, so the ranks would not all do what follows equally often"
            draft.refuse(test, message, "Make it the same for every batch, for example by padding.")

    def _reduce(self, test: Site) -> None:
        """A test of the training batch is put to the whole batch."""
        node, draft = test.node, self._draft
        marks = draft.trace.marks.get(node, frozenset())
        if not self._differs(marks) and not self._earlier_tests(marks):
            return
        called = {nodes.last_name(each) for each in nodes.walk(node) if isinstance(each, nodes.Call)}
        if not self._training.is_sharded(marks):
            draft.exchange("agree", test)
        elif isinstance(node, nodes.Logical):
            self._reduce(test.at(node.left))
            self._reduce(test.at(node.right))
        elif isinstance(node, nodes.Unary) and node.operator == "not":
            self._reduce(test.at(node.operand))
        elif isinstance(node, nodes.Call) and called & (_ANY | _ALL):
            draft.exchange("on_all_ranks" if called & _ALL else "on_any_rank", test)
        elif isinstance(node, nodes.Compare) and getattr(node.operands[1], "value", 0) is None:
            draft.exchange("on_any_rank" if node.operators[0] == "is" else "on_all_ranks", test)
        elif isinstance(node, nodes.Compare):
            for operand in node.operands:
                self._reduce_number(test.at(operand))
        elif not self._reduce_earlier(marks):
            draft.exchange("on_all_ranks" if has(marks, Rows) else "agree", test)

    def _reduce_earlier(self, marks: Marks) -> bool:
        """The comparisons, and the calls of `min` and `max`, that a value comes from."""
        sites = in_order(each.site for each in of_kind(marks, Compared) if each.site.node in self._draft.trace.marks)
        for site in sites:
            if site not in self._compared:
                self._compared.add(site)
                node = site.node
                for operand in node.arguments if isinstance(node, nodes.Call) else getattr(node, "operands", ()):
                    self._reduce_number(site.at(operand))
        return bool(sites)

    def _reduce_number(self, operand: Site) -> None:
        draft = self._draft
        marks = draft.trace.marks.get(operand.node, frozenset())
        if not self._differs(marks) and not self._earlier_tests(marks):
            return
        self._reduce_earlier(frozenset(each for each in of_kind(marks, Compared) if not operand.holds(each.site)))
        is_sum = {each.degree for each in of_kind(marks, Total)} == {1} and not has(marks, Rows)
        is_reduced = any(each.update in self._equal for each in of_kind(marks, Tally))
        if not is_sum or is_reduced or not self._training.is_sharded(marks):
            draft.exchange("mean", operand)
        elif self._training.is_also_whole(marks):
            message = f"{operand.quote} counts a part of the batch in training, and all of it elsewhere"
            draft.refuse(operand, message, "Give training a loop of its own.")
        else:
            draft.exchange("total", operand)
