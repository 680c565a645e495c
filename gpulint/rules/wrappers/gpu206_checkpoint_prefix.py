"""A wrapper's `state_dict`, whose keys start with `module.`, is loaded into a bare model, or the reverse."""

from collections.abc import Iterator
from functools import lru_cache

from gpulint.analysis.domain.events import Loaded, Saved, StateLoaded
from gpulint.analysis.domain.evidence import source_of
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Instance, Unwrapped, Weights, Wrapper, bare
from gpulint.analysis.domain.values import Checkpoint, Entries, Thing, Value, is_unknown
from gpulint.analysis.domain.wrapper_events import Compiled, PartsNamed
from gpulint.analysis.guesses.wrapper_tests import is_told_apart
from gpulint.analysis.queries.compiling import compiled_by, is_never_compiled
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Severity
from gpulint.edits import expressions
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.checkpoints import file_pattern, literal_name
from gpulint.rules.support.reporting import ERROR, WARNING, Fact, Report, Results, calls_to, fix, unproved
from gpulint.rules.wrappers import type_tests
from gpulint.rules.wrappers.named_keys import makes_keys
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HELP = "Save and load the model itself, with `.module.state_dict()` and `.module.load_state_dict(...)`"
_ANY_FILE = "{}"
_GETS_PREFIX = "{} gets keys that start with `module.`, saved from a wrapper, so none of them matches"


def check(trace: Trace) -> Results:
    yield from _wrapper_prefixes(trace)
    yield from _resumed_before_wrapping(trace)
    yield from _missed_unwrappings(trace)
    yield from _keys_from_names(trace)
    yield from _compiled_prefixes(trace)


def _wrapper_prefixes(trace: Trace) -> Results:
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
            message = _GETS_PREFIX.format(site.quote)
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


def _resumed_before_wrapping(trace: Trace) -> Results:
    """A model of unknown class is known to be bare where the same run wraps it later."""
    for loaded in trace.events(StateLoaded):
        target, state, site = loaded.target, loaded.state, loaded.site
        if not is_unknown(target) or not isinstance(state, Checkpoint) or state.renamed:
            continue
        if loaded.context.catches(RuntimeError) or _renames_keys(site.module):
            continue
        forms = [
            (weights, _is_wrapped(weights.owner))
            for saved in trace.events(Saved)
            for keys, weights in _weights_in(saved.content, ())
            if keys == state.keys and saved.process is loaded.process and _is_same_file(trace, saved, state)
        ]
        for weights, _ in forms if all(is_wrapped for _, is_wrapped in forms) else ():
            wrapper = weights.owner
            if isinstance(wrapper, Wrapper) and wrapper.wrap.serial > loaded.serial and _is_same(bare(wrapper), target):
                related = [(weights.site, "saved with `module.` keys"), (wrapper.wrap.site, "wrapped only here")]
                yield Report(_severity(wrapper), site, _GETS_PREFIX.format(site.quote), _HELP, related)


def _is_same(a: Value, b: Value) -> bool:
    return a is b or (isinstance(a, Thing) and isinstance(b, Thing) and a.slots is not None and a.slots is b.slots)


def _is_same_file(trace: Trace, saved: Saved, state: Checkpoint) -> bool:
    """By its name, or because the run also restores another of the saved entries from it."""
    pattern = file_pattern(state.path)
    if saved.path is state.path or pattern is not None:
        return saved.path is state.path or (pattern, literal_name(state.path)) == (
            file_pattern(saved.path),
            literal_name(saved.path),
        )
    others = (each.state for each in trace.events(StateLoaded) if isinstance(each.state, Checkpoint))
    restored = {each.keys[0] for each in others if each.keys and each.marks == state.marks}
    return isinstance(saved.content, Entries) and len(restored) > 1 and restored <= saved.content.slots.keys()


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
            )


def _keys_from_names(trace: Trace) -> Results:
    """A function that saves or loads by a model's own names has the prefix exactly if that model is wrapped."""
    for named in trace.events(PartsNamed):
        is_wrapped, site = _is_wrapped(named.model), named.site
        saves = [each for each in trace.events(Saved) if each.frame is named.frame and each.serial > named.serial]
        loads = [each for each in trace.events(Loaded) if each.frame is named.frame and each.serial < named.serial]
        if is_wrapped is None or not (saves or loads) or _renames_keys(site.module) or not makes_keys(named):
            continue
        for saved in (each for each in saves if isinstance(each.content, Entries) and not each.content.slots):
            label = "saved with `module.` keys" if is_wrapped else "saved without `module.` keys"
            for name in _names(saved.path, (), named.model):
                yield Fact(f"named:{is_wrapped}:{name}", site, label)
        for loaded in loads if not is_wrapped else ():
            for name in _names(loaded.call.get(0, "f") or Thing(), (), named.model)[-1:]:
                yield Report(
                    WARNING,
                    site,
                    f"{site.quote} gives names without `module.`, but the checkpoint's keys were made from a "
                    "wrapper's names, so none of them matches",
                    "Take the names from `.module` when saving",
                    requires=(f"named:True:{name}",),
                    unless=(f"named:False:{name}",),
                )


def _compiled_prefixes(trace: Trace) -> Results:
    if not trace.events(Saved) and not trace.events(StateLoaded):
        return
    is_handled = any(map(_knows_compiled_prefix, trace.modules))
    for saved in trace.events(Saved):
        for keys, weights in _weights_in(saved.content, ()):
            if saved.frame.is_entry and source_of(weights.owner):
                continue
            compiled = None if is_handled else _compilation(trace, weights.site, saved.frame)
            for name in _names(saved.path, keys, weights.owner):
                fact = f"saved compiled:{compiled is not None}:{name}"
                yield Fact(fact, weights.site, "saved from the compiled model")
                yield Fact(
                    f"{fact}:as {literal_name(saved.path) or _ANY_FILE}", weights.site, "saved from the compiled model"
                )
    for loaded in trace.events(StateLoaded) if not is_handled else ():
        state, site = loaded.state, loaded.site
        if not isinstance(state, Checkpoint) or state.renamed or loaded.context.catches(RuntimeError):
            continue
        if _is_wrapped(loaded.target) is None or not is_never_compiled(trace, loaded.target, loaded.serial):
            continue
        for name in _names(state.path, state.keys, loaded.target)[:1]:
            file = literal_name(state.path)
            for ending in (f":as {file}", f":as {_ANY_FILE}") if file else ("",):
                yield Report(
                    WARNING,
                    site,
                    f"{site.quote} gets keys with `_orig_mod.`, saved from the result of `torch.compile`, so none "
                    "of them matches",
                    "Save the model from before it is compiled, or compile it in place with `model.compile()`",
                    requires=(f"saved compiled:True:{name}{ending}",),
                    unless=(f"saved compiled:False:{name}",),
                )


def _compilation(trace: Trace, state_dict: Site, saving: Frame) -> Compiled | None:
    frame = next((each for each in saving.stack() if not each.function or each.function.site.holds(state_dict)), None)
    model = state_dict.receiver
    return compiled_by(trace, state_dict.at(model), frame) if model is not None and frame is not None else None


def _knows_compiled_prefix(module: nodes.Module) -> bool:
    uses = uses_in(module)
    return "_orig_mod" in uses.words or any("_orig_mod" in each for each in uses.strings)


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
