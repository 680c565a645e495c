"""How the batch reaches `forward`, and what `forward` returns."""

from tests.generated import layers, steps, tensors
from tests.generated.draft import CPU, GPU, block


def add_arrival(draft):
    """Writes the start of `forward`, after which `x` is at the model's home."""
    on_gpu, single = draft.home == GPU, not draft.replicated
    arrive = draft.pick(
        "batch",
        {"tensor": _tensor},
        {
            "container": _container,
            "after a number": _after_a_number,
            "moved by forward": on_gpu and _moved_by_forward,
            "moved by a function": on_gpu and _moved_by_function,
            "moved by a child": on_gpu and _moved_by_child,
            "moved by an override": on_gpu and not draft.wrapper and _moved_by_override,
            "no tensor": on_gpu and single and _no_tensor,
            "flat": single and _flat,
        },
    )
    arrive(draft)


def _batch(draft, moved=True):
    draft.before_call.append(f"batch = {(draft.sent_home if moved else str)('torch.randn(6, 4)')}{draft.cast}")


def _tensor(draft):
    _batch(draft)
    draft.arguments["x"] = "batch"


def _flat(draft):
    _batch(draft)
    draft.arguments["x"] = "batch.flatten()"
    draft.forward.append("x = x.view(6, 4)")


def _after_a_number(draft):
    draft.arguments["scale"] = draft.any_of("0.5", "2", "torch.tensor(0.5)" if not draft.replicated else "1.5")
    _tensor(draft)
    early = steps.new_value(draft, draft.home)
    draft.forward.append(f"x = scale * {early} + x")


def _container(draft):
    argument, first = draft.any_of(
        ("(batch, batch + 1)", "inputs[0]"),
        ("[batch, batch + 1]", "inputs[0]"),
        ('{"image": batch, "name": "a"}', 'inputs["image"]'),
    )
    _batch(draft)
    draft.arguments["inputs"] = argument
    early = steps.new_value(draft, draft.home, f"len({first})", source=None)
    draft.forward.append(f"x = {tensors.meet(draft, first, early)}")


def _no_tensor(draft):
    name, argument, rows, made = draft.any_of(
        ("n", "6", "n", "torch.linspace(-1, 1, n * 4).view(n, 4)"),
        ("rows", "torch.randn(6, 4).tolist()", "len(rows)", "torch.tensor(rows)"),
        ("array", "torch.randn(6, 4).numpy()", "len(array)", "torch.from_numpy(array)"),
        ("words", '"a cat sat on the mat".split()', "len(words)", "torch.Tensor([[len(w)] * 4 for w in words])"),
    )
    draft.arguments[name] = argument
    early = steps.new_value(draft, GPU, rows, source=None)
    draft.forward += [f"x = {made}{tensors.move(draft)}{draft.cast}", f"x = {tensors.meet(draft, 'x', early)}"]


def _moved_by_forward(draft):
    _late(draft, lambda: f"x{tensors.move(draft)}")


def _moved_by_function(draft):
    def call():
        body = draft.any_of(
            [f"return t{tensors.move(draft)}"],
            [*block("if torch.cuda.is_available():", "t = t.cuda()"), "return Variable(t)"],
        )
        draft.functions.append(block("def to_var(t):", *body))
        return "to_var(x)"

    _late(draft, call)


def _moved_by_child(draft):
    def call():
        moved = draft.any_of("x.cuda()", "x.to(self.fc.weight.device)") + ".to(self.fc.weight.dtype)" * draft.drifted
        init = block("def __init__(self):", "super().__init__()", "self.fc = nn.Linear(4, 4)")
        forward = block("def forward(self, x):", f"return self.fc({moved})")
        draft.classes.append(block("class Encoder(nn.Module):", *init, "", *forward))
        return f"{layers.add(draft, 'encoder', 'Encoder()')}(x)"

    _late(draft, call)


def _moved_by_override(draft):
    """The class itself expects the batch on the GPU. The script runs a subclass that moves it."""
    draft.methods.append(block("def prepare(self, x):", "return x"))
    draft.subclasses.append(block("class Eager(Net):", *block("def prepare(self, x):", "return x.cuda()")))
    draft.main_class = "Eager"
    _late(draft, lambda: "self.prepare(x)")


def _late(draft, write_move):
    """The batch arrives on the CPU, and a tensor goes to the GPU before it does."""
    _batch(draft, moved=False)
    draft.arguments["x"] = "batch"
    if not draft.replicated and draft.maybe(0.3):
        draft.x_on = CPU
        steps.add_step(draft)
    early = steps.new_value(draft, GPU, is_peer=False)
    moved, draft.x_on = write_move(), GPU
    if draft.maybe():
        draft.forward.append(f"x = {moved}")
        moved = "x"
    draft.forward.append(f"x = {tensors.meet(draft, moved, early)}")


def add_return(draft):
    outputs = draft.outputs
    if draft.bypassed:
        _resist_replication(draft)
    if len(outputs) == 1 and draft.maybe(0.8):
        draft.forward.append(f"return {outputs[0]}")
    elif draft.maybe():
        draft.forward.append(f"return {', '.join(outputs)}{', x * 2' * (len(outputs) == 1)}")
    else:
        items = ", ".join(f'"out{index}": {output}' for index, output in enumerate(outputs))
        draft.forward.append(f"return {{{items}}}")


def _resist_replication(draft):
    """Ways in which the wrapper would not compute what the bare model does."""
    kinds = (
        "mean over the batch",
        "all pairs",
        "time-major",
        "scalar",
        "number",
        "table",
        "state",
        "hook",
        "parameters",
    )
    kind = draft.pick("replication", {"harmless": "harmless"}, {kind: kind for kind in kinds})
    if kind == "mean over the batch":
        draft.forward.append("x = x - x.mean(0)")
    elif kind == "all pairs":
        draft.outputs[0] = "x @ x.t()"
    elif kind == "time-major":
        draft.forward.append("x = x.cumsum(0)")
    elif kind == "scalar":
        draft.outputs.append("x.pow(2).mean()")
    elif kind == "number":
        draft.outputs.append("x.size(0)")
    elif kind == "table":
        draft.arguments["lookup"] = draft.sent_home("torch.eye(4)")
        draft.forward.append("x = x @ lookup.to(x)")
    elif kind == "state":
        draft.forward.append("self.last = x.detach()")
        draft.after_call.append(f"results.append({draft.bare}.last)")
    elif kind == "hook":
        hook = "lambda layer, inputs, output: results.append(output)"
        draft.before_call.append(f"{draft.bare}.{draft.layers[0]}.register_forward_hook({hook})")
    elif kind == "parameters":
        draft.forward.append("x = x.to(next(self.parameters()).dtype)")
