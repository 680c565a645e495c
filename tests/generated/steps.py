"""Chooses the steps of `forward`, and writes those in which a new tensor meets `x`."""

from tests.generated import constants, layers, tensors
from tests.generated.draft import CPU, EITHER, GPU, block
from tests.generated.tensors import Scope


def add_step(draft):
    at_home, on_gpu, single = draft.x_on == draft.home, draft.x_on == GPU, not draft.replicated
    may_stray = single and draft.home == GPU
    step = draft.pick(
        "step",
        {
            "new tensor": _new_tensor,
            "new tensor in forward": _inline,
            "new tensor in one expression": on_gpu and _in_one_expression,
            "function of x": _in_function,
            "child module": _in_child,
            "CPU scalar or index": _allowed_mixture,
            "constant": single and not draft.bypassed and constants.placed,
            "constant moved on use": constants.moved_on_use,
            "registered tensor": on_gpu and constants.registered,
            "sequential": at_home and draft.maybe() and layers.sequential,
            "recurrent cell": at_home and layers.recurrent,
            "temporary layer": on_gpu and draft.maybe(0.3) and layers.temporary,
        },
        {
            "layer kept on the CPU": may_stray and layers.kept_on_cpu,
            "layer moved late": may_stray and on_gpu and layers.moved_late,
            "layer never moved": may_stray and layers.never_used,
            "layers in a list": single and draft.x_on != EITHER and layers.in_plain_list,
            "layer initialised again": on_gpu and layers.initialised_again,
            "constant that no replica could use": draft.bypassed and constants.placed,
            "constant under an option": constants.used_under_option,
            "tensor also used by numpy": _also_used_by_numpy,
            "second output": single and _second_output,
            "x goes to the CPU": single and on_gpu and _offload,
            "x is cast": _cast,
        },
    )
    step(draft)


def new_value(draft, target, rows="x.size(0)", source="x", is_peer=True):
    """Writes code that makes a tensor on the target, and returns its name in `forward`.

    `source` is a tensor with a row for each sample, if there is one yet. It is a peer if it is on the target.
    """
    name = draft.fresh("noise", "mask", "offset", "pos")
    site = draft.pick(
        "site",
        {
            "forward": "forward",
            "method of a size": "method",
            "function of a size": "function",
            "function of a tensor": source and "like",
            "function of a module": "module",
            "closure": "closure",
        },
    )
    maker, peer = f"make_{name}", source if is_peer else None
    if site == "forward":
        draft.forward += tensors.make(draft, name, Scope(target, rows, peer, in_model=True, in_forward=True))
    elif site == "closure":
        body = tensors.make(draft, "made", Scope(target, "n", peer, in_model=True))
        draft.forward += [*block(f"def {maker}(n):", *body, "return made"), f"{name} = {maker}({rows})"]
    elif site == "method":
        body = tensors.make(draft, name, Scope(target, "n", in_model=True))
        draft.helpers.append(block(f"def {maker}(self, n):", *body, f"return {name}"))
        draft.factories.append(maker)
        draft.forward.append(f"{name} = self.{maker}({rows})")
    else:
        parameters, arguments, scope = {
            "function": ("n", rows, Scope(target, "n")),
            "like": ("y", source, Scope(target, "y.size(0)", "y" if is_peer else None)),
            "module": ("model, n", f"self, {rows}", Scope(target, "n")),
        }[site]
        result = f"{name} * model.width" if site == "module" else name
        draft.functions.append(
            block(f"def {maker}({parameters}):", *tensors.make(draft, name, scope), f"return {result}")
        )
        draft.forward.append(f"{name} = {maker}({arguments})")
        other = {"like": "torch.ones(2, 4)", "module": f"{draft.bare}, 2"}.get(site)
        if other and draft.pick("callers", {"one": "one"}, {"also the script": "two"}) == "two":
            draft.after_call.append(f"results.append({maker}({other}))")
    return name


def _new_tensor(draft):
    name = new_value(draft, draft.x_on)
    draft.forward.append(f"x = {tensors.meet(draft, 'x', name)}")


def _inline(draft):
    name = draft.fresh("shift", "eps", "pad")
    draft.forward += tensors.make(draft, name, Scope(draft.x_on, "x.size(0)", "x", in_model=True, in_forward=True))
    draft.forward.append(f"x = {tensors.meet(draft, 'x', name)}")


def _in_one_expression(draft):
    draft.drifted |= bool(draft.cast)
    made = tensors.value(draft, Scope(GPU, "x.size(0)")) + tensors.move(draft)
    draft.forward.append(f"x = {tensors.meet(draft, 'x', made)}")


def _body(draft, has_rows=True):
    scope = Scope(draft.x_on, "x.size(0)", "x") if has_rows else Scope(draft.x_on)
    return [
        *tensors.make(draft, "delta", scope),
        f"return {tensors.meet(draft, 'x', 'delta') if has_rows else '-delta + x'}",
    ]


def _in_function(draft):
    name = draft.fresh("perturb", "normalise")
    other = draft.pick(
        "callers",
        {"one": "none"},
        {
            "also with a number": (draft.x_on == draft.home or draft.x_on == CPU) and "0.5",
            "also in double": draft.x_on == GPU and "torch.ones(2, 4).double().cuda()",
            "also in half": draft.x_on == GPU and "torch.ones(2, 4).half().cuda()",
        },
    )
    draft.functions.append(block(f"def {name}(x):", *_body(draft, has_rows=other != "0.5")))
    draft.forward.append(f"x = {name}(x)")
    if other != "none":
        draft.after_call.append(f"results.append({name}({other}))")


def _in_child(draft):
    name = draft.fresh("Shift", "Jitter")
    other = draft.pick("callers", {"one": "none"}, {"also with a number": "0.5"})
    forward = block("def forward(self, x):", *_body(draft, has_rows=other == "none"))
    draft.classes.append(block(f"class {name}(nn.Module):", *forward))
    draft.init.append(f"self.{name.lower()} = {name}()")
    draft.forward.append(f"x = self.{name.lower()}(x)")
    if other != "none":
        draft.after_call.append(f"results.append({name}()({other}))")


def _allowed_mixture(draft):
    draft.forward.append(
        draft.any_of(
            "x = x * torch.tensor(0.7)",
            "x = x[:, torch.tensor([3, 1, 0, 2])]",
            "x = x + torch.linspace(0, 1, 4).type_as(x)",
        )
    )


def _also_used_by_numpy(draft):
    name = draft.fresh("order")
    test = draft.passed("positions", draft.flag("positions", works=False))
    draft.forward += [
        f"{name} = torch.arange(x.size(1))",
        f"x = x * float({draft.any_of(f'np.take([2, 3, 4, 5], {name})', f'{name}.numpy()')}[1])",
        *block(f"if {test}:", f"x = x + {name}"),
    ]


def _second_output(draft):
    """A tensor that never meets `x`, so it may be anywhere."""
    draft.outputs.append(new_value(draft, GPU if draft.home == GPU else CPU, is_peer=False))
    if draft.maybe():
        draft.outputs.append(f"torch.ones(4){draft.any_of('.cuda()', '.cuda(0)', '.cuda(1)')}")


def _offload(draft):
    draft.forward.append("x = x.cpu()")
    draft.x_on = CPU


def _cast(draft):
    draft.drifted = True
    draft.forward.append(f"x = x{draft.any_of('.double()', '.half()', '.float()')}")
