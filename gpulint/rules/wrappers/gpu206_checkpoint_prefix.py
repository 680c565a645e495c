"""A wrapper's `state_dict`, whose keys start with `module.`, is loaded into a bare model, or the reverse."""

from functools import partial

from gpulint.analysis.domain.events.files import Saved
from gpulint.analysis.domain.events.models import StateLoaded
from gpulint.analysis.domain.evidence import source_of
from gpulint.analysis.domain.objects import Instance, Weights, Wrapper, bare
from gpulint.analysis.domain.values import Checkpoint, Value, is_surely_false, is_unknown
from gpulint.analysis.guesses.names import is_test_file
from gpulint.analysis.guesses.wrapper_tests import is_told_apart
from gpulint.analysis.queries.ranks.offers import lacks_sign_of_ranks
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Severity
from gpulint.edits import expressions
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.checkpoints import literal_name
from gpulint.rules.support.reporting import ERROR, WARNING, Fact, Report, Results, as_note, calls_to, fix, unproved
from gpulint.rules.wrappers import type_tests
from gpulint.rules.wrappers.keys.compiled import compiled_prefixes
from gpulint.rules.wrappers.keys.factories import factory_names, only_evaluates_bare_model
from gpulint.rules.wrappers.keys.named import keys_from_names
from gpulint.rules.wrappers.keys.prepared import load_reported, saved_while_prepared
from gpulint.rules.wrappers.keys.resuming import holds_other_entries, saved_on_other_side
from gpulint.rules.wrappers.keys.state_dicts import ANY_FILE, has_prefix, names_of, renames_keys, weights_in
from gpulint.rules.wrappers.prepared import may_stay_unwrapped
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_LOAD_INSIDE = "Load into the model itself, with `.module.load_state_dict(...)`"
_SAVE_INSIDE = "Save the model itself, with `.module.state_dict()`, and strip the prefix from files that have it"
_SAVED_ALONE = "no script or guide is seen to start the program that saves on several ranks"


def check(trace: Trace) -> Results:
    yield from _wrapper_prefixes(trace)
    yield from _resumed_in_same_run(trace)
    yield from _missed_unwrappings(trace)
    yield from keys_from_names(trace)
    yield from compiled_prefixes(trace)
    yield from saved_while_prepared(trace)


def _wrapper_prefixes(trace: Trace) -> Results:
    for saved in trace.events(Saved):
        for keys, weights in weights_in(saved.content, ()):
            if saved.frame.is_entry and source_of(weights.owner):
                continue  # a helper's argument: its callers tell what is saved
            is_wrapped = has_prefix(weights.owner)
            if is_wrapped is None and is_test_file(trace.module.path):
                continue  # no other program reads what a test saves
            is_from_unseen_caller = saved.context.is_assumed and source_of(weights.owner) is not None
            for form in (True, False) if is_wrapped is None else (is_wrapped,):
                label = "saved with `module.` keys" if form else "saved without `module.` keys"
                if not isinstance(bare(weights.owner), Instance) and not is_from_unseen_caller:
                    yield Fact(_unknown_saved(form, keys))
                for name in (*names_of(saved.path, keys, weights.owner), *factory_names(saved, weights.owner, keys)):
                    if isinstance(weights.owner, Wrapper) and weights.owner.wrap.strategy.by_framework:
                        yield Fact(f"saved prepared:{name}")
                        if _is_saved_by_ranks(trace, saved, weights.owner):
                            yield Fact(f"saved by ranks:{name}")
                    yield Fact(f"saved:{form}:{name}", weights.site, label)
                    yield Fact(f"saved:{form}:{name}:as {literal_name(saved.path) or ANY_FILE}", weights.site, label)
    for loaded in trace.events(StateLoaded):
        is_wrapped, state, site = has_prefix(loaded.target), loaded.state, loaded.site
        if is_wrapped is None and only_evaluates_bare_model(trace, loaded):
            is_wrapped = False
        if is_wrapped is None or loaded.context.catches(RuntimeError) or renames_keys(site.module):
            continue
        if _is_for_bare_model(loaded):
            continue
        message, help = _message(loaded, is_wrapped), _LOAD_INSIDE if is_wrapped else _SAVE_INSIDE
        repair = _through_module(site) if isinstance(loaded.target, Wrapper) and not loaded.target.only_if else None
        if isinstance(state, Weights) and has_prefix(state.owner) is (not is_wrapped):
            severity = _severity(loaded.target, state.owner)
            if severity is ERROR and state.site.module is site.module:
                repair = repair or _through_module(state.site)
            yield Report(
                severity,
                site,
                message,
                help,
                [(state.site, "the keys come from here")],
                repair,
                reached_by=[loaded.context],
            )
        elif isinstance(state, Checkpoint) and not state.renamed and not holds_other_entries(loaded):
            by_factory = factory_names(loaded, loaded.target, state.keys)
            for name in [*names_of(state.path, state.keys, loaded.target), *by_factory][:1]:
                saved_otherwise, saved_alike = f"saved:{not is_wrapped}:{name}", f"saved:{is_wrapped}:{name}"
                if not is_wrapped:
                    yield Fact(load_reported(name))
                # A factory does not tell which of two files is meant, and a copy of the model has no factory.
                alike = (saved_alike, _unknown_saved(is_wrapped, state.keys)) if name in by_factory else (saved_alike,)
                # Two names that are both spelled out stand for one file only if they are the same.
                file = literal_name(state.path)
                for ending in (f":as {file}", f":as {ANY_FILE}") if file else ("",):
                    report = partial(
                        Report, site=site, message=message, help=help, fix=repair, reached_by=[loaded.context]
                    )
                    # `prepare` wraps the model only in a run with several processes.
                    needed, prepared = saved_otherwise + ending, f"saved prepared:{name}"
                    is_known = has_prefix(loaded.target) is not None and name not in by_factory
                    yield report(
                        _severity(loaded.target) if is_known else WARNING,
                        requires=(needed,),
                        unless=(*alike, prepared),
                    )
                    yield report(WARNING, requires=(needed, f"saved by ranks:{name}"), unless=alike)
                    yield as_note(report(WARNING, requires=(needed, prepared), unless=alike), _SAVED_ALONE)


