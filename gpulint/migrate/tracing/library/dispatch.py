"""Chooses what a call outside the project does."""

import sys

from gpulint.libraries import python
from gpulint.libraries.names import last_part
from gpulint.libraries.others import RECORDS
from gpulint.libraries.torch.cuda import DEVICE_SETTERS
from gpulint.libraries.torch.tensors import LOSS_FUNCTIONS
from gpulint.libraries.words import words
from gpulint.migrate.tracing.domain.events import Called, Changed, Unfollowed
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import (
    ONE_SAMPLE,
    Batch,
    BatchSize,
    Cause,
    Clock,
    Compared,
    Gradient,
    Marks,
    Output,
    Rows,
    Weights,
    Word,
    has,
    only,
    without,
)
from gpulint.migrate.tracing.domain.values import (
    CONTAINERS,
    NONE,
    NOTHING,
    UNKNOWN,
    Computed,
    Constant,
    Function,
    Kind,
    Object,
    Option,
    Value,
    marks_in,
    one,
    opaque,
    things_in,
    union,
    words_in,
)
from gpulint.migrate.tracing.library import containers, files, networks, reflection, scales, tensors, training
from gpulint.syntax import nodes

_CLOCKS = (
    python.CLOCKS
    | python.PER_PROCESS_NAMES
    | words("time.strftime time.localtime time.ctime time.asctime time.gmtime time.time_ns os.urandom")
    | words("datetime.datetime.today datetime.datetime.utcnow datetime.date.today")
) - words("io.BytesIO io.StringIO")
_CONFIG_READERS = words("json.load omegaconf.OmegaConf.load tomllib.load toml.load tyro.cli")
_RETURN_ARGUMENT = words("torch.compile torch.jit.script torch.autograd.Variable copy.copy typing.cast") | words(
    "spectral_norm weight_norm", "torch.nn.utils."
)
_ELSEWHERE = python.PROCESS_STARTERS | words("Thread imap imap_unordered apply_async register")
"""They run their function in another thread or process, or at exit."""
_NETWORK_MAKERS = ("torch.hub.load", "torch.load", "torch.jit.", "torch.optim.", "torch.distributions.")
_GRADIENT_SCALERS = words("torch.cuda.amp.GradScaler torch.amp.GradScaler torch.GradScaler")
_ARRAY_PACKAGES = ("torch", "numpy", "math", "einops")
_DEVICE_TAKERS = DEVICE_SETTERS | words("torch.cuda.device torch.set_default_device torch.cuda.synchronize")
DATA_PARALLEL = "torch.nn.DataParallel"


def function(flow: Flow, name: str, call: Invocation) -> Value:
    flow.emit(Called, call.site, name)
    for family in (containers.function, reflection.function, training.chance, _settings):
        if (result := family(flow, name, call)) is not None:
            return result
    first, last = call.get(0), last_part(name)
    if name in python.EXITS:
        flow.ended = "exit"
        return NOTHING
    if name == "functools.partial":
        return containers.partial(call)
    if name == "len":
        return _length(flow, first, call)
    if (
        name in ("int", "float")
        and first.things
        and all(isinstance(e, Option | Constant | Computed) for e in first.things)
    ):
        return first
    if name != "print":
        networks.escape(flow, call)
    if name == DATA_PARALLEL or name in _RETURN_ARGUMENT:
        return _same_object(flow, name, call)
    if name == "copy.deepcopy":
        return networks.copy_of(flow, first, call, {})
    if name == "torch.nn.data_parallel":
        return flow.call(first, call.with_arguments(call.get(1, "inputs")))
    if name.startswith("torch.utils.checkpoint."):
        return networks.checkpoint(flow, call)
    if name in _DEVICE_TAKERS or name in ("torch.device", "torch.load"):
        tensors.note_device(flow, call, *((1, "map_location") if last == "load" else (0, "device")))
    if name == "torch.device":
        return UNKNOWN
    marks = files.of_function(flow, name, call) | ({Clock(call.site)} if name in _CLOCKS else set())
    if last not in _ELSEWHERE and not training.is_loader(name):
        marks |= _call_back(flow, call)
    result = _result(flow, name, call)
    return Value(result.things, without(result.marks, Cause)) if files.reads_content(name) else result.marked(marks)


