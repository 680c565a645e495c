"""Weights that are saved from the result of `prepare`, whose keys depend on how the program was launched."""

from gpulint.analysis.domain.events.files import Saved
from gpulint.analysis.domain.objects import Wrapper
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import NOTE, Report, Results
from gpulint.rules.wrappers.keys.factories import factory_names
from gpulint.rules.wrappers.keys.state_dicts import has_prefix, names_of, renames_keys, weights_in
from gpulint.rules.wrappers.prepared import may_stay_unwrapped
from gpulint.syntax import nodes


def saved_while_prepared(trace: Trace) -> Results:
    """Once for each save, where no load is seen to fail."""
    for saved in (each for each in trace.events(Saved) if not each.context.fallback):
        for keys, weights in weights_in(saved.content, ()):
            model = weights.owner
            if not isinstance(model, Wrapper) or not model.wrap.strategy.by_framework or not has_prefix(model):
                continue
            if may_stay_unwrapped(trace, model.wrap) or trace.once(_may_rename_keys):
                continue
            names = (*names_of(saved.path, keys, model), *factory_names(saved, model, keys))
            holder = nodes.dotted(weights.site.receiver) if weights.site.receiver else None
            yield Report(
                NOTE,
                weights.site,
                f"{weights.site.quote} has keys that start with `module.` only in a run on several GPUs, so that "
                "run's checkpoint fits neither the bare model nor a run on one GPU",
                f"Save and load through `accelerator.unwrap_model({holder or 'model'})`",
                [(model.wrap.site, "wrapped here")],
                unless=tuple(map(load_reported, names)),
                reached_by=[saved.context],
            )
            break


def load_reported(name: str) -> str:
    return f"loaded into a bare model:{name}"


def _may_rename_keys(trace: Trace) -> bool:
    loaders = map(trace.project.module, trace.project.modules_spelling("load_state_dict"))
    return any(renames_keys(each) for each in (*trace.modules, *loaders) if each is not None)
