"""Whether any of the code that freezes weights may reach one particular layer."""

from collections.abc import Iterator, Sequence

from gpulint.analysis.domain.events.calls import NotFollowed
from gpulint.analysis.domain.events.models import TrainingSwitched
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Value, options_of
from gpulint.analysis.guesses.names import names_freezing
from gpulint.analysis.queries.optimizers import family_of, may_freeze, turns_gradient_off
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.pretrained import MODEL_FACTORIES
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def may_freeze_layer(trace: Trace, model: Sequence[Instance], layer: Value) -> bool:
    """`model` has the known modules around the layer. Each line that freezes must be seen to mean something else."""
    holders = {each for each in model if layer in each.fields.values() or layer in family_of(each)}
    skipped = {each.function.node for each in trace.events(NotFollowed)}
    for module in filter(may_freeze, trace.modules):
        uses = uses_in(module)
        if names_freezing(uses) or "_ddp_params_and_buffers_to_ignore" in uses.words:
            return True
        for line in _freezing_lines(module):
            runs = [each for each in trace.events(TrainingSwitched) if line.holds(each.site)]
            if not runs or line.function in skipped or not all(_spares(each, holders, layer) for each in runs):
                return True
    return False


def _freezing_lines(module: nodes.Module) -> Iterator[Site]:
    """Without PyTorch's own `requires_grad=False`, which concerns only the tensor that it makes."""
    found = occurrences_in(module)
    switches: list[nodes.Node] = [
        each for each in found.attributes("requires_grad_") if not _thaws(found.call_of(each))
    ]
    for node, parent in filter(turns_gradient_off, found.parents.items()):
        maker = qualified_name(Site(module, found.parents[parent])) if isinstance(parent, nodes.Keyword) else None
        if not (maker or "").startswith("torch."):
            switches.append(node)
    return (Site(module, Site(module, each).statement) for each in switches)


def _thaws(call: nodes.Call | None) -> bool:
    flag = call.argument(0, "requires_grad") if call else None
    return call is not None and (flag is None or (isinstance(flag, nodes.Constant) and flag.value is True))


def _spares(switch: TrainingSwitched, holders: set[Instance], layer: Value) -> bool:
    subjects = options_of(switch.module)
    if not all(isinstance(each, Instance) and not each.generic for each in subjects):
        return _is_loaded_apart(switch.site)
    return family_of(switch.module).isdisjoint({*holders, *family_of(layer)})


def _is_loaded_apart(switch: Site) -> bool:
    """As in `vae.requires_grad_(False)`, where `from_pretrained` has made `vae`."""
    subject = switch.receiver
    made = values_of(switch.at(subject)) if isinstance(subject, nodes.Name) else []
    return bool(made) and all(map(_loads_model, made))


def _loads_model(value: nodes.Node | None) -> bool:
    if not isinstance(value, nodes.Call) or nodes.last_name(value) not in MODEL_FACTORIES:
        return False
    # `PeftModel.from_pretrained(model, path)` holds the model that it is given.
    return len(value.arguments) == 1
