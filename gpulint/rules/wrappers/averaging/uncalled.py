"""A model is wrapped and trained, and nothing ever calls the wrapper."""

from gpulint.analysis.domain.events.frameworks import Prepared
from gpulint.analysis.domain.events.training import Backward, OptimizerMade, Stepped
from gpulint.analysis.domain.events.wrappers import Bypass, Wrapped, WrapperCall
from gpulint.analysis.domain.objects import Wrapper
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.queries.optimizers import may_average_by_hand, trains
from gpulint.analysis.queries.ranks.processes import is_stepped_on, replicates
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.torch.layers import MODULE_API, RETURNS_SELF
from gpulint.libraries.words import words
from gpulint.rules.support.reporting import NOTE, WARNING, Report, Results
from gpulint.rules.wrappers.averaging.passes import DRIFT
from gpulint.rules.wrappers.prepared import may_stay_unwrapped
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.syntax import nodes

_IDLE_MEMBERS = (MODULE_API | {"module"}) - {"forward", "apply"}
_RETURN_WRAPPER = RETURNS_SELF | {"to", "cuda", "cpu"}
_IDLE_TAKERS = words("accumulate no_sync unwrap_model get_state_dict print isinstance hasattr")
_REACH_VARIABLES = words("locals globals eval exec currentframe _getframe")


def check(trace: Trace) -> Results:
    wraps = trace.events(Wrapped)
    if not wraps or not trace.events(OptimizerMade) or trace.events(WrapperCall):
        return
    # One wrapper that runs may hold the weights of another.
    if not all(_is_idle(trace, each) for each in wraps) or may_average_by_hand(trace):
        return
    for wrapped in wraps:
        wrap = wrapped.wrap
        if not wrap.strategy.needs_every_gradient or not replicates(wrap) or wrap.cls is not None:
            continue
        made = next((each for each in trace.events(OptimizerMade) if trains(each.optimizer, wrap.inner)), None)
        if made is not None and (training := _training_after(trace, wrapped)) is not None:
            yield Report(
                NOTE if may_stay_unwrapped(trace, wrap) else WARNING,
                wrap.site,
                f"nothing calls the wrapper that {wrap.site.quote} makes, and DDP averages gradients only after its "
                f"own forward pass, {DRIFT}",
                "Wrap the module that computes the training output, and call the wrapper",
                [(made.site, "optimized here"), (training.site, "trained here")],
                reached_by=[wrapped.context, training.context],
            )


def _training_after(trace: Trace, wrapped: Wrapped) -> Backward | Stepped | None:
    """None also where the call that goes around the wrapper is known, since that is the better place to report."""
    passes = [each for each in between(trace.events(Backward), wrapped.serial) if each.process is wrapped.process]
    if any(each.inner_backward for each in trace.events(Bypass)) or any(p.loss.marked(Trait.BYPASSED) for p in passes):
        return None
    if passes:
        return next((each for each in passes if not each.context.fallback and is_stepped_on(trace, each)), None)
    steps = between(trace.events(Stepped), wrapped.serial)  # a model of unknown class runs the passes itself
    return next((each for each in steps if each.process is wrapped.process and each.context.loops), None)


def _is_idle(trace: Trace, wrapped: Wrapped) -> bool:
    """The wrapper goes into a variable that is neither called nor handed on."""
    statement, variable = wrapped.site.statement, _variable_of(trace, wrapped)
    if variable is None:
        return False
    scope = wrapped.site.function_or_module
    found = occurrences_in(scope)
    if wrapped.context.loops or variable in wrapped.frame.declared or _reaches_variables(found):
        return False
    uses = [each for each in found.names(variable) if each.start >= statement.end or _is_nested(found, each, scope)]
    end = next((each.end for each in scope.body if each.start >= statement.end and _unwraps(each, variable)), None)
    return all(_leaves_idle(found, each) for each in uses if end is None or statement.end <= each.start < end)


def _reaches_variables(found: Occurrences) -> bool:
    """As `step(**locals())` does, without naming them."""
    calls = (each for name in _REACH_VARIABLES for each in found.calls(name))
    # A method called `eval` is a model's.
    is_reached = any(isinstance(each.function, nodes.Name) or nodes.last_name(each) != "eval" for each in calls)
    return is_reached or any(not each.arguments for each in found.calls("vars"))


def _variable_of(trace: Trace, wrapped: Wrapped) -> str | None:
    statement, call = wrapped.site.statement, wrapped.site.node
    if not isinstance(statement, nodes.Assign) or statement.value is not call or len(statement.targets) > 1:
        return None
    target = statement.targets[0]
    if isinstance(target, nodes.Display):
        results = [each.result for each in trace.events(Prepared) if each.site == wrapped.site]
        pairs = zip(target.items, results, strict=False)
        target = next((name for name, each in pairs if isinstance(each, Wrapper) and each.wrap is wrapped.wrap), target)
    return target.id if isinstance(target, nodes.Name) else None


def _is_nested(found: Occurrences, use: nodes.Name, scope: nodes.FunctionDef | nodes.Module) -> bool:
    """A function that is defined above the wrap may run after it."""
    functions = (each for each in found.ancestors(use) if isinstance(each, (nodes.FunctionDef, nodes.Lambda)))
    return any(each is not scope for each in functions)


def _unwraps(statement: nodes.Stmt, variable: str) -> bool:
    """`model = model.module`, after which the wrapper is out of reach."""
    is_set = isinstance(statement, nodes.Assign) and [*map(nodes.dotted, statement.targets)] == [variable]
    return is_set and nodes.dotted(getattr(statement, "value", None)) == f"{variable}.module"


def _leaves_idle(found: Occurrences, use: nodes.Name) -> bool:
    if (member := found.member_of(use)) is not None:
        call = found.call_of(found.parents[use])
        is_kept = member in _RETURN_WRAPPER and not isinstance(found.parents.get(call or use), nodes.Evaluate)
        return member in _IDLE_MEMBERS and not is_kept
    taker = found.call_taking(use)
    return found.assignment_to(use) is not None or (taker is not None and nodes.last_name(taker) in _IDLE_TAKERS)
