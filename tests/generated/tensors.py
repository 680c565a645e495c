"""New tensors: what they hold, and how they get to their device."""

from typing import NamedTuple

from tests.generated.draft import CPU, GPU, block

DATA = "[0.1, 0.7, 1.3, 2.9]"
EXTREMES = "[1e-9, 1e-3, 1.0, 1e5]"
"""Half precision holds neither end."""


class Scope(NamedTuple):
    """What the code that makes a tensor can see."""

    target: str
    """Where the tensor is needed."""
    rows: str | None = None
    """The size of the batch."""
    peer: str | None = None
    """A tensor that is on the target already."""
    in_model: bool = False
    in_forward: bool = False
    full: bool = False
    """Whether it must have a row for each sample."""

    @property
    def sizes(self):
        return f"{self.rows}, 4" if self.rows else "4"

    @property
    def shape(self):
        return f"({self.rows}, 4)" if self.rows else "(4,)"


def make(draft, name, scope):
    """Lines that bind `name` to a tensor on the target, which broadcasts against `x`."""
    draft.drifted |= bool(draft.cast)
    on_gpu, at_home = scope.target == GPU, scope.target == draft.home
    way = draft.pick(
        "placement",
        {
            "left on the CPU": scope.target == CPU and _left,
            "move": on_gpu and _moved,
            "move in place of the name": on_gpu and _moved_later,
            "device argument": on_gpu and _created_there,
            "tensor type": (on_gpu or at_home) and _typed,
            "guard": (scope.peer or at_home) and (scope.target != CPU or draft.maybe()) and _guarded,
        },
        {
            "move with a cast": on_gpu and _cast,
            "type chosen by a flag": on_gpu and _typed_by_flag,
            "guard on another tensor": scope.in_forward and scope.peer and not draft.replicated and _guarded_by_other,
        },
    )
    return way(draft, name, scope)


def value(draft, scope, keyword=""):
    """A tensor on the CPU, or a call that takes the keyword argument."""
    free, draws = not scope.full, draft.may_draw
    text = draft.pick(
        "value",
        {
            "zeros": f"torch.zeros({scope.sizes}{keyword})",
            "ones": f"torch.ones({scope.sizes}{keyword})",
            "full": f"torch.full({scope.shape}, 0.3{keyword})",
            "data": free and f"torch.tensor({DATA}{keyword})",
            "linspace": free and f"torch.linspace(0.1, 1, 4{keyword})",
            "integers": free and f"torch.arange(4{keyword})",
            "CPU constructor": free and not keyword and f"torch.{draft.any_of('Tensor', 'FloatTensor')}({DATA})",
            "Variable": not keyword and f"Variable(torch.ones({scope.sizes}))",
        },
        {
            "randn": draws and f"torch.randn({scope.sizes}{keyword})",
            "rand": draws and f"torch.rand({scope.sizes}{keyword})",
            "drawn in place": draws and f"torch.empty({scope.sizes}{keyword}).uniform_(-1, 1)",
            "extremes": free and f"torch.tensor({EXTREMES}{keyword})",
            "float step": free and f"torch.arange(0, 0.35, 0.1{keyword})",
            "double from numpy": free and not keyword and "torch.from_numpy(np.linspace(0.1, 1, 4))",
            "row numbers": scope.rows and f"torch.arange({scope.rows}{keyword}).float().view(-1, 1).repeat(1, 4)",
        },
    )
    draft.drifted |= "numpy" in text
    return text


def move(draft):
    pinned = draft.may_pin and draft.any_of(".cuda(0)", '.to("cuda:0")', ".cuda(0, True)")
    return draft.pick(
        "move",
        {
            "cuda()": ".cuda()",
            "non-blocking": ".cuda(non_blocking=True)",
            "to a string": '.to("cuda")',
            "to a device": '.to(torch.device("cuda"))',
            "cuda:0": not draft.bypassed and pinned,
        },
        {"cuda:0, which no replica could use": draft.bypassed and pinned},
    )


def _left(draft, name, scope):
    return [f"{name} = {value(draft, scope)}"]


def _moved(draft, name, scope):
    return [f"{name} = {value(draft, scope)}{move(draft)}"]


def _moved_later(draft, name, scope):
    return [*_left(draft, name, scope), f"{name} = {name}{move(draft)}"]


def _created_there(draft, name, scope):
    pinned = draft.may_pin and draft.any_of('"cuda:0"', "0")
    device = draft.pick(
        "device",
        {"string": '"cuda"', "object": 'torch.device("cuda")', "cuda:0": not draft.bypassed and pinned},
        {"cuda:0, which no replica could use": draft.bypassed and pinned},
    )
    return [f"{name} = {value(draft, scope, f', device={device}')}"]


