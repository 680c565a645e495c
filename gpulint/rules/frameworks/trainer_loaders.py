"""For GPU402: a subclass of the transformers `Trainer` trains on a loader that nothing shards."""

from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.loaders import samplers_of
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Const, is_none, options_of
from gpulint.analysis.guesses.conditions import may_choose_parallelism
from gpulint.analysis.guesses.data import may_shard_data
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries import transformers
from gpulint.libraries.accelerate import PREPARERS
from gpulint.libraries.torch.data import LOADER, LOCAL_SAMPLERS
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import WARNING, Report, Results, fix, unproved
from gpulint.semantic.everywhere.mentions import is_mentioned
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes

_OWN_LOOPS = ("train", *transformers.LOOPS["train"])


def unprepared_loaders(trace: Trace) -> Results:
    for made in trace.events(Constructed):
        if made.frame.name == transformers.LOADER_MAKER and _is_returned_whole(made) and _needs_sharding(trace, made):
            site = made.site
            is_returned_here = getattr(site.statement, "value", None) is site.node and isinstance(
                site.statement, nodes.Return
            )
            edit = expressions.wrap_in_call(*site, "self.accelerator.prepare") if is_returned_here else None
            yield Report(
                WARNING,
                site,
                f"{site.quote} gives every rank the whole data set: the `Trainer` shards only its own loaders",
                "Return `self.accelerator.prepare(loader)`",
                fix=fix("prepare the loader", edit, needs=unproved("each rank may get only its share of the batches")),
                reached_by=[made.context],
            )


def _is_returned_whole(made: Constructed) -> bool:
    loader = made.instance
    if loader.library != LOADER or loader.escaped or made.call.open or made.context.fallback:
        return False
    if not any(loader in options_of(value) for value, _ in made.frame.results):
        return False
    samplers = [each for each in samplers_of(loader) if not is_none(each)]
    if samplers:
        return all(isinstance(each, Instance) and each.library in LOCAL_SAMPLERS for each in samplers)
    shuffle = made.call.get(2, "shuffle")
    return isinstance(shuffle, Const) and shuffle.value is True  # any other data set may be a stream that shards itself


def _needs_sharding(trace: Trace, made: Constructed) -> bool:
    trainer, function = made.frame.receiver, made.frame.function
    if trainer is None or trainer.cls is None or function is None or trainer.library != transformers.TRAINER:
        return False
    if any(map(trainer.cls.defines, _OWN_LOOPS)) or not function.uses.called.isdisjoint(PREPARERS):
        return False
    if may_shard_data(function.uses) or "process_index" in function.uses.words:
        return False
    if any(may_choose_parallelism(uses_of(each.site)) for each in made.context.conditions()):
        return False
    callers = (each for each in trainer.cls.ancestry if each is not function.owner)
    if any(transformers.LOADER_MAKER in uses_of(each.site).called for each in callers):
        return False  # a subclass may prepare what its base returns
    if transformers.SAMPLER_MAKER in function.uses.called and _needs_old_release(trace, made):
        return False
    return not is_mentioned(trace.project, "split_dataset_by_node")


def _needs_old_release(trace: Trace, made: Constructed) -> bool:
    """Where another list of requirements has no upper bound, an installation may as well get the latest."""
    is_open = any(
        each.startswith(">") and "<" not in each for each in pins.specifiers(trace, made.site, "transformers")
    )
    return not is_open and pins.excludes(trace, made.site, ["transformers"], transformers.PREPARES_LOADERS_SINCE)
