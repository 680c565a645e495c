"""A schedule that `prepare` makes run out early, or a loader or optimizer used in place of its prepared twin."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.data import Iteration
from gpulint.analysis.domain.events.frameworks import Prepared, ScheduleMade, ScheduleStepped
from gpulint.analysis.domain.events.training import Stepped
from gpulint.analysis.domain.loaders import may_be_sharded
from gpulint.analysis.domain.objects import Instance, keyword_of
from gpulint.analysis.domain.sharding import is_optimizer
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Number, integer_of, is_none, text_of
from gpulint.analysis.guesses.frameworks import counts_ranks
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.accelerate import STEPS_ONCE
from gpulint.libraries.schedules import ENDLESS, Length
from gpulint.libraries.torch.data import LOADER
from gpulint.rules.frameworks.step_limits import limit_of_steps, may_decay
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import ERROR, WARNING, Pointer, Premise, Report, Results, fix, unproved
from gpulint.semantic.everywhere.mentions import is_mentioned
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, scope_around, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_MOST_ASSIGNMENTS = 3
"""Between a length and the count of ranks that it may be scaled by."""


def check(trace: Trace) -> Results:
    for prepared in trace.events(Prepared):
        if isinstance(prepared.given, Instance) and not prepared.context.fallback and not _runs_alone(trace, prepared):
            if prepared.given.library == LOADER:
                yield from _stale_loader(trace, prepared, prepared.given)
            elif is_optimizer(prepared.given):
                yield from _stale_optimizer(trace, prepared)
            for made in trace.events(ScheduleMade):
                if made.scheduler is prepared.given and _steps_for_each_rank(trace, prepared):
                    yield from _short_schedule(trace, prepared, made)


def _runs_alone(trace: Trace, prepared: Prepared) -> bool:
    return Milestone.ALONE in prepared.process or trace.launched.only_on_one_rank


def _steps_for_each_rank(trace: Trace, prepared: Prepared) -> bool:
    built = prepared.accelerator.built_with
    if trace.mentions(*STEPS_ONCE) or (built is not None and built.open):
        return False
    if built is None and is_mentioned(trace.project, *STEPS_ONCE):
        return False
    is_original_used = any(each.scheduler is prepared.given for each in trace.events(ScheduleStepped))
    return not is_original_used and not isinstance(prepared.site.statement, nodes.Evaluate)


def _short_schedule(trace: Trace, prepared: Prepared, made: ScheduleMade) -> Results:
    call = made.call
    length = next((each for each in made.schedule.lengths if not is_none(call.get(*each))), None)
    kind = call.get(0, "name")
    is_endless = kind is not None and text_of(kind) in ENDLESS and (kind.sure or not may_decay(trace, made))
    if length is None or is_endless:
        return
    value, site = call.get(*length), call.site_of(*length)
    assert value is not None
    if counts_ranks(uses_of(made.site)) or _may_be_scaled(site):
        return
    steps = [each.site for each in trace.events(ScheduleStepped) if each.scheduler is prepared.result]
    cause: Pointer
    if marks := value.marked(Trait.SHARD_LENGTH):
        cause = (marks[0].site, "from here on, the loader's length is one rank's")
    elif loop := next(filter(None, (_loop_of_length(each, site) for each in steps)), None):
        if _is_recomputed(made, site, loop):
            return
        cause = (loop, "each pass steps the scheduler")
    elif limit := next(filter(None, (limit_of_steps(trace, made, each, site) for each in steps)), None):
        cause = (limit, "training ends after that many steps of each rank")
    else:
        return
    yield Report(
        ERROR if isinstance(value, (Const, Number)) else WARNING,
        site,
        f"{site.quote} counts one rank's steps, but the prepared scheduler steps once for each rank, "
        "so on two GPUs the schedule ends halfway",
        "Multiply the length and the warm-up by `accelerator.num_processes`, or leave the scheduler out of `prepare`",
        [(made.site, "the scheduler"), (prepared.site, "prepared here"), cause],
        _scale(prepared, made, length),
        rests_on=[prepared.accelerator],
        reached_by=[made.context, prepared.context],
    )


def _may_be_scaled(length: Site) -> bool:
    """Whether a count of ranks goes into it, in whatever order the module's assignments run."""
    found = (each for statement in length.module.body for each in nodes.walk(statement))
    assignments = [each for each in found if isinstance(each, (nodes.Assign, nodes.Update))]
    wanted = set(uses_of(length).words)
    for _ in range(_MOST_ASSIGNMENTS):
        sources = [
            uses_of(length.at(each.value))
            for each in assignments
            if not wanted.isdisjoint(map(nodes.last_name, _targets(each))) and not _makes_object(length.at(each.value))
        ]
        if any(map(counts_ranks, sources)):
            return True
        wanted.update(*(each.words for each in sources))
    return False


def _targets(assignment: nodes.Assign | nodes.Update) -> list[nodes.Expr]:
    return assignment.targets if isinstance(assignment, nodes.Assign) else [assignment.target]


def _makes_object(value: Site) -> bool:
    return isinstance(value.node, nodes.Call) and name_at(value) in ("DataLoader", "Accelerator")


