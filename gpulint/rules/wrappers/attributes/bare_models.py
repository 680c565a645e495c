"""`.module` is read from a model that some runs do not wrap."""

from gpulint.analysis.domain.answers import answer_of
from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.ranks import GroupCall
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperAttribute
from gpulint.analysis.domain.objects import Wrap, Wrapper
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Likely
from gpulint.analysis.guesses import conditions, names
from gpulint.analysis.queries.ranks.counting import tells_one_from_several
from gpulint.analysis.queries.ranks.processes import has_needed_group
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Severity
from gpulint.rules.support.reporting import NOTE, WARNING, Report, Results, calls_to
from gpulint.rules.wrappers.advice import model_inside
from gpulint.rules.wrappers.attributes.doubts import is_peeled_in_loop
from gpulint.rules.wrappers.attributes.own_module import has_own_module
from gpulint.semantic.occurrences import occurrences_in, shape_of
from gpulint.semantic.scopes import name_at, qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def check(trace: Trace, reads: list[WrapperAttribute]) -> Results:
    """Each statement that crashes gets a warning. Where no such run is shown, one note is enough for a wrap."""
    doubtful: dict[Site, list[WrapperAttribute]] = {}
    firsts: dict[nodes.Stmt, Site] = {}
    for read in reads:
        if not _may_be_bare(trace, read) or firsts.setdefault(read.site.statement, read.site) != read.site:
            continue
        if _is_run_unwrapped(trace, read):
            yield _report(WARNING, read, [])
        else:
            doubtful.setdefault(read.wrapper.wrap.site, []).append(read)
    for same in doubtful.values():
        yield _report(NOTE, min(same, key=lambda each: each.context.is_optional), same)


def _report(severity: Severity, read: WrapperAttribute, others: list[WrapperAttribute]) -> Report:
    wrapped_at = read.wrapper.wrap.site
    return Report(
        severity,
        read.site,
        f"{read.site.quote} crashes in a run that does not wrap the model",
        f"Use `{model_inside(read.site)}`, or keep a reference to the model from before it is wrapped",
        [
            (read.wrapper.only_if[0], "wrapped only sometimes"),
            (wrapped_at, "wrapped here"),
            *calls_to(read.frame, read.site, wrapped_at),
            *((each.site, "also read here") for each in others),
        ],
        reached_by=[read.context],
    )


def _may_be_bare(trace: Trace, read: WrapperAttribute) -> bool:
    wrapper = read.wrapper
    if not wrapper.only_if or wrapper.alternatives or has_own_module(trace, read) or is_peeled_in_loop(read.site):
        return False
    if _follows_unknown_wrapper(wrapper.wrap.site):
        return False
    return not _needs_group_anyway(trace, read) and not _is_wrapped_otherwise(trace, wrapper.wrap)


def _follows_unknown_wrapper(wrap: Site) -> bool:
    """Its variable already holds what some library's `...DataParallel` returned, on every path to the wrap."""
    targets = shape_of(getattr(wrap.statement, "targets", []))
    blocks = (wrap.function_or_module.body, *(each for outer in wrap.around for each in nodes.blocks_of(outer)))
    on_the_way = (block for block in blocks if block and block[0].start <= wrap.node.start < block[-1].end)
    return any(
        shape_of(each.targets) == targets and names.is_wrapper_class(name_at(wrap.at(each.value)))
        for block in on_the_way
        for each in block
        if isinstance(each, nodes.Assign) and isinstance(each.value, nodes.Call) and each.end < wrap.node.start
    )


