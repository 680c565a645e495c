"""Checkpoints saved from, or loaded into, the result of `torch.compile`, whose keys have `_orig_mod.`."""

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.files import Saved
from gpulint.analysis.domain.events.models import Compiled, StateLoaded
from gpulint.analysis.domain.evidence import source_of
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.sharding import is_same_model
from gpulint.analysis.domain.values import Checkpoint, Value
from gpulint.analysis.queries.compiling import compiled_by, is_never_compiled
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.checkpoints import literal_name
from gpulint.rules.support.reporting import WARNING, Fact, Report, Results
from gpulint.rules.wrappers.keys.state_dicts import ANY_FILE, has_prefix, names_of, weights_in
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def compiled_prefixes(trace: Trace) -> Results:
    if not trace.events(Saved) and not trace.events(StateLoaded):
        return
    is_handled = any(map(_knows_compiled_prefix, trace.modules))
    for saved in trace.events(Saved):
        for keys, weights in weights_in(saved.content, ()):
            if saved.frame.is_entry and source_of(weights.owner):
                continue
            compiled = None if is_handled else _compilation(trace, weights.site, saved.frame)
            is_plain = not is_handled and compiled is None and _is_plain(trace, weights.owner)
            for name in names_of(saved.path, keys, weights.owner):
                if is_plain:
                    ending = f":as {literal_name(saved.path) or ANY_FILE}"
                    for each in ("", ending):
                        yield Fact(f"saved plain:{name}{each}", weights.site, "saved from an uncompiled model")
                else:
                    yield Fact(f"saved perhaps compiled:{name}")
                fact = f"saved compiled:{compiled is not None}:{name}"
                yield Fact(fact, weights.site, "saved from the compiled model")
                yield Fact(
                    f"{fact}:as {literal_name(saved.path) or ANY_FILE}", weights.site, "saved from the compiled model"
                )
    for loaded in trace.events(StateLoaded) if not is_handled else ():
        state, site = loaded.state, loaded.site
        if not isinstance(state, Checkpoint) or state.renamed or loaded.context.catches(RuntimeError):
            continue
        if has_prefix(loaded.target) is None:
            continue
        if is_never_compiled(trace, loaded.target, loaded.serial):
            message = "gets keys with `_orig_mod.`, saved from the result of `torch.compile`, so none of them matches"
            help = "Save the model from before it is compiled, or compile it in place with `model.compile()`"
            saved_otherwise, saved_alike, related = "saved compiled:True", "saved compiled:False", []
        elif (compiled := _compilation(trace, site, loaded.frame)) is not None:
            if contradict(loaded.context.conditions(), compiled.context.conditions()):
                continue
            message = "expects keys with `_orig_mod.`, but these were saved from an uncompiled model"
            help = "Load before `torch.compile`, or compile the model in place with `model.compile()`"
            saved_otherwise, saved_alike = "saved plain", "saved perhaps compiled"
            related = [(compiled.site, "compiled here")]
        else:
            continue
        for name in names_of(state.path, state.keys, loaded.target)[:1]:
            file = literal_name(state.path)
            for ending in (f":as {file}", f":as {ANY_FILE}") if file else ("",):
                yield Report(
                    WARNING,
                    site,
                    f"{site.quote} {message}",
                    help,
                    related,
                    requires=(f"{saved_otherwise}:{name}{ending}",),
                    unless=(f"{saved_alike}:{name}",),
                    reached_by=[loaded.context],
                )


def _is_plain(trace: Trace, model: Value) -> bool:
    return has_prefix(model) is not None and not any(
        is_same_model(each.model, model) for each in trace.events(Compiled)
    )


def _compilation(trace: Trace, state_dict: Site, saving: Frame) -> Compiled | None:
    frame = next((each for each in saving.stack() if not each.function or each.function.site.holds(state_dict)), None)
    model = state_dict.receiver
    return compiled_by(trace, state_dict.at(model), frame) if model is not None and frame is not None else None


def _knows_compiled_prefix(module: nodes.Module) -> bool:
    uses = uses_in(module)
    return "_orig_mod" in uses.words or any("_orig_mod" in each for each in uses.strings)
