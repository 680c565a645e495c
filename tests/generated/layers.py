"""Steps of `forward` that call a layer, and who moves that layer."""

from tests.generated import tensors
from tests.generated.draft import CPU, GPU, block
from tests.generated.tensors import Scope


def add(draft, name, layer):
    """Adds a layer that is at the model's home by the time that `forward` runs."""
    if draft.placing == "itself" or (draft.home == GPU and draft.maybe(0.15)):
        draft.ingredients.append("layer: moved in __init__")
        layer += draft.any_of(".cuda()", '.to("cuda")')
    elif draft.placing == "alone":
        draft.after_move.append(f"net.{name}.cuda()")
    draft.init.append(f"self.{name} = {layer}")
    return f"self.{name}"


def fitted(draft, tensor, weight):
    return f"{tensor}.to({weight}.dtype)" if draft.drifted else tensor


def linear(draft):
    if draft.x_on != draft.home:
        draft.forward.append(f"x = x{tensors.move(draft)}")
        draft.x_on = GPU
    name = draft.fresh("fc", "proj")
    layer = add(draft, name, "nn.Linear(4, 4)")
    draft.layers.append(name)
    call = f"{layer}({fitted(draft, 'x', f'{layer}.weight')})"
    draft.forward.append(f"x = {draft.any_of(call, f'torch.tanh({call})')}")


def sequential(draft):
    middle = draft.any_of("nn.ReLU()", "nn.BatchNorm1d(4)", "nn.Dropout(0.3)")
    layer = add(draft, draft.fresh("body"), f"nn.Sequential(nn.Linear(4, 4), {middle})")
    if draft.bypassed:  # each replica has its own statistics and draws, by design
        draft.after_move.append("net.eval()")
    draft.forward.append(f"x = {layer}({fitted(draft, 'x', f'{layer}[0].weight')})")


def recurrent(draft):
    """A cell whose first state comes from a helper."""
    cell, helper = add(draft, draft.fresh("cell"), "nn.GRUCell(4, 4)"), draft.fresh("init_hidden")
    body = tensors.make(draft, "state", Scope(draft.home, "n", in_model=True, full=True))
    draft.helpers.append(block(f"def {helper}(self, n):", *body, "return state"))
    draft.factories.append(helper)
    hidden = draft.fresh("hidden")
    caller = draft.pick(
        "hidden state",
        {"made by forward": "forward", "made by the script": "script"},
        {"made before the model moves": "early"},
    )
    if caller == "forward":
        draft.forward.append(f"{hidden} = self.{helper}(x.size(0))")
    else:
        draft.arguments[hidden] = hidden
        if caller == "early":
            draft.before_move.append(f"{hidden} = net.{helper}(6)")
        else:
            draft.before_call.append(f"{hidden} = {draft.bare}.{helper}(6)")
    weight = f"{cell}.weight_hh"
    draft.forward.append(f"x = {cell}({fitted(draft, 'x', weight)}, {fitted(draft, hidden, weight)})")


def temporary(draft):
    """A layer without weights, made on each call."""
    layer = draft.any_of("nn.Tanh()", "nn.Softmax(dim=1)") + draft.any_of(".cuda()", '.to("cuda")')
    draft.forward.append(f"x = {layer}(x)")


def kept_on_cpu(draft):
    name = _stray(draft, "table")
    call = f"self.{name}({fitted(draft, 'x.cpu()', f'self.{name}.weight')})"
    draft.forward.append(f"x = {call}{tensors.move(draft) if draft.x_on == GPU else ''}")


def moved_late(draft):
    name = _stray(draft, "head")
    early = draft.fresh("bias")
    draft.forward += [
        *tensors.make(draft, early, Scope(GPU, in_model=True)),
        f"self.{name}.cuda()",
        f"x = self.{name}({fitted(draft, 'x', f'self.{name}.weight')}) + {early}",
    ]


def never_used(draft):
    """A layer on the CPU, first in the class, that only the script calls."""
    name = _stray(draft, "probe")
    layer = f"{draft.bare}.{name}"
    draft.after_call.append(f"results.append({layer}(torch.ones(4, dtype={layer}.weight.dtype)))")


def _stray(draft, stem):
    name = draft.fresh(stem)
    draft.scattered = True
    draft.init.insert(0, f"self.{name} = nn.Linear(4, 4)")
    if draft.placing == "whole":
        draft.after_move.append(f"net.{name}.cpu()")
    return name


def in_plain_list(draft):
    name = draft.fresh("blocks")
    draft.drifted |= bool(draft.cast)
    draft.init.append(f"self.{name} = [nn.Linear(4, 4){'' if draft.x_on == CPU else '.cuda()'} for _ in range(2)]")
    draft.forward += block(f"for layer in self.{name}:", f"x = layer({fitted(draft, 'x', 'layer.weight')})")


def initialised_again(draft):
    """The second draw comes from the stream of the device that the layer is on by then."""
    name = draft.fresh("out")
    draft.init += [f"self.{name} = nn.Linear(4, 4).cuda()", f"nn.init.normal_(self.{name}.weight)"]
    draft.forward.append(f"x = self.{name}({fitted(draft, 'x', f'self.{name}.weight')})")