def _loop_of_length(step: Site, length: Site) -> Site | None:
    """The `for _ in range(length)` that steps the scheduler on every pass."""
    *outer, _ = nodes.enclosing_blocks(step.module, step.node.start)
    loop = outer[-1] if outer else None
    if not isinstance(loop, nodes.Loop) or step.module is not length.module:
        return None
    subject = loop.subject
    if isinstance(subject, nodes.Call) and name_at(step.at(subject)) == "tqdm" and subject.arguments:
        subject = subject.arguments[0]
    if not isinstance(subject, nodes.Call) or name_at(step.at(subject)) not in ("range", "trange"):
        return None
    if not 0 < len(subject.arguments) < 3:
        return None
    bound, given = subject.arguments[-1], length.node
    if isinstance(bound, nodes.Binary) and bound.operator == "+" and getattr(bound.right, "value", None) == 1:
        bound = bound.left
    if isinstance(bound, nodes.Constant) and isinstance(given, nodes.Constant):
        return step.at(loop) if bound.value == given.value else None
    return step.at(loop) if nodes.dotted(bound) and nodes.dotted(bound) == nodes.dotted(given) else None


def _is_recomputed(made: ScheduleMade, length: Site, loop: Site) -> bool:
    """The variable gets another value after the scheduler has read it, and before the loop does."""
    read = next((each for each in made.way_there if each.function_or_module is loop.function_or_module), length)
    found = occurrences_in(loop.module)
    later = (
        each for each in found.named(nodes.last_name(length.node)) if read.node.end <= each.start < loop.node.start
    )
    return any(is_bound(found, each) for each in later)


def _scale(prepared: Prepared, made: ScheduleMade, length: Length) -> Proposal | None:
    accelerator, built = nodes.dotted(prepared.site.receiver), prepared.accelerator.site
    if accelerator is None or prepared.frame is not made.frame:
        return None
    if built is not None and built.module is made.site.module and built.node.start > made.site.node.start:
        return None
    edits = []
    for each in filter(None, (length, made.schedule.warm_up)):
        site = made.call.site_of(*each)
        if made.call.get(*each) is None or (isinstance(site.node, nodes.Constant) and not site.node.value):
            continue
        if site.node is made.site.node:
            return None
        is_atom = isinstance(site.node, (nodes.Name, nodes.Attribute, nodes.Call, nodes.Constant, nodes.Subscript))
        factor = f"{site.code}" if is_atom else f"({site.code})"
        edits.append(expressions.replace_with(*site, f"{factor} * {accelerator}.num_processes"))
    return fix("count the steps of all ranks", *edits, needs=unproved("the learning rates may change"))


def _stale_loader(trace: Trace, prepared: Prepared, loader: Instance) -> Results:
    if not _keeps_original(prepared) or may_be_sharded(loader):
        return
    for loop in trace.events(Iteration):
        is_later = loop.process is prepared.process and loop.serial > prepared.serial
        if loop.loader is not loader or not loop.trains or not is_later or loop.context.fallback:
            continue
        if set(prepared.context.conditions()) <= set(loop.context.conditions()):
            yield Report(
                WARNING,
                loop.site,
                f"{loop.site.quote} trains on the loader that went into `prepare`, so every rank gets all the data",
                "Keep the loader that `prepare` returns, and loop over that",
                [(prepared.given_at, "returns a sharded loader, and leaves this one as it is")],
                reached_by=[loop.context],
            )


def _stale_optimizer(trace: Trace, prepared: Prepared) -> Results:
    """The analysis takes the prepared optimizer for the original, so the variable tells which one steps."""
    name = nodes.dotted(prepared.given_at.node)
    if name is None or not _keeps_original(prepared) or _is_bound_again(prepared):
        return
    for step in trace.events(Stepped):
        is_same_variable = step.frame is prepared.frame or name.startswith("self.")
        if step.receiver is not prepared.given or step.serial < prepared.serial or not is_same_variable:
            continue
        if nodes.dotted(step.site.receiver) == name and (harm := _harm_of_bare_step(trace, prepared, step)):
            yield Report(
                WARNING,
                step.site,
                f"{step.site.quote} steps the optimizer that went into `prepare`, so {harm}",
                "Keep the optimizer that `prepare` returns, and step that",
                [(prepared.given_at, "returns another optimizer, and leaves this one as it is")],
                reached_by=[step.context],
            )


def _is_bound_again(prepared: Prepared) -> bool:
    """By the statement that prepares it, or by a later one."""
    site, name = prepared.site, nodes.last_name(prepared.given_at.node)
    is_field = isinstance(prepared.given_at.node, nodes.Attribute)
    found = occurrences_in(site.module if is_field else scope_around(site))
    return isinstance(site.statement, nodes.Return) or any(
        each.start >= site.statement.start and is_bound(found, each) for each in found.named(name)
    )


def _harm_of_bare_step(trace: Trace, prepared: Prepared, step: Stepped) -> str | None:
    if text_of(keyword_of(prepared.accelerator, "mixed_precision")) == "fp16" and not trace.mentions("scaler"):
        return "the loss scale is never updated, and a step whose gradients overflow is not skipped"
    batches = keyword_of(prepared.accelerator, "gradient_accumulation_steps")
    if batches is None or (batches.sure and integer_of(batches) == 1):
        return None
    *outer, _ = nodes.enclosing_blocks(step.site.module, step.site.node.start)
    contexts = outer[-1].contexts if outer and isinstance(outer[-1], nodes.With) else []
    if any(nodes.last_name(each) == "accumulate" for each in contexts):
        return "it also steps while gradients accumulate unaveraged, and the ranks' weights drift apart"
    return None


def _keeps_original(prepared: Prepared) -> bool:
    """Whether the result plainly goes somewhere else. What is stored in a container is not followed closely enough."""
    statement, given = prepared.site.statement, nodes.dotted(prepared.given_at.node)
    if given is None or prepared.context.loops or getattr(statement, "value", None) is not prepared.site.node:
        return False
    if not isinstance(statement, nodes.Assign):
        return isinstance(statement, (nodes.Evaluate, nodes.Return))
    targets = [each for target in statement.targets for each in getattr(target, "items", [target])]
    return all(nodes.dotted(each) is not None for each in targets)
