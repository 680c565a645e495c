"""Functions and methods of tensors and arrays."""

from gpulint.libraries.torch import tensors
from gpulint.libraries.words import words
from gpulint.migrate.tracing.domain.events import Backward, Called, Drew, Placed, Reshaped, Squeezed, StateWritten
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import (
    ABOUT_SCALE,
    Batch,
    BatchSize,
    Cause,
    Chance,
    Gradient,
    IsTensor,
    Marks,
    Rows,
    Sized,
    Total,
    Word,
    has,
    of_kind,
    only,
    without,
)
from gpulint.migrate.tracing.domain.values import (
    NONE,
    REST,
    Cells,
    Constant,
    Kind,
    Object,
    Part,
    Value,
    marks_in,
    opaque,
    things_in,
    union,
)
from gpulint.migrate.tracing.library import scales
from gpulint.syntax.sites import Site

_MAKERS = (
    tensors.SIZED_FACTORIES
    | tensors.NEW_METHODS
    | frozenset(tensors.LEGACY_DTYPES)
    | words("full randint randperm arange eye Tensor normal uniform random choice permutation sample rsample")
) - {"new_tensor"}
_RESHAPERS = words("view reshape expand repeat tile resize_ unflatten narrow split")
_DRAWS = (
    tensors.RANDOM_FILLS
    | words("rand randn randint randperm rand_like randn_like randint_like normal bernoulli multinomial poisson")
    | tensors.INITIALISERS
    | words("sample rsample gumbel_softmax")
)
_CUTS_GRADIENT = tensors.TO_HOST | tensors.LIKE_FACTORIES | words("detach argmax argmin long int bool eq ne tensor")
_KEEPS_IDENTITY = words("to cuda cpu float half double detach requires_grad_ view t contiguous")


def shape_of(flow: Flow, tensor: Value, site: Site) -> Value:
    axes: Cells = {axis: length_of(tensor, axis, site) for axis in (0, 1)}
    return flow.container(Kind.SEQUENCE, site, {**axes, REST: length_of(tensor, -1, site)})


def length_of(tensor: Value, axis: object, site: Site) -> Value:
    counted = scales.count(tensor.marks, axis, site)
    if counted:
        return opaque([*counted, *only(tensor.marks, Batch, Sized)])
    # Other axes differ between ranks only if batches are padded one by one.
    return opaque(each for each in of_kind(tensor.marks, Batch) if is_padded(each.loader))


def is_padded(loader: object) -> bool:
    return isinstance(loader, Object) and ("collate_fn" in loader.arguments or "torchtext" in loader.name)


def call(flow: Flow, name: str, invocation: Invocation, is_method: bool = False, draws: bool = False) -> Value:
    """A method's receiver is its first argument."""
    site, subject = invocation.site, invocation.get(0)
    if name == "backward":
        flow.emit(Backward, site, marks_in(subject))
        if invocation.get(1, "gradient").things and has(subject.marks, Rows):
            flow.emit(Called, site, "backward with a gradient")
        return NONE
    if name == "size" and is_method:
        axis = invocation.get(1, "dim")
        if not axis.things:
            return shape_of(flow, subject, site)
        return length_of(subject, axis.constant.value if axis.constant else -1, site)
    if name == "grad":  # one for each of `inputs`, whatever was summed to get them
        return opaque(
            without(invocation.marks, IsTensor, *ABOUT_SCALE) | only(marks_in(invocation.get(1, "inputs")), Rows)
        )
    if name in ("numel", "nelement"):
        return length_of(subject, None, site)
    if name in ("dim", "ndimension", "get_device", "is_tensor"):
        return opaque(())
    note_device(flow, invocation, None, "device")
    marks = _shaped(flow, name, invocation, is_method)
    if draws or name in _DRAWS:
        flow.emit(Drew, site, flow.has_gradients and not flow.networks and not has(marks, Rows))
        has_generator = bool(invocation.get(None, "generator").objects(Kind.GENERATOR))
        marks |= {Chance(site, has_generator, is_initial=bool(flow.networks) and not flow.is_running_network)}
    if name == "squeeze" and len(invocation.values) == 2 and Rows() in marks:
        flow.emit(Squeezed, site, marks)
    if name in _CUTS_GRADIENT or not flow.has_gradients:
        marks = without(marks, Gradient)
    if is_method and name in tensors.SPLITTERS:
        marks = without(marks, IsTensor)
    elif is_method and (name in tensors.TENSOR_METHODS or name in _KEEPS_IDENTITY):
        marks |= {IsTensor()}
    weights = [each for each in subject.things if _is_weight(each)]
    if weights and (name.endswith("_") or name == "reset_parameters") and name != "requires_grad_":
        flow.emit(StateWritten, site, marks)
    keeps = is_method and (name in _KEEPS_IDENTITY or name.endswith("_"))
    return Value(tuple(weights), marks) if keeps and weights else opaque(marks)


