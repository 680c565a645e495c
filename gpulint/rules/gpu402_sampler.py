"""DDP trains on data that is not sharded, or whose shards are never reshuffled."""

import re

from gpulint.analysis.effects.data import DISTRIBUTED_SAMPLER, LOCAL_SAMPLERS, samplers_of
from gpulint.analysis.events import Constructed, EpochSet, Iteration, Process
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Const, Instance, Value, is_none, options_of
from gpulint.codemod import statements
from gpulint.diagnostics import Fix
from gpulint.knowledge import conventions
from gpulint.knowledge.distributed import Parallel
from gpulint.rules.reporting import WARNING, Fact, Report, Results, fix
from gpulint.syntax import nodes

_SHARD = "Pass `sampler=DistributedSampler(dataset)` instead of shuffling, and call its `set_epoch` each epoch"
_PREPARE = "Pass the loader to `accelerator.prepare` too"
_SETS_EPOCH = "calls set_epoch"
_SLICED_BY_RANK = re.compile(r"[\w)]\[[^]\n]*rank|% *[\w.]*world_size")
_FRAMEWORK = re.compile(r"lightning|accelerate|ignite|Trainer\b|mmcv|mmengine|catalyst|composer|deepspeed")


def check(trace: Trace) -> Results:
    if ".set_epoch(" in trace.module.text or (trace.events(Constructed) and "lightning" in trace.module.text):
        yield Fact(_SETS_EPOCH)
    loops = [
        each for each in trace.events(Iteration) if isinstance(each.loader, Instance) and not each.context.fallback
    ]
    for loop in loops:
        if all(_is_unsharded(other) for other in loops if other.site == loop.site and other.frame is loop.frame):
            yield from _unsharded(loop)
    for made in trace.events(Constructed):
        if made.instance.library == DISTRIBUTED_SAMPLER and not made.context.fallback:
            yield from _never_reshuffled(trace, made, loops)


def _is_unsharded(loop: Iteration) -> bool:
    loader = loop.loader
    assert isinstance(loader, Instance) and loader.built_with is not None
    if _SLICED_BY_RANK.search(loop.site.text):
        return False
    if loader.escaped or loader.built_with.open or Process.SEEDED_BY_RANK in loop.process:
        return False
    if not all(is_none(each) or getattr(each, "library", "") in LOCAL_SAMPLERS for each in samplers_of(loader)):
        return False
    if any(mark.trait is Trait.RANKED for value in loader.built_with.values for mark in value.marks):
        return False
    return not any(map(_may_shard_itself, options_of(loader.fields.get("dataset", Const(None)))))


def _may_shard_itself(dataset: Value) -> bool:
    if not isinstance(dataset, Instance) or dataset.cls is None:
        return False
    return dataset.cls.defines("__iter__") or conventions.PER_RANK_DATA.search(dataset.cls.text) is not None


def _unsharded(loop: Iteration) -> Results:
    assert isinstance(loop.loader, Instance) and loop.loader.site is not None
    site = loop.loader.site
    step = next((c for c in loop.collectives if c.operation == "backward" and c.wrap), None)
    if step is not None and step.wrap is not None and not conventions.PER_RANK_DATA.search(site.text):
        yield Report(
            WARNING,
            site,
            f"{site.quote} gives every rank the whole data set, so the extra GPUs repeat the same work",
            _PREPARE if step.wrap.kind is Parallel.ACCELERATE else _SHARD,
            [(loop.site, "trained on here"), (step.wrap.site, "wrapped here")],
        )


def _never_reshuffled(trace: Trace, made: Constructed, loops: list[Iteration]) -> Results:
    sampler, shuffle = made.instance, made.call.get(3, "shuffle")
    if made.call.open or (shuffle is not None and not (isinstance(shuffle, Const) and shuffle.value is True)):
        return
    if "seed" in made.call.keywords and made.context.loops:
        return
    told = [each for event in trace.events(EpochSet) if not event.is_constant for each in options_of(event.receiver)]
    if any(each is sampler or getattr(each, "library", "") != DISTRIBUTED_SAMPLER for each in told):
        return
    mentions = sum(module.text.count("set_epoch") for module in trace.modules)
    if mentions > len({each.site for each in trace.events(EpochSet)}) or Process.FRAMEWORK in made.process:
        return
    own = [each for each in loops if isinstance(each.loader, Instance) and sampler in samplers_of(each.loader)]
    training = next((each for each in own if each.trains and each.context.loops), None)
    statement = made.site.module.source(made.site.statement)
    if training is None:
        is_for_training = not conventions.EVALUATION.search(f"{statement} {made.frame.name}".replace("device", ""))
        trains = any(".backward(" in module.text for module in trace.modules) or "train" in statement.lower()
        if own or not is_for_training or not trains or _FRAMEWORK.search(made.site.module.text):
            return
    yield Report(
        WARNING,
        made.site,
        f"{made.site.quote} is not told each epoch, so every epoch repeats the same order and the same shards",
        "Call `sampler.set_epoch(epoch)` at the start of each epoch",
        [(training.site, "iterated here")] if training else [],
        _set_epoch(made, training) if training else None,
        unless=(_SETS_EPOCH,) if training is None and made.frame.function is not None and made.frame.depth <= 1 else (),
    )


def _set_epoch(made: Constructed, loop: Iteration) -> Fix | None:
    module, node = loop.site
    assert isinstance(node, nodes.Loop) and isinstance(loop.loader, Instance)
    *outer, _ = nodes.enclosing_statements(module, node.start)
    epochs = outer[-1] if outer else None
    subject = node.subject
    while isinstance(subject, nodes.Call) and nodes.last_name(subject) in ("enumerate", "tqdm") and subject.arguments:
        subject = subject.arguments[0]
    if (
        module is not made.site.module
        or not isinstance(epochs, nodes.Loop)
        or not isinstance(epochs.target, nodes.Name)
    ):
        return None
    is_direct = loop.loader.fields.get("sampler") is made.instance
    if not is_direct or isinstance(subject, nodes.Call) or nodes.last_name(epochs.subject) != "range":
        return None
    code = f"{module.source(subject)}.sampler.set_epoch({epochs.target.id})"
    return fix("tell the sampler the epoch", statements.insert_before(module, node, code), safe=False)