def _is_run_unwrapped(trace: Trace, read: WrapperAttribute) -> bool:
    """Whether the project uses or offers such a run. `prepare` wraps under `torchrun` even for one process."""
    strategy, launched = read.wrapper.wrap.strategy, trace.launched
    if all(map(_only_asks_for_cuda, read.wrapper.only_if)):
        return False
    if trace.project.is_snippet or strategy.splits_batch:
        return True
    wraps_alone = launched.has_rank_when_alone and not any(
        tells_one_from_several(trace, each) for each in read.wrapper.only_if
    )
    if launched.on_one_rank and not strategy.by_framework and not wraps_alone:
        return True
    if _needs_launcher(trace, read) or (launched.on_several_ranks and not launched.has_lone_launch):
        return False
    is_for_job = read.context.is_assumed and trace.project.may_run_in_job(trace.module.path)
    is_in_job = launched.on_several_ranks or is_for_job
    return _expects_bare_model(trace, read) or not (strategy.by_framework or is_in_job or wraps_alone)


def _needs_launcher(trace: Trace, read: WrapperAttribute) -> bool:
    calls = (each for each in trace.events(GroupCall) if each.process is read.process)
    return Milestone.GROUP_REQUIRED in read.process or any(
        not any(conditions.may_choose_parallelism(uses_of(test.site)) for test in each.context.conditions())
        for each in calls
    )


def _expects_bare_model(trace: Trace, read: WrapperAttribute) -> bool:
    """Elsewhere the program takes `.module` only after a test."""
    others = (each for each in trace.events(WrapperAttribute) if each.wrapper.wrap is read.wrapper.wrap)
    shared = set(read.context.conditions())
    tests = (test for each in others if each.name == "module" for test in each.context.conditions())
    return any(
        isinstance(each.value, Likely) or each.value.marked(Trait.TYPE_TEST) or _repeats(each.site, read.wrapper)
        for each in tests
        if each not in shared
    )


def _repeats(test: Site, wrapper: Wrapper) -> bool:
    return shape_of(test.node) in (shape_of(each.node) for each in wrapper.only_if)


def _is_wrapped_otherwise(trace: Trace, wrap: Wrap) -> bool:
    """Another function wraps under another value of the same option, and its callers are out of sight."""
    own, compared = set(map(answer_of, wrap.context.conditions())), _compared_options(wrap)
    others = (each.wrap for each in trace.events(Wrapped) if each.site.function is not wrap.site.function)
    return wrap.context.is_assumed and any(
        compared & _compared_options(each) and own.isdisjoint(map(answer_of, each.context.conditions()))
        for each in others
    )


def _compared_options(wrap: Wrap) -> set[object]:
    tests = (each.site.node for each in wrap.context.conditions())
    return {shape_of(each.operands[0]) for each in tests if isinstance(each, nodes.Compare)}


def _needs_group_anyway(trace: Trace, read: WrapperAttribute) -> bool:
    """The model is wrapped whenever there is a group, and a run without one fails at an earlier collective."""
    if not all(names.is_distributed_flag(nodes.last_name(each.node)) for each in read.wrapper.only_if):
        return False
    return has_needed_group(trace, read)


def _only_asks_for_cuda(test: Site) -> bool:
    """Such a model is wrapped wherever there is a GPU."""
    if isinstance(test.node, nodes.Call):
        return qualified_name(test) == "torch.cuda.is_available"
    return names.is_cuda_flag(nodes.last_name(test.node)) and _always_needs_cuda(test)


def _always_needs_cuda(site: Site) -> bool:
    """Whether the class around it, or else its module, calls `.cuda()` under no test. A CPU run fails there anyway."""
    found = occurrences_in(next((each for each in site.around if isinstance(each, nodes.ClassDef)), site.module))
    return not all(
        any(_is_guard(site.at(each), call) for each in found.ancestors(call)) for call in found.calls("cuda")
    )


def _is_guard(site: Site, call: nodes.Call) -> bool:
    node = site.node
    if isinstance(node, nodes.If):
        return "__name__" not in uses_of(site.at(node.test)).words
    if isinstance(node, nodes.FunctionDef):  # an early exit guards all that follows
        earlier = (each for each in node.body if isinstance(each, nodes.If) and each.end <= call.start)
        return any(isinstance(each.body[-1], (nodes.Return, nodes.Jump)) for each in earlier if each.body)
    return isinstance(node, (nodes.Conditional, nodes.Logical))