def _settings(flow: Flow, name: str, call: Invocation) -> Value | None:
    if name in _CONFIG_READERS or (name.startswith("yaml.") and "load" in name):
        return one(Option(()), only(call.marks, Cause))
    if name in RECORDS or last_part(name) in ("Munch", "EasyDict", "munchify"):
        made = Object(Kind.MAPPING, call.site, "record")
        containers.update(flow, made, call)
        return one(made)
    return None


def _length(flow: Flow, sized: Value, call: Invocation) -> Value:
    for own in sized.objects(Kind.INSTANCE):
        flow.call_method(one(own), "__len__", call.with_arguments())
    if sized.objects(Kind.SEQUENCE) and ONE_SAMPLE in marks_in(sized):
        return tensors.length_of(opaque(marks_in(sized) | {Rows()}), 0, call.site)
    if sized.objects(*CONTAINERS, Kind.LOADER, Kind.INSTANCE):
        return opaque(only(sized.marks, Cause))
    return tensors.length_of(sized, 0, call.site).marked(without(only(sized.marks, Cause), Batch, Output))


def _same_object(flow: Flow, name: str, call: Invocation) -> Value:
    given = call.get(name == "typing.cast", "module")
    for module in given.objects(Kind.MODULE, Kind.FOREIGN):
        flow.emit(Changed, call.site, module)
    return given if given.things else UNKNOWN


def _call_back(flow: Flow, call: Invocation) -> Marks:
    """A library may call any function that it is given."""
    given = [each for each in things_in(*call.values) if isinstance(each, Function)]
    return only(marks_in(*(flow.call(one(each), call.with_arguments()) for each in given)), Cause)


def _result(flow: Flow, name: str, call: Invocation) -> Value:
    top, last = name.partition(".")[0], last_part(name)
    if training.is_loader(name):
        loader = Object(Kind.LOADER, call.site)
        training.make_loader(flow, loader, name, call)
        return one(loader)
    if name.startswith("torchtext.") and name.endswith(("Iterator.splits", "Iterator.iters")):
        loaders = [Object(Kind.LOADER, call.site) for _ in range(3)]
        for loader in loaders:
            training.make_loader(flow, loader, name, Invocation(call.site, [UNKNOWN], call.named))
        return containers.sequence(flow, call.site, list(map(one, loaders)))
    if name == f"torch.nn.{last}" and (last[0].isupper() or last == "?"):
        return networks.make(flow, name, call)
    if name.startswith("torch.nn.functional.") and (last in LOSS_FUNCTIONS or last.endswith("_loss")):
        return opaque(scales.of_loss(without(call.marks, Word), call.named, call.site))
    if name.startswith(_NETWORK_MAKERS) or name in _GRADIENT_SCALERS:
        made = foreign(flow, name, call)
        if training.is_optimizer(name):
            training.make_optimizer(flow, made.objects(Kind.FOREIGN)[0], call)
        return made
    if top in _ARRAY_PACKAGES and "utils.data" not in name:
        return tensors.call(flow, last, call)
    if name in ("float", "int", "round", "bool", "str"):
        return opaque(without(call.marks, Gradient) | words_in(*call.values))
    if name in ("min", "max", "sum", "abs", "any", "all"):
        marks = scales.over_samples(call.marks, call.site) if name == "sum" else call.marks
        is_choice = name in ("min", "max") and len(call.positional) > 1 and has(marks, Batch) and not has(marks, Rows)
        return containers.in_order(flow, opaque(marks).marked([Compared(call.site)] * is_choice))
    if top == name or top in sys.stdlib_module_names or has(call.marks, Rows):
        return opaque(call.marks | words_in(*call.values))
    return foreign(flow, name, call)


