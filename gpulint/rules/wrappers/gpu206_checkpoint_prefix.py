"""A wrapper's `state_dict`, whose keys start with `module.`, is loaded into a bare model, or the reverse."""

from collections.abc import Iterator
from functools import lru_cache

from gpulint.analysis.domain.events import Saved, StateLoaded
from gpulint.analysis.domain.evidence import source_of
from gpulint.analysis.domain.objects import Instance, Unwrapped, Weights, Wrapper, bare
from gpulint.analysis.domain.values import Checkpoint, Entries, Value
from gpulint.analysis.guesses.wrapper_tests import is_told_apart
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Severity
from gpulint.edits import expressions
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.checkpoints import file_pattern, literal_name
from gpulint.rules.support.reporting import ERROR, WARNING, Fact, Report, Results, fix, unproved
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HELP = "Save and load the model itself, with `.module.state_dict()` and `.module.load_state_dict(...)`"
_ANY_FILE = "{}"


def check(trace: Trace) -> Results:
    for saved in trace.events(Saved):
        for keys, weights in _weights_in(saved.content, ()):
            if saved.frame.is_entry and source_of(weights.owner):
                continue  # a helper's argument: its callers tell what is saved
            is_wrapped = _is_wrapped(weights.owner)
            for form in (True, False) if is_wrapped is None else (is_wrapped,):
                label = "saved with `module.` keys" if form else "saved without `module.` keys"
                for name in _names(saved.path, keys, weights.owner):
                    yield Fact(f"saved:{form}:{name}", weights.site, label)
                    yield Fact(f"saved:{form}:{name}:as {literal_name(saved.path) or _ANY_FILE}", weights.site, label)
    for loaded in trace.events(StateLoaded):
        is_wrapped, state, site = _is_wrapped(loaded.target), loaded.state, loaded.site
        if is_wrapped is None or loaded.context.catches(RuntimeError) or _renames_keys(site.module):
            continue
        if isinstance(loaded.target, Wrapper) and loaded.target.only_if and is_told_apart(loaded.target, loaded):
            continue
        if is_wrapped:
            message = f"{site.quote} expects keys that start with `module.`, but these were saved from the bare model"
        else:
            message = f"{site.quote} gets keys that start with `module.`, saved from a wrapper, so none of them matches"
        repair = _through_module(site) if isinstance(loaded.target, Wrapper) and not loaded.target.only_if else None
        if isinstance(state, Weights) and _is_wrapped(state.owner) is (not is_wrapped):
            severity = _severity(loaded.target, state.owner)
            if severity is ERROR and state.site.module is site.module:
                repair = repair or _through_module(state.site)
            yield Report(severity, site, message, _HELP, [(state.site, "the keys come from here")], repair)
        elif isinstance(state, Checkpoint) and not state.renamed:
            for name in _names(state.path, state.keys, loaded.target)[:1]:
                saved_otherwise, saved_alike = f"saved:{not is_wrapped}:{name}", f"saved:{is_wrapped}:{name}"
                # Two names that are both spelled out stand for one file only if they are the same.
                file = literal_name(state.path)
                for ending in (f":as {file}", f":as {_ANY_FILE}") if file else ("",):
                    yield Report(
                        _severity(loaded.target),
                        site,
                        message,
                        _HELP,
                        fix=repair,
                        requires=(saved_otherwise + ending,),
                        unless=(saved_alike,),
                    )


def _severity(*models: Value) -> Severity:
    return WARNING if any(isinstance(model, Wrapper) and model.only_if for model in models) else ERROR


@lru_cache(8)
def _renames_keys(module: nodes.Module) -> bool:
    """By the prefix itself, or by cutting off as many characters."""
    if "module." in uses_in(module).strings:
        return True
    slices = (each for each in occurrences_in(module).parents if isinstance(each, nodes.Slice))
    return any([getattr(bound, "value", None) for bound in each.bounds] == [len("module.")] for each in slices)


def _weights_in(content: Value | None, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Weights]]:
    if isinstance(content, Weights):
        yield keys, content
    elif isinstance(content, Entries) and len(keys) < 2:
        for key, value in content.slots.items():
            yield from _weights_in(value, (*keys, key))


def _is_wrapped(model: Value) -> bool | None:
    """In a multi-GPU run. None if that is not known."""
    if isinstance(model, Wrapper):
        is_prefixed = model.wrap.strategy.prefixes_keys
        has_own_format = model.wrap.cls is not None and model.wrap.cls.defines("state_dict")
        return True if is_prefixed and not has_own_format and not model.alternatives else None
    if isinstance(model, Instance):
        has_own_format = model.cls is not None and (
            model.cls.defines("load_state_dict") or model.cls.defines("state_dict")
        )
        return False if model.is_module and not model.generic and not has_own_format else None
    return False if isinstance(model, Unwrapped) else None


def _names(path: Value, keys: tuple[str, ...], model: Value) -> list[str]:
    """The ways to recognise one checkpoint in another file, best first: by its file name, or by its model's class."""
    names = list(filter(None, [file_pattern(path)]))
    inner = bare(model)
    if isinstance(inner, Instance) and (made := inner.cls.site if inner.cls else inner.site) is not None:
        names.append(f"model {made.key}")
    return [f"{name}:{'/'.join(keys)}" for name in names]


def _through_module(call: Site) -> Proposal | None:
    callee = getattr(call.node, "function", None)
    if not isinstance(callee, nodes.Attribute):
        return None
    return fix(
        "go through `.module`",
        expressions.append_attribute(call.module, callee.value, "module"),
        needs=unproved("no checkpoint with the other keys is loaded here"),
    )
