"""Steps of `forward` that use a tensor made in `__init__`, and what else the script does with it."""

from tests.generated import tensors
from tests.generated.draft import CPU, GPU
from tests.generated.tensors import Scope


def placed(draft):
    """A plain attribute that is where `x` is from the start."""
    name = _attribute(draft, draft.x_on)
    draft.forward.append(f"x = {tensors.meet(draft, 'x', f'self.{name}')}")


def moved_on_use(draft):
    name = _attribute(draft, CPU)
    call = tensors.move(draft) if draft.x_on == GPU and draft.maybe(0.7) else ".to(x.device)"
    draft.forward.append(f"x = {tensors.meet(draft, 'x', f'self.{name}{call}')}")


def used_under_option(draft):
    """The use would fail on a GPU, but nothing switches it on."""
    name = _attribute(draft, CPU)
    test = draft.passed("rescale", draft.flag("rescale", works=False))
    draft.forward += [f"if {test}:", f"    x = x * self.{name}"]


def registered(draft):
    name = draft.fresh("gain", "prior")
    made = f"{tensors.value(draft, Scope(GPU))}.float()"
    draft.init.append(
        draft.pick(
            "registered",
            {
                "buffer": f'self.register_buffer("{name}", {made}.cuda())',
                "parameter": f"self.{name} = nn.Parameter({made}.cuda())",
            },
            {"moved parameter, which is none": not draft.replicated and f"self.{name} = nn.Parameter({made}).cuda()"},
        )
    )
    draft.drifted |= bool(draft.cast)
    draft.forward.append(f"x = {tensors.meet(draft, 'x', f'self.{name}')}")


def _attribute(draft, target):
    name = draft.fresh("mean", "std", "freq", "basis")
    draft.init += tensors.make(draft, f"self.{name}", Scope(target, in_model=True))
    outside = f"{draft.bare}.{name}"
    use = draft.pick(
        "outside use",
        {"none": "none"},
        {
            "numpy()": target == CPU and f"results.append({outside}.numpy())",
            "meets a CPU tensor": target == CPU and f"results.append({outside} + torch.ones(4))",
            "meets a GPU tensor": target == GPU and f"results.append({outside} + torch.ones(4).cuda())",
            "vars()": f'results.append(vars({draft.bare})["{name}"].tolist())',
            "before the model moves": "early",
        },
    )
    if use == "early":
        draft.before_move.append(f"results.append(net.{name} * 2)")
    elif use != "none":
        draft.after_call.append(use)
    return name
