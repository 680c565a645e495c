"""Which loops train, and from which loaders."""

import re

from gpulint.migrate.tracing.domain.events import Assigned, Backward, Drawn, Loop, Moment, Stepped, Trace
from gpulint.migrate.tracing.domain.flow import Known
from gpulint.migrate.tracing.domain.marks import Batch, Marks, of_kind
from gpulint.migrate.tracing.domain.values import Computed, Constant, Object, Option, Thing
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_BATCH_SIZE = re.compile(r"(train_?|mini_?)?(batch_?(size|sz)?|bsz?)", re.IGNORECASE)


class Training:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        stepping = {loop for step in trace.of(Stepped) for loop in step.moment.loops}
        self.backwards: list[Backward] = []
        """Those that an optimizer step follows."""
        self.unfed: list[Backward] = []
        """Those of them whose loss comes from no loader."""
        self.draws: set[tuple[Object, Site]] = set()
        self.batch_loops: set[Loop] = set()
        for backward in trace.of(Backward):
            loops = backward.moment.loops
            if not stepping.isdisjoint(loops):
                self.backwards.append(backward)
                batches = {(each.loader, each.drawn_at) for each in of_kind(backward.marks, Batch)}
                drawn = [each for each in trace.of(Drawn) if (each.loader, each.site) in batches]
                feeding = [each for each in drawn if each.moment.loops and each.moment.loops[-1] in loops]
                # `next` may be called in a loop of its own, which retries or collects micro-batches.
                feeding = feeding or [each for each in drawn if _is_next_within(each, loops)]
                self.draws.update((each.loader, each.site) for each in feeding)
                self.batch_loops.update(each.moment.loops[-1] for each in feeding)
                self.unfed += [] if feeding else [backward]
        fed = {each.moment.loops for each in self.backwards if each not in self.unfed}
        # A generator's loss may come from noise alone, in a loop whose other losses have batches.
        self.unfed = [each for each in self.unfed if not any(set(loops) & set(each.moment.loops) for loops in fed)]
        self.loaders = sorted({loader for loader, _ in self.draws}, key=lambda loader: loader.site.order)

    @property
    def known(self) -> Known:
        given = (loader.arguments["batch_size"] for loader in self.loaders if "batch_size" in loader.arguments)
        sizes = {each for value in given for each in value.things if _tells_apart(each)}
        sizes |= _second_spellings(self._trace, sizes)
        return Known(sizes, {site for _, site in self.draws})

    def is_per_batch(self, moment: Moment) -> bool:
        """Whether it lies in a loop over training batches."""
        return not self.batch_loops.isdisjoint(moment.loops)

    def is_sharded(self, marks: Marks) -> bool:
        return any((each.loader, each.drawn_at) in self.draws for each in of_kind(marks, Batch))

    def is_also_whole(self, marks: Marks) -> bool:
        """Whether the same code also sees batches that are not divided."""
        return any((each.loader, each.drawn_at) not in self.draws for each in of_kind(marks, Batch))


def _is_next_within(drawn: Drawn, loops: tuple[Loop, ...]) -> bool:
    return any(loop in loops for loop in drawn.moment.loops) and not drawn.is_by_loop


def _second_spellings(trace: Trace, sizes: set[Thing]) -> set[Thing]:
    """The same option in another copy of the settings, or the same number typed again under a batch size's name."""
    names = {each.path[-1] for each in sizes if isinstance(each, Option) and each.path}
    numbers = {each.value for each in sizes if isinstance(each, Constant)}
    seen = (each for things in trace.things.values() for each in things if isinstance(each, Option))
    named = (each for each in trace.of(Assigned) if _BATCH_SIZE.fullmatch(nodes.last_name(each.site.node)))
    typed = (each for event in named for each in event.value.all_of(Constant) if each.value in numbers and each.site)
    return {*(each for each in seen if each.path and each.path[-1] in names and len(each.path) == 1), *typed}


def _tells_apart(thing: Thing) -> bool:
    return isinstance(thing, Option | Computed) or (isinstance(thing, Constant) and thing.site is not None)
