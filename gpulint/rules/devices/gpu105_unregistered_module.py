"""A module keeps layers in a plain list, tuple or dict."""

from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.models import has_own_weights, may_be_frozen
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.values import Entries, Value, contents_of, options_of
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions, surgery
from gpulint.edits.imports import imported_name
from gpulint.rules.devices import listed_layers, listed_weights
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import ERROR, Report, Results, fix, unproved
from gpulint.syntax import nodes

_MANAGED_BY_HAND = ("parameters", "_apply", "to", "cuda", "state_dict")
_HANDLES_PARAMETERS = ("ParameterList", "ParameterDict", "register_parameter", "setattr", "device")


def check(trace: Trace) -> Results:
    calls: dict[Value, LayerCall] = {
        call.layer: call for call in reversed(trace.events(LayerCall)) if not call.frame.builds_module
    }
    for written in trace.events(FieldWritten):
        owner = written.owner
        if not contents_of(written.value):
            continue
        if not isinstance(owner, Instance) or owner.cls is None or written.in_place or written.frame.in_model:
            continue
        registered = [each for each in _modules_in(written.value) if each.parent is not None and _has_weights(each)]
        if registered and written.frame.builds_module:
            yield from listed_layers.check(trace, written, registered)
        # A model that was passed in and put in a list is hidden from its holder on purpose.
        held = [each for each in _modules_in(written.value) if each.maker is owner and not each.generic]
        loose = [each for each in held if each.parent is None and not each.escaped and _has_weights(each)]
        if written.frame.builds_module and _holds_loose_parameters(owner, written):
            message = (
                f"the parameters in {written.site.quote} are not registered, so they are not moved, trained or saved"
            )
            kind = "ParameterDict" if isinstance(written.value, Entries) else "ParameterList"
            yield Report(ERROR, written.site, message, f"Keep them in an `nn.{kind}`", reached_by=[written.context])
        used = next((calls[part] for each in held for part in (each, *each.children) if part in calls), None)
        if not loose or used is None or any(each.parent is not None for each in held):
            continue
        if owner.cls.moves_tensors and all(map(may_be_frozen, loose)):
            continue  # a constant that the class moves for itself
        if all(each.cls for each in loose) and _is_hidden_on_purpose(written):
            continue
        if any(map(owner.cls.defines, _MANAGED_BY_HAND)) or owner.cls.calls(
            ("add_module", "register_module", "setattr")
        ):
            continue
        container = "ModuleDict" if isinstance(written.value, Entries) else "ModuleList"
        yield Report(
            ERROR,
            written.site,
            f"the layers in {written.site.quote} are not registered, so they are not moved, replicated, "
            "trained or saved",
            f"Keep them in an `nn.{container}`",
            [(loose[0].site, "made here"), (used.site, "called here")],
            _use_container(written, container),
            reached_by=[written.context, used.context],
            fails_on_one_gpu=True,
        )


def _is_hidden_on_purpose(written: FieldWritten) -> bool:
    """A tuple of one serves only to keep a model from being registered."""
    held = getattr(written.site.statement, "value", None)
    return isinstance(held, nodes.Display) and held.kind == "tuple" and len(held.items) == 1


def _holds_loose_parameters(owner: Instance, written: FieldWritten) -> bool:
    assert owner.cls is not None
    value = written.value
    if not any(isinstance(each, Tensor) and each.trainable for each in contents_of(value)):
        return False
    if any(each in contents_of(value) for each in owner.fields.values()) or any(
        map(owner.cls.defines, _MANAGED_BY_HAND)
    ):
        return False
    if listed_weights.only_refers(written):
        return False
    return not owner.cls.mentions(*_HANDLES_PARAMETERS) and not owner.cls.calls(("cuda",))


def _modules_in(value: Value, depth: int = 0) -> list[Instance]:
    parts = [each for part in contents_of(value) for each in options_of(part)]
    nested = [each for part in parts if depth < 2 for each in _modules_in(part, depth + 1)]
    return [part for part in parts if isinstance(part, Instance) and part.is_module] + nested


def _has_weights(layer: Instance) -> bool:
    if layer.cls is not None:
        return layer.cls.has_layers
    return has_own_weights(layer) or any(isinstance(c, Instance) and _has_weights(c) for c in layer.children)


def _use_container(written: FieldWritten, container: str) -> Proposal | None:
    module = written.site.module
    statement = written.site.statement
    if not isinstance(statement, nodes.Assign) or statement.targets != [written.site.node]:
        return None
    parts = contents_of(written.value)
    if not all(isinstance(each, Instance) for each in parts) or getattr(written.value, "others", None):
        return None
    if isinstance(written.value, Entries) and not all(key.isidentifier() for key in written.value.slots):
        return None
    name = imported_name(module, f"torch.nn.{container}") or f"nn.{container}"
    if isinstance(statement.value, nodes.Display) and not surgery.is_bracketed(written.site.at(statement.value)):
        return None
    edit = expressions.wrap_in_call(module, statement.value, name)
    return fix(f"use `{name}`", edit, needs=unproved("the layers may now be trained, and add checkpoint keys"))
