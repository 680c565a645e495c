"""Whether a value is a sum or a mean over the batch. DDP averages gradients, which is right only for a mean."""

from dataclasses import replace
from itertools import product

from gpulint.libraries.words import words
from gpulint.migrate.tracing.domain.flow import Invocation
from gpulint.migrate.tracing.domain.marks import (
    ONE_SAMPLE,
    Mark,
    Marks,
    OneSample,
    Pairs,
    Rows,
    Scale,
    Statistic,
    Total,
    Unsure,
    has,
    of_kind,
    without,
)
from gpulint.migrate.tracing.domain.values import NONE, Constant, Value, things_in
from gpulint.syntax.sites import Site

_MOST_DEGREE = 2
_SUMS = words("sum nansum dot vdot trace count_nonzero")
_MEANS = words("mean nanmean average")
_OTHER_REDUCTIONS = words("norm vector_norm std var max min median amax amin logsumexp prod")
_CURVED = words("log log2 log10 log1p exp sigmoid tanh softplus")
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0, "reciprocal": -1.0}
_PRODUCTS = words("mm matmul")
_SHUFFLERS = words("permute movedim einsum rearrange stack pad_sequence pad_packed_sequence expand repeat")
OPERATORS = {"mul": "*", "mul_": "*", "div": "/", "div_": "/", "true_divide": "/"}


def _totals(marks: Marks) -> list[Total]:
    return [each for each in of_kind(marks, Total) if not each.is_count]


def _is_guess(mark: Mark) -> bool:
    return isinstance(mark, Total) and mark.is_guess


def count(marks: Marks, axis: object, site: Site) -> list[Mark]:
    """Of the length of an axis. With `axis` None, of the number of elements."""
    axes = {each.axis for each in of_kind(marks, Rows)}
    if axes and (axis is None or axes == {axis}):
        return [Total(1, site, is_count=True)]
    is_possible = axis in (0, 1) and axes & {None, axis}
    return [Total(1, site, is_count=True, is_guess=axis == 1)] if is_possible else []


def with_axis(marks: Marks, axis: int | None) -> Marks:
    return frozenset(replace(each, axis=axis) if isinstance(each, Rows) else each for each in marks)


def transposed(marks: Marks) -> Marks:
    flipped = {0: 1, 1: 0, None: None}
    return frozenset(replace(each, axis=flipped[each.axis]) if isinstance(each, Rows) else each for each in marks)


def per_sample(marks: Marks) -> Marks:
    """Of a tensor that has rows, whatever totals went into it."""
    if not has(marks, Rows):
        return marks
    return without(marks, Total) | {Statistic(each.site) for each in _totals(marks)}


def operate(operator: str, left: Marks, right: Marks, site: Site) -> Marks:
    if operator in ("*", "/", "//") and any(each.is_guess for each in of_kind(left | right, Total)):
        if operator != "*" and any(each.degree > 0 for each in _totals(left)):
            right |= {Unsure(site)}
        else:
            left, right = (frozenset(each for each in side if not _is_guess(each)) for side in (left, right))
    both = left | right
    ones, others = of_kind(left, Scale), of_kind(right, Scale)
    if operator == "@":
        return multiply_matrices(left, right, site)
    if operator == "**" and not has(left, Rows):
        exponent = getattr(getattr(site.node, "right", None), "value", None)
        return _raised(both, exponent, site)
    if operator not in ("*", "/", "//") or not others or (operator == "*" and not ones):
        return per_sample(both)
    sign = 1 if operator == "*" else -1
    result: set[Mark] = set()
    for one, other in product(ones or [Total(0, site, is_count=True)], others):
        degree = max(-_MOST_DEGREE, min(_MOST_DEGREE, one.degree + sign * other.degree))
        rows = next((each for each in (one, other) if isinstance(each, Rows)), None)
        totals = [each for each in (one, other) if isinstance(each, Total)]
        measured = [each for each in totals if not each.is_count]
        if rows is not None:
            result.add(replace(rows, degree=degree))
        else:
            result.add(Total(degree, measured[0].site if sign < 0 and measured else site, not measured))
        if measured and (rows is not None or len(measured) > 1 or (sign < 0 and other in measured)):
            result.add(Statistic(site))
    return without(both, Scale) | result


def multiply_matrices(left: Marks, right: Marks, site: Site) -> Marks:
    axes = [{each.axis for each in of_kind(side, Rows)} for side in (left, right)]
    return per_sample(left | right) | ({Pairs(site)} if axes in ([{0}, {1}], [{1}, {0}]) else set())


def _curved(marks: Marks, site: Site) -> Marks:
    curved = {replace(each, degree=0, site=site) for each in of_kind(marks, Total)}
    return without(marks, Total) | curved | {Statistic(site)}


