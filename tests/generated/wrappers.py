"""DataParallel around the model: when it is there, how it is called, and what is read through it."""

from tests.generated.draft import GPU, block

ALWAYS, BYPASSED, OPTIONAL, UNUSED = "always", "bypassed", "optional", "unused"


def choose(draft):
    usable = draft.home == GPU and draft.first_gpu
    if not draft.maybe(0.42 if usable else 0.15):
        return
    kind = draft.pick(
        "wrapper",
        {
            "called": usable and draft.maybe() and ALWAYS,
            "net.module(x)": usable and BYPASSED,
            "under an option": usable and draft.maybe() and OPTIONAL,
            "under a test that fails": (not usable or draft.maybe(0.7)) and UNUSED,
        },
        {"net.module(x) away from GPU 0": not usable and BYPASSED},
    )
    draft.wrapper, draft.bypassed, draft.replicated = kind, kind == BYPASSED, kind in (ALWAYS, OPTIONAL)
    draft.bare = {UNUSED: "net", OPTIONAL: 'getattr(net, "module", net)'}.get(kind, "net.module")


def wrap(draft):
    if not draft.wrapper:
        return []
    line = f"net = nn.DataParallel(net{draft.any_of('', '', ', device_ids=[0, 1]')})"
    if draft.wrapper == OPTIONAL:
        return block(f"if {draft.flag('parallel')}:", line)
    if draft.wrapper == UNUSED:
        many = draft.flag("parallel", works=False) if draft.maybe() else "torch.cuda.device_count() > 2"
        return block(f"if {many}:", line)
    return [line]


def add_read(draft):
    if not draft.wrapper:
        return
    absent = draft.wrapper == UNUSED
    read = draft.pick(
        "attribute",
        {
            "of the bare model": [f"results.append({draft.bare}.width)"],
            "of a layer": absent and [f"results.append(net.{draft.layers[0]}.weight.sum())"],
            "after isinstance": [
                "results.append(net.module.width if isinstance(net, nn.DataParallel) else net.width)",
            ],
            "in a function": absent and _in_function,
            "under an option": not absent and _under_option,
        },
        {
            "set on the wrapper": ["net.width = 7", f"results += [net.width, {draft.bare}.width]"],
            "set through __dict__": ["net.__dict__.update(width=7)", "results.append(net.width)"],
            "after hasattr": ['results.append(net.width if hasattr(net, "width") else 0)'],
            "in try": [
                *block("try:", "results.append(net.width)"),
                *block("except AttributeError:", "results.append(None)"),
            ],
            "in a function shared with the bare model": _in_shared_function,
            "in a base class shared with a bare model": _in_shared_base,
        },
    )
    draft.after_call += read(draft) if callable(read) else read


def _in_function(draft):
    draft.functions.append(block("def describe(model):", "return model.width * 2"))
    return ["results.append(describe(net))"]


def _under_option(draft):
    """The read would fail, but nothing switches it on."""
    return block(f"if {draft.flag('verbose', works=False)}:", "results.append(net.width)")


def _in_shared_function(draft):
    never = block(f"if {draft.flag('verbose', works=False)}:", *_in_function(draft))
    return [*never, f"results.extend({draft.any_of('map(describe, [{}])', '[describe({})]').format(draft.bare)})"]


def _in_shared_base(draft):
    """Only the subclass that does not wrap is ever chosen."""
    init = block("def __init__(self, model: Net):", "self.model = model")
    run = block("def run(self):", "self.setup()", "return self.model.width")
    draft.subclasses += [
        block("class Runner:", *init, "", *run),
        block("class Plain(Runner):", *block("def setup(self):", "self.model.train()")),
        block("class Parallel(Runner):", *block("def setup(self):", "self.model = nn.DataParallel(self.model)")),
    ]
    test = draft.flag("spread", works=False)
    by_name = f'{{"plain": Plain, "parallel": Parallel}}.get("parallel" if {test} else "plain")'
    runner = draft.any_of("Plain", f"(Parallel if {test} else Plain)", by_name)
    return [f"results.append({runner}({draft.bare}).run())"]
