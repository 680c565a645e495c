"""Functions that make new tensors."""

from gpulint.analysis.domain.events.devices import Form
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Invocation, Tensor
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Const,
    Count,
    Device,
    Items,
    Kind,
    Number,
    Rank,
    Thing,
    Value,
    is_none,
)
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch import tensors
from gpulint.semantic.local.numbers import is_python_number


def legacy_type(name: str) -> str | None:
    """`FloatTensor` for `torch.FloatTensor` and `torch.cuda.FloatTensor`."""
    package, _, last = name.rpartition(".")
    return last if package in ("torch", "torch.cuda") and last in tensors.LEGACY_DTYPES else None


def make_tensor(flow: Flow, name: str, call: Invocation) -> Value | None:
    """The result of calling a factory, or None if `name` is none."""
    package, _, api = name.rpartition(".")
    is_legacy = legacy_type(name) is not None or name == "torch.Tensor"
    if not is_legacy and (package != "torch" or (api not in tensors.FACTORIES and api != "from_numpy")):
        return None
    first = call.get(0, "data")
    if api in tensors.DATA_FACTORIES and type(first) is Thing and is_python_number(call.site_of(0, "data")):
        first = Number()
    holds_given = is_legacy or api in (*tensors.DATA_FACTORIES, "full", "from_numpy")
    marks = history(call.arguments) if holds_given else frozenset()
    size = _size(api, call)
    for each in call.arguments if api == "arange" else size or ():
        if type(each) is Thing and each.handed is not None:
            each.handed.is_size = True
    if size and isinstance(size[0], Const) and size[0].sure and len(size) > 1:
        marks |= {Mark(Trait.BATCH, call.site, size[0])}
    if size and any(each.marked(Trait.RANKED) for each in size if each.marks):
        marks |= {Mark(Trait.UNEVEN, call.site)}
    given = call.keywords.get("device")
    if given is not None and not (isinstance(given, Const) and is_none(given) and given.sure):
        named_by = call.site_of(None, "device")
        device = devices.parse_device(flow, given, named_by, call)
        device = devices.place(flow, Form.KEYWORD, device, call, None, named_by, api)
    elif package == "torch.cuda":
        device = Device(Kind.CUDA, None, call.site)
        device = devices.place(flow, Form.LEGACY_CONSTRUCTOR, device, call, None, None, api)
    elif isinstance(out := call.keywords.get("out"), Tensor) and out.device is not None:
        device = out.device
    elif flow.context.default_device_set:
        device = ELSEWHERE
    elif _may_pass_device(call) or (api in tensors.DATA_FACTORIES and not _is_host_data(first)):
        device = (first.device if isinstance(first, Tensor) and not call.open else None) or ELSEWHERE
    else:
        device = devices.place(flow, Form.DEFAULT, Device(Kind.CPU, site=call.site), call, None, None, api)
    return Tensor(_is_scalar(api, first, size), marks=marks, device=device)


def _may_pass_device(call: Invocation) -> bool:
    keywords = getattr(call.site.node, "keywords", ())
    return "out" in call.keywords or (call.open and any(keyword.name is None for keyword in keywords))


def _is_host_data(value: Value | None) -> bool:
    return isinstance(value, (Const, Number, Items, Rank, Count)) or (isinstance(value, Thing) and value.array)


def _size(api: str, call: Invocation) -> list[Value] | None:
    if api in tensors.SIZE_POSITION and call.arguments:
        given = [call.keywords.get("size") or call.arguments[tensors.SIZE_POSITION[api]]]
    elif api in tensors.SIZED_FACTORIES:
        given = call.arguments or [call.keywords.get("size") or Thing()]
    else:
        return None
    return given[0].items if isinstance(given[0], Items) and given[0].exact else given


def _is_scalar(api: str, first: Value | None, size: list[Value] | None) -> bool | None:
    if api not in tensors.DATA_FACTORIES:
        return size == []
    if isinstance(first, Tensor):
        return first.scalar
    if isinstance(first, Items):
        return False
    return True if isinstance(first, (Const, Number, Rank, Count)) else None
