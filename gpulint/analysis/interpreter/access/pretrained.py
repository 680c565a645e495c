"""Models that are loaded with a `device_map`."""

from gpulint.analysis.domain.events.frameworks import DeviceMapGiven
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import last_part
from gpulint.libraries.transformers import ADAPTER_MODELS, NO_MODELS
from gpulint.semantic.scopes import name_at, qualified_name


def device_map_marks(flow: Flow, call: Invocation) -> Marks:
    """For the result of `from_pretrained`. Marks last through adapters and other unseen code."""
    if "device_map" not in call.keywords or _places_nothing(call):
        return NO_MARKS
    flow.emit(DeviceMapGiven, call.site, call)
    return frozenset({Mark(Trait.MAPPED, call.site)})


def _places_nothing(call: Invocation) -> bool:
    cls = qualified_name(call.site).rpartition(".")[0]
    is_adapter = cls.startswith("peft.") and last_part(cls).startswith(ADAPTER_MODELS)
    owner = call.site.receiver
    return is_adapter or (owner is not None and name_at(call.site.at(owner)).endswith(NO_MODELS))