def _is_saved_by_ranks(trace: Trace, saved: Saved, model: Wrapper) -> bool:
    if trace.project.is_snippet:
        return True
    return not (may_stay_unwrapped(trace, model.wrap) or lacks_sign_of_ranks(trace, saved.context, False))


def _unknown_saved(is_wrapped: bool, keys: tuple[str, ...]) -> str:
    return f"saved:{is_wrapped}:a model of unknown class:{'/'.join(keys)}"


def _is_for_bare_model(loaded: StateLoaded) -> bool:
    """The load lies in an arm that the wrapper does not take, such as the `else` of `isinstance(model, DDP)`."""
    target = loaded.target
    if not isinstance(target, Wrapper):
        return False
    if target.only_if:
        return is_told_apart(target, loaded)
    return bool(loaded.context.fallback) and not target.wrap.context.fallback


def _message(loaded: StateLoaded, is_wrapped: bool) -> str:
    is_lenient = is_surely_false(loaded.call.get(1, "strict"))
    outcome = "it loads nothing and raises no error" if is_lenient else "none of them matches"
    if not is_wrapped:
        return f"{loaded.site.quote} gets keys that start with `module.`, saved from a wrapper, so {outcome}"
    message = f"{loaded.site.quote} expects keys that start with `module.`, but these were saved from the bare model"
    return f"{message}, so {outcome}" if is_lenient else message


def _resumed_in_same_run(trace: Trace) -> Results:
    for loaded in trace.events(StateLoaded):
        target, state, site = loaded.target, loaded.state, loaded.site
        weights = saved_on_other_side(trace, loaded)
        if weights is None or loaded.context.catches(RuntimeError) or renames_keys(site.module):
            continue
        is_wrapped = isinstance(target, Wrapper)
        wrapper = target if is_wrapped else weights.owner
        assert isinstance(wrapper, Wrapper) and isinstance(state, Checkpoint)
        if _is_for_bare_model(loaded):
            continue
        # A known class is paired through facts, unless another program's save of that class hides this one.
        names = [] if is_unknown(bare(target)) else names_of(state.path, state.keys, target)[:1]
        report = Report(
            _severity(wrapper),
            site,
            _message(loaded, is_wrapped),
            _LOAD_INSIDE if is_wrapped else _SAVE_INSIDE,
            [
                (weights.site, f"saved {'without' if is_wrapped else 'with'} `module.` keys"),
                (wrapper.wrap.site, "wrapped here"),
            ],
            requires=tuple(f"saved:{is_wrapped}:{name}" for name in names),
            reached_by=[loaded.context],
        )
        is_alone = names and wrapper.wrap.strategy.by_framework and may_stay_unwrapped(trace, wrapper.wrap)
        yield as_note(report, _SAVED_ALONE) if is_alone else report


def _missed_unwrappings(trace: Trace) -> Results:
    for test in type_tests.missed_unwrappings(trace):
        function, wrap = test.frame.function, test.wrapper.wrap
        cls = function.owner if function is not None and function.node.name == "__init__" else None
        uses = (
            uses_of(cls.site)
            if cls is not None
            else function.uses
            if function
            else uses_of(test.site.at(test.site.statement))
        )
        if "state_dict" in uses.called:
            yield Report(
                WARNING,
                test.site,
                f"{test.site.quote} is false for the wrapper that {wrap.site.quote} makes, so the model stays wrapped "
                "and its checkpoint keys start with `module.`",
                'Test for that class too, or use `getattr(model, "module", model)`',
                [(wrap.site, "wrapped here"), *calls_to(test.frame, test.site, wrap.site)],
                reached_by=[test.context],
            )


def _severity(*models: Value) -> Severity:
    return WARNING if any(isinstance(model, Wrapper) and model.only_if for model in models) else ERROR


def _through_module(call: Site) -> Proposal | None:
    callee = getattr(call.node, "function", None)
    if not isinstance(callee, nodes.Attribute):
        return None
    return fix(
        "go through `.module`",
        expressions.append_attribute(call.module, callee.value, "module"),
        needs=unproved("no checkpoint with the other keys is loaded here"),
    )