def _raised(marks: Marks, exponent: object, site: Site) -> Marks:
    """The square of a norm is a plain sum again."""
    if not isinstance(exponent, int | float):
        return _curved(marks, site) if _totals(marks) else marks
    raised = {replace(each, degree=each.degree * exponent, site=site) for each in of_kind(marks, Total)}
    return without(marks, Total) | raised | {Statistic(site) for each in _totals(marks) if not each.degree}


def of_one_sample(marks: Marks) -> Marks:
    """Whatever is summed within a sample, the result is one of the batch's rows."""
    return without(marks, Total).union([Rows()] if _totals(marks) else [])


def over_samples(marks: Marks, site: Site) -> Marks:
    """Of a sum whose terms come from one sample each."""
    degree = min((each.degree for each in of_kind(marks, Rows)), default=0)
    return without(marks, Scale, OneSample) | {Total(degree + 1, site)} if ONE_SAMPLE in marks else marks


def of_loss(marks: Marks, arguments: dict[str, Value], site: Site) -> Marks:
    reduction = _reduction_of(arguments)
    if not has(marks, Rows):
        return _curved(marks, site) if _totals(marks) else marks
    marks = per_sample(marks)
    if reduction == "none":
        return marks
    weights = (arguments.get(name, NONE) for name in ("weight", "ignore_index"))
    if reduction != "sum" and any(each.things != NONE.things for each in weights):  # it divides by their sum
        marks |= {Statistic(site)}
    degrees = (0, 1) if reduction is None else (int(reduction == "sum"),)
    return without(marks, Scale) | {Total(degree, site) for degree in degrees}


def _reduction_of(arguments: dict[str, Value]) -> str | None:
    """None if an option decides it."""
    for name, when_false in (("reduce", "none"), ("size_average", "sum"), ("reduction", "")):
        if name in arguments:
            constant = arguments[name].constant
            if constant is None:
                return None
            if name == "reduction" or constant.value is False:
                return when_false or str(constant.value)
    return "mean"


def after(name: str, call: Invocation) -> Marks:
    """Of a function of tensors or arrays. A method's receiver is its first argument."""
    marks, site = call.marks, call.site
    first, second = (call.with_arguments(call.get(position)).marks for position in (0, 1))
    if not has(marks, Scale):
        return marks
    if name in OPERATORS:
        return operate(OPERATORS[name], first, second, site)
    if name in _PRODUCTS:
        return multiply_matrices(first, second, site)
    if name in _SUMS | _MEANS | _OTHER_REDUCTIONS:
        return _reduced(name, call)
    if name in (*_POWERS, "pow") and _totals(first) and not has(first, Rows):
        return _raised(marks, _POWERS.get(name, getattr(call.get(1).constant, "value", None)), site)
    if name in ("stack", "cat") and ONE_SAMPLE in marks:
        return without(marks, OneSample)
    if name in _CURVED and _totals(first) and not has(first, Rows):
        return _curved(marks, site)
    if name in ("cdist", "pdist") and has(first, Rows):
        return per_sample(marks) | {Statistic(site) if name == "cdist" else Pairs(site)}
    axes = [constant and constant.value for constant in (each.constant for each in call.positional[1:])]
    if name == "t" or (name in ("transpose", "swapaxes") and set(axes) == {0, 1}):
        return transposed(marks)
    if name == "permute" and 0 in axes[:2]:
        return marks if axes[0] == 0 else transposed(marks) if axes[0] == 1 else with_axis(marks, None)
    if name in _SHUFFLERS or (name in ("transpose", "unsqueeze") and (0 in axes or not axes)):
        return with_axis(per_sample(marks), None)
    return per_sample(marks)


def _degree_of_norm(call: Invocation) -> float:
    order = getattr(call.get(1, "p" if "p" in call.named else "ord").constant, "value", 2)
    return 1 / order if isinstance(order, int | float) and order else 0.5


def _reduced(name: str, call: Invocation) -> Marks:
    marks, site = call.marks, call.site
    if not has(marks, Rows):
        return marks
    position = {"norm": 2, "vector_norm": 2, "dot": None, "vdot": None}.get(name, 1)
    given = things_in(call.get(position, "dim"), call.get(None, "axis"))
    axes = {each.value for each in given if isinstance(each, Constant)}
    is_whole = not given or axes == {None}
    kind = "sum" if name in _SUMS else "mean" if name in _MEANS else ""
    result: set[Mark] = set()
    for rows in of_kind(marks, Rows):
        if is_whole or (rows.axis is not None and rows.axis in axes):
            result.add(Total(rows.degree + (_degree_of_norm(call) if "norm" in name else kind == "sum"), site))
            result |= {Unsure(site)} if kind and rows.reduced_by not in ("", kind) else set()
            result |= set() if kind or "norm" in name else {Statistic(site)}
        else:
            result.add(replace(rows, reduced_by=kind) if rows.axis is None and kind and axes & {0, 1} else rows)
    return without(per_sample(marks), Scale) | result
