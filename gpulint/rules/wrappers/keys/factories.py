"""Recognises one model of unknown class in two programs, by the call that makes it and the name that it is given."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.calls import NotFollowed, Reason
from gpulint.analysis.domain.events.models import StateLoaded
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.objects import bare
from gpulint.analysis.domain.sharding import is_same_model
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Checkpoint, Value, is_unknown
from gpulint.analysis.guesses import files
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.torch.layers import RETURNS_SELF
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_KEEP_MODEL = RETURNS_SELF | {"to", "cuda", "cpu"}


def factory_names(event: Event, model: Value, keys: tuple[str, ...]) -> list[str]:
    """One factory may make any kind of model, so the variable has to agree too."""
    origins = _origins(event, model) if is_unknown(bare(model)) else ()
    return [f"made by {factory} as {name}:{'/'.join(keys)}" for factory, name in origins][:1]


def _origins(event: Event, model: Value) -> Iterator[tuple[str, str]]:
    for frame in reversed(list(event.frame.stack())):
        module = frame.namespace.module
        for name, bindings in frame.bindings.items():
            first = next((each for each in bindings if is_same_model(each.value, model)), None)
            around = nodes.enclosing_statements(module, first.offset) if first else []
            call = around[-1].value if around and isinstance(around[-1], nodes.Assign) else None
            while isinstance(call, nodes.Call) and nodes.last_name(call) in _KEEP_MODEL:
                call = getattr(call.function, "value", None)
            if first and is_unknown(first.value) and isinstance(call, nodes.Call):
                yield from ((each, name) for each in [qualified_name(Site(module, call))] if each)


def only_evaluates_bare_model(trace: Trace, loaded: StateLoaded) -> bool:
    """A program that trains may start from anybody's weights, and one that wraps may do so inside its factory."""
    state, context = loaded.state, loaded.context
    if not is_unknown(loaded.target) or not isinstance(state, Checkpoint) or context.is_assumed:
        return False
    if files.is_published(str(each.about) for each in state.path.marked(Trait.OPTION)):
        return False
    if any(each.process is loaded.process for each in trace.events(Backward)):
        return False
    skipped = between(trace.events(NotFollowed), -1, loaded.serial)
    may_miss_wrap = any(each.may_matter or each.reason is Reason.IRRELEVANT for each in skipped)
    return not may_miss_wrap and not between(trace.events(Wrapped), -1, loaded.serial)