def _cast(draft, name, scope):
    draft.drifted = True
    call = draft.any_of(
        ".cuda().half()",
        ".double().cuda()",
        '.to("cuda", torch.float64)',
        '.to(device="cuda", dtype=torch.half)',
        ".type(torch.cuda.DoubleTensor)",
        '.type("torch.cuda.HalfTensor")',
    )
    return [f"{name} = {value(draft, scope)}{call}"]


def _typed(draft, name, scope):
    place = draft.any_of("literal", "global", "attribute" if scope.in_model else "global")
    draft.ingredients.append(f"type: {place}")
    if place == "literal" and scope.target == GPU:
        return _from_type(draft, name, scope, "torch.cuda.FloatTensor")
    chosen = f"torch.cuda.FloatTensor if {draft.use_gpu(place == 'attribute')} else torch.FloatTensor"
    kind = draft.setting("Tensor", chosen) if place == "attribute" else draft.define("Tensor", chosen)
    return _from_type(draft, name, scope, kind)


def _typed_by_flag(draft, name, scope):
    draft.drifted = True
    option, other = draft.any_of(("fp16", "HalfTensor"), ("fp64", "DoubleTensor"))
    stored = scope.in_model and draft.maybe()
    test = draft.passed(option, draft.flag(option)) if stored else draft.flag(option)
    chosen = f"torch.cuda.{other} if {test} else torch.cuda.FloatTensor"
    kind = draft.setting(f"{option}_type", chosen) if stored else draft.define(f"{option.upper()}_TYPE", chosen)
    return _from_type(draft, name, scope, kind)


def _from_type(draft, name, scope, kind):
    free = not scope.full
    text = draft.pick(
        "legacy",
        {
            "type()": f"<value>.type({kind})",
            "sizes": f"{kind}({scope.sizes}){draft.any_of('.fill_(0.3)', '.zero_()')}",
            "data": free and f"{kind}({DATA})",
            "a tensor's size": scope.peer and f"{kind}({scope.peer}{draft.any_of('.size()', '.shape')}).fill_(0.3)",
        },
        {
            "draw": draft.may_draw and f"{kind}({scope.sizes}).normal_()",
            "numpy shape as data": free and f"{kind}(np.zeros((1, 2, 3, 4)).shape)",
            "tuple as data": free and f"{kind}((1, 2, 3, 4))",
            "numpy data": f"{kind}(np.full({scope.shape}, 0.3))",
            "integers as data": free and f"{kind}([1, 2, 3, 4])",
            "starred sizes": f"{kind}(*{scope.shape}).fill_(1e4)",
        },
    )
    return [f"{name} = {text.replace('<value>', value(draft, scope)) if '<value>' in text else text}"]


def _guarded(draft, name, scope):
    at_home = scope.target == draft.home
    test = draft.pick(
        "guard",
        {
            "is_available": scope.target == GPU and "torch.cuda.is_available()",
            "is_cuda": scope.peer and f"{scope.peer}.is_cuda",
            "device type": scope.peer and f'{scope.peer}.device.type == "cuda"',
            "attribute": at_home and scope.in_model and "self",
            "global": at_home and "global",
        },
    )
    if test in ("self", "global"):
        test = draft.use_gpu(in_model=test == "self")
    made, call = value(draft, scope), move(draft)
    return draft.any_of(
        [f"{name} = {made}", *block(f"if {test}:", f"{name} = {name}{call}")],
        [f"{name} = {made}", f"{name} = {name}{call} if {test} else {name}"],
        [*block(f"if {test}:", f"{name} = {made}{call}"), *block("else:", f"{name} = {made}")],
    )


def _guarded_by_other(draft, name, scope):
    other = draft.fresh("lengths", "labels")
    argument = "torch.arange(1.0, 7.0)"
    draft.arguments[other] = draft.sent_home(argument) if draft.maybe(0.3) else argument
    return [
        *_left(draft, name, scope),
        *block(f"if {other}.is_cuda:", f"{name} = {name}.cuda()"),
        f"{name} = ({name} * {other}[:, None]).to({scope.peer}.device)",
    ]


def meet(draft, x, tensor):
    """An expression like `x`, which needs both on one device."""
    return draft.any_of(
        f"{x} + {tensor}",
        f"{x} - {tensor}",
        f"{tensor} + {x}",
        f"{x} * (1 + {tensor})",
        f"torch.add({x}, {tensor}, alpha=2)",
        f"torch.cat([{x}, {tensor}.expand(len(x), 4)], 1)[:, 2:6]" if x == "x" else f"{x} + 2 * {tensor}",
    )
