"""Edits that give a loader a `DistributedSampler`, and tell that sampler the epoch."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.data import Constructed, Iteration
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import is_none, is_surely_false
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import blocks, expressions, statements
from gpulint.edits.imports import spell
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import fix, unproved
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes

_PACKAGE = "torch.utils.data"


def tell_epoch(loop: Iteration, only_if: str = "") -> Edit | None:
    """Just above a loop over the loader that stands directly in a loop over a `range`."""
    module, node = loop.site
    assert isinstance(node, nodes.Loop)
    *outer, _ = nodes.enclosing_statements(module, node.start)
    epochs, subject = outer[-1] if outer else None, node.subject
    while (
        isinstance(subject, nodes.Call)
        and name_at(loop.site.at(subject)) in ("enumerate", "tqdm")
        and subject.arguments
    ):
        subject = subject.arguments[0]
    if not isinstance(epochs, nodes.Loop) or not isinstance(epochs.target, nodes.Name):
        return None
    if isinstance(subject, nodes.Call) or nodes.last_name(epochs.subject) != "range":
        return None
    if only_if and nodes.dotted(subject) is None:
        return None
    code = f"{loop.site.at(subject).code}.sampler.set_epoch({epochs.target.id})"
    return statements.insert_before(module, node, blocks.one_under(module, node, only_if, code) if only_if else code)


def add_sampler(trace: Trace, loop: Iteration) -> Proposal | None:
    loader = loop.loader
    assert isinstance(loader, Instance) and loader.built_with is not None
    built, (module, node) = loader.built_with, loader.built_with.site
    made = next((each for each in trace.events(Constructed) if each.instance is loader), None)
    if made is None or not isinstance(node, nodes.Call) or len(node.arguments) > 2 or not _has_group(trace, made):
        return None
    dataset, shuffle = node.argument(0, "dataset"), node.keyword("shuffle")
    if dataset is None or nodes.dotted(dataset) is None or "sampler" in built.keywords:
        return None
    if not is_none(built.keywords.get("batch_sampler")) or any(each.name is None for each in node.keywords):
        return None
    if sum(each.site == made.site for each in trace.events(Constructed)) > 1:
        return None  # a helper that also makes the loaders for evaluation
    name = spell(built.site, _PACKAGE, "DistributedSampler")
    shuffles = built.site.at(shuffle.value).code if shuffle else "False"
    sampler = f"{name.code}({built.site.at(dataset).code}, shuffle={shuffles})"
    edits: list[Edit | None] = [*name.edits]
    keywords, test = {"sampler": sampler}, ""
    if Milestone.GROUP_REQUIRED not in loop.process:  # the program also runs alone
        running = spell(built.site, "torch.distributed", "is_initialized")
        test, edits = f"{running.code}()", [*edits, *running.edits]
        keywords = {"sampler": f"{sampler} if {test} else None"}
        if shuffle is not None:
            if not isinstance(shuffle.value, nodes.Constant):
                return None
            keywords["shuffle"] = f"not {test}" if shuffle.value.value else shuffles
    given = built.keywords.get("shuffle")
    if shuffle is not None and not is_surely_false(given):
        if test and loop.site.module is not module:
            return None
        edits += [tell_epoch(loop, test)] if loop.context.loops else []
    edits.append(expressions.change_keywords(module, node, keywords, drop=["shuffle"]))
    return fix(
        "give each rank its share of the data",
        *dict.fromkeys(edits),
        needs=unproved("the schedule allows for epochs with fewer steps"),
    )


def _has_group(trace: Trace, made: Constructed) -> bool:
    """The sampler asks the group for its rank."""
    return any(each.process is made.process and each.serial < made.serial for each in trace.events(GroupStarted))


def drop_shuffle(made: Constructed) -> Proposal | None:
    module, node = made.site
    sampler = node.keyword("sampler") if isinstance(node, nodes.Call) else None
    if not isinstance(node, nodes.Call) or sampler is None or node.keyword("shuffle") is None:
        return None
    name, shuffle = nodes.dotted(sampler.value), node.argument(2, "shuffle")
    if name is None or not isinstance(shuffle, nodes.Constant):
        return None
    return fix(
        "shuffle only without a sampler",
        expressions.change_keywords(module, node, {"shuffle": f"{name} is None"}),
        needs=unproved("the sampler shuffles"),
    )
