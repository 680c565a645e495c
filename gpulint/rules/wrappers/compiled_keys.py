"""Checkpoints saved from the result of `torch.compile`, whose keys have `_orig_mod.`."""

from gpulint.analysis.domain.events import Saved, StateLoaded
from gpulint.analysis.domain.evidence import source_of
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.values import Checkpoint
from gpulint.analysis.domain.wrapper_events import Compiled
from gpulint.analysis.queries.compiling import compiled_by, is_never_compiled
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.checkpoints import literal_name
from gpulint.rules.support.reporting import WARNING, Fact, Report, Results
from gpulint.rules.wrappers.state_dicts import ANY_FILE, has_prefix, names_of, weights_in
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
            for name in names_of(saved.path, keys, weights.owner):
                fact = f"saved compiled:{compiled is not None}:{name}"
                yield Fact(fact, weights.site, "saved from the compiled model")
                yield Fact(
                    f"{fact}:as {literal_name(saved.path) or ANY_FILE}", weights.site, "saved from the compiled model"
                )
    for loaded in trace.events(StateLoaded) if not is_handled else ():
        state, site = loaded.state, loaded.site
        if not isinstance(state, Checkpoint) or state.renamed or loaded.context.catches(RuntimeError):
            continue
        if has_prefix(loaded.target) is None or not is_never_compiled(trace, loaded.target, loaded.serial):
            continue
        for name in names_of(state.path, state.keys, loaded.target)[:1]:
            file = literal_name(state.path)
            for ending in (f":as {file}", f":as {ANY_FILE}") if file else ("",):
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
