"""The script around the model: where it puts it, how it casts it, and what else it does with it."""

from tests.generated import wrappers
from tests.generated.draft import CPU, EITHER, GPU, block


def choose_setting(draft):
    """The facts that every later ingredient has to fit."""
    home = GPU
    if draft.maybe(0.35):
        home = draft.pick(
            "home",
            {"the CPU": CPU, "an option decides": EITHER},
            {"the second GPU": "second"},
        )
    draft.first_gpu = home != "second"
    draft.home = draft.x_on = GPU if home == "second" else home
    wrappers.choose(draft)
    if draft.home == GPU:
        draft.placing = draft.pick(
            "model moves", {"as a whole": "whole"}, {"layer by layer": "alone", "in __init__": "itself"}
        )
    casts = {call: call for call in (".half()", ".double()", ".float()", ".to(torch.half)", ".to(torch.float64)")}
    cast = draft.pick("cast", {"none": "none"}, casts | {"by a flag": "flag"})
    if cast == "flag":
        cast = ".to(" + draft.define("DTYPE", f"torch.half if {draft.flag('fp16')} else torch.float32") + ")"
    draft.cast = "" if cast == "none" else cast


def add_handling(draft):
    """Something that the script does to the whole model."""
    bare, weight = draft.bare, f"{draft.bare}.{draft.layers[0]}.weight"
    device = {CPU: '"cpu"', GPU: '"cuda"'}.get(draft.home)
    stage, lines = draft.pick(
        "handling",
        {
            "none": (draft.after_move, []),
            "eval()": (draft.after_move, ["net.eval()"]),
            "state_dict round trip": (draft.after_move, ["net.load_state_dict(net.state_dict())"]),
            "reads a weight": (draft.after_call, [f"results.append({weight}.detach().cpu())"]),
        },
        {
            "initialised before the move": (
                draft.before_move,
                block("for weight in net.parameters():", "nn.init.uniform_(weight, -0.5, 0.5)"),
            ),
            "initialised after the move": (
                draft.after_move,
                block("for weight in net.parameters():", "nn.init.normal_(weight)"),
            ),
            "buffers() counted": (draft.after_call, ["results.append([b.numel() for b in net.buffers()])"]),
            "buffers() reset": (draft.after_move, block("for buffer in net.buffers():", "buffer.data.fill_(1)")),
            "to_empty": device
            and not draft.scattered
            and (
                draft.after_move,
                ["state = net.state_dict()", f"net.to_empty(device={device})", "net.load_state_dict(state)"],
            ),
            "cpu() at the end": (draft.after_call, [f"results.append({bare}.cpu().state_dict())"]),
        },
    )
    stage += lines


def write(draft):
    lines = [] if draft.first_gpu else ["torch.cuda.set_device(1)"]
    moved = (draft.sent_home("net") if draft.placing == "whole" else "net") + draft.cast
    lines.append("results = []")
    if draft.before_move or draft.maybe(0.3):
        lines += [f"net = {draft.build()}", *draft.before_move]
        lines += [draft.any_of(moved, f"net = {moved}")] if moved != "net" else []
    else:
        lines.append(f"net = {draft.build()}{moved.removeprefix('net')}")
    lines += [*draft.after_move, *wrappers.wrap(draft), *draft.before_call, *_call(draft), *draft.after_call]
    return lines


def _call(draft):
    call = f"{'net.module' if draft.bypassed else 'net'}({', '.join(draft.arguments.values())})"
    gives_tensor = draft.forward[-1] == "return x"
    return draft.pick(
        "call",
        {
            "once": [f"results.append({call})"],
            "without gradients": block("with torch.no_grad():", f"results.append({call})"),
            "twice": draft.maybe() and block("for step in range(2):", f"results.append({call})"),
            "with backward": gives_tensor
            and [
                f"output = {call}",
                "output.float().mean().backward()",
                # Replicas add up their gradients in another order, which half precision would show.
                f"results += [output, {draft.bare}.{draft.layers[0]}.weight.grad"
                + (" is None]" if draft.bypassed and (draft.drifted or draft.cast) else "]"),
            ],
        },
    )