def foreign(flow: Flow, name: str, call: Invocation) -> Value:
    made = Object(Kind.FOREIGN, call.site, name, made=flow.now())
    made.arguments.update(call.by_place)
    flow.emit(Changed, call.site, made)
    is_distribution = "distributions" in name
    return one(made, (call.marks if is_distribution else only(call.marks, Cause, Word)) | words_in(*call.values))


def unknown_call(flow: Flow, callee: Value, call: Invocation) -> Value:
    networks.escape(flow, call)
    marks = callee.marks | call.marks | _call_back(flow, call)
    return opaque(without(marks, Word, BatchSize)) if has(marks, Rows) else foreign(flow, "", call).marked(callee.marks)


def note_move(flow: Flow, name: str, call: Invocation) -> None:
    if name in ("to", "cuda"):
        flow.emit(Called, call.site, name)
        tensors.note_device(flow, call, 0, "device")


def method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    """Of a tensor, a string, a path, or an object of another library's."""
    if name in ("parse_args", "parse_known_args", "parse_intermixed_args"):
        options = one(Option((), call.site))
        return containers.sequence(flow, call.site, [options, UNKNOWN]) if "known" in name else options
    if name == "add_argument":
        _note_default(flow, call)
        return NONE
    if name == "get" and receiver.all_of(Option):
        return union([flow.attribute(receiver, call.get(0).text or "?", call.site), call.get(1)])
    if name in ("copy", "clone", "freeze") and receiver.all_of(Option):
        return receiver
    if name in ("items", "values") and not receiver.objects(Kind.FOREIGN):
        entry = flow.attribute(receiver, "?", call.site)
        pair = containers.sequence(flow, call.site, [UNKNOWN, entry])
        return flow.bag(Kind.SEQUENCE, call.site, pair if name == "items" else entry)
    flow.emit(Unfollowed, call.site, name)
    networks.escape(flow, call)
    marks = files.of_method(flow, receiver, name, call)
    if name not in _ELSEWHERE and not any("Pool" in each.name for each in receiver.objects(Kind.FOREIGN)):
        marks |= _call_back(flow, call)
    whole = Invocation(call.site, [receiver, *call.positional], call.named, call.others)
    if has(whole.marks, Rows, Gradient, Output) and name != "format":
        return tensors.call(flow, name, whole, is_method=True).marked(marks)
    result = tensors.call(flow, name, whole, is_method=True)
    return result.marked(marks | only(whole.marks, Word) | words_in(*whole.values))


def foreign_method(flow: Flow, owner: Object, held_as: Value, name: str, call: Invocation) -> Value:
    if name == "step":
        return training.step(flow, owner, call)
    if name == "add_param_group":
        training.note_optimizer(flow, owner, call.get(0, "param_group"))
    if owner.name in _GRADIENT_SCALERS:
        return call.get(0) if name == "scale" else UNKNOWN
    result = method(flow, held_as, name, call)
    if owner.is_network or has(call.marks, Rows):
        return result.marked([Output(), *([Weights(owner)] if flow.has_gradients else [])])
    is_plain = result.things == UNKNOWN.things and not has(result.marks, Rows)
    return foreign(flow, f"{owner.name}.{name}", call).marked(result.marks) if is_plain else result


def _note_default(flow: Flow, call: Invocation) -> None:
    flags = sorted((each.text or "" for each in call.positional), key=lambda flag: not flag.startswith("--"))
    name = call.get(None, "dest").text or next(iter(flags), "").lstrip("-").replace("-", "_")
    is_optional = isinstance(call.site.node, nodes.Call) and not call.named.keys() & {"required", "action"}
    flow.trace.defaults[name] = call.named.get("default", NONE if is_optional else UNKNOWN)