def _is_weight(thing: object) -> bool:
    return isinstance(thing, Part) or (isinstance(thing, Object) and thing.kind is Kind.WEIGHT)


def _shaped(flow: Flow, name: str, invocation: Invocation, is_method: bool) -> Marks:
    if name not in _MAKERS | _RESHAPERS:
        if name in ("to", "type_as", "type", "cuda"):
            invocation = invocation.with_arguments(invocation.get(0))
        return without(scales.after(name, invocation), Word, BatchSize)
    has_subject = is_method or name in _RESHAPERS
    subject = marks_in(invocation.get(0)) if has_subject else frozenset()
    sizes = [*invocation.positional[has_subject:], *(invocation.get(None, key) for key in ("size", "shape"))]
    lengths = [each for value in sizes for each in _items(value)]
    given = marks_in(*sizes)
    sized = {Sized(each.trail) for each in of_kind(given, BatchSize)} | _literal_size(flow, lengths)
    places = [
        index
        for index, each in enumerate(lengths)
        if has(each.marks, BatchSize) or any(total.is_count for total in of_kind(each.marks, Total))
    ]
    axis = places[0] if places and places[0] < 2 and name not in ("randint", "normal", "uniform", "choice") else None
    if name not in _RESHAPERS:
        axis = 0 if places and not is_method and axis is None else axis
        rows = (
            {Rows(axis)} if places or sized else only(subject | given, Rows) if name not in tensors.NEW_METHODS else ()
        )
        inherited = subject if name in ("sample", "rsample") else only(subject, Cause)
        return without(inherited | given, Word, BatchSize, *ABOUT_SCALE).union(sized, rows)
    marks = subject | only(given, Cause, Sized) | sized
    if sized:
        flow.emit(Reshaped, invocation.site, marks)
    first = lengths[0].constant if lengths else None
    if places:
        return scales.with_axis(marks, axis) if has(marks, Rows) else marks | {Rows(axis)}
    return marks if first and first.value == -1 and name != "repeat" else scales.with_axis(marks, None)


def _items(value: Value) -> list[Value]:
    sequences = value.objects(Kind.SEQUENCE)
    if len(sequences) == 1:
        return list(sequences[0].fields.values())
    return (
        [union(field for each in sequences for field in each.fields.values())]
        if sequences
        else [value][: bool(value.things)]
    )


def _literal_size(flow: Flow, lengths: list[Value]) -> set[Sized]:
    """A batch size that is typed again, as a tensor's first length inside a loop."""
    first = lengths[0].constant if lengths and flow.loops and not has(lengths[0].marks, BatchSize) else None
    typed = {each.value for each in flow.known.batch_sizes if isinstance(each, Constant)}
    is_building = flow.networks and not flow.is_running_network
    return {Sized((first.site,))} if first and first.site and first.value in typed and not is_building else set()


def note_device(flow: Flow, invocation: Invocation, position: int | None, name: str) -> None:
    value = invocation.get(position, name)
    if things_in(value) and (site := invocation.site_of(position, name)):
        flow.emit(Placed, site, value)
