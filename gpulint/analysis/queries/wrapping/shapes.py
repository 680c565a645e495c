"""Where the batch is after a tensor is reshaped, indexed or made."""

from msgspec.structs import replace

from gpulint.analysis.queries.wrapping.layouts import (
    Arguments,
    Batch,
    Group,
    Layout,
    Plain,
    Samples,
    Shared,
    UnprovedError,
    integer,
    is_setting,
    require,
)
from gpulint.syntax import nodes

RESHAPES = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "permute", "t", "expand", "repeat")


def of_size(sizes: list[Layout]) -> Batch | Shared:
    counts = [position for position, each in enumerate(sizes) if isinstance(each, Samples)]
    require(len(counts) < 2 and all(isinstance(each, (Plain, Samples)) for each in sizes))
    if counts:
        return Batch(len(sizes), axis=counts[0])
    is_whole_shape = sizes == [Plain(may_be_tensor=True)]
    return Shared(None if is_whole_shape else len(sizes), sizes[:1] == [Plain(1)])


def reshaped(name: str, subject: Batch, given: Arguments) -> Batch:
    axis = subject.axis
    if name in ("view", "reshape"):
        first, *others = given.spread
        require(axis == 0 and first == Samples())  # a row of `view(-1, width)` may span several samples
        require(all(isinstance(each, Plain) for each in others))
        return Batch(len(others) + 1, is_given=subject.is_given)
    if name == "flatten":
        start = subject.dimension(given.get(0, "start_dim"))
        require(start > axis and given.get(1, "end_dim") in (None, Plain(-1)))
        return replace(subject, rank=start + 1, is_exact=subject.is_exact or integer(given.get(0, "start_dim")) > 0)
    if name == "squeeze":
        return without(subject, [subject.other_dimension(given.get(0, "dim"))])
    if name == "unsqueeze":
        longer = replace(subject, rank=subject.rank + 1)
        return replace(longer, axis=axis + (longer.dimension(given.get(0, "dim")) <= axis))
    if name in ("transpose", "t"):
        a, b = (0, 1) if name == "t" else (subject.dimension(given.get(each, f"dim{each}")) for each in (0, 1))
        return replace(subject, axis={a: b, b: a}.get(axis, axis), rank=max(subject.rank, a + 1, b + 1))
    sizes = given.spread
    if name == "permute":
        order = [integer(each) % len(sizes) for each in sizes]
        require(axis in order)
        return Batch(len(sizes), axis=order.index(axis), is_given=subject.is_given)
    require(len(sizes) == subject.rank > axis and all(map(is_setting, sizes[:axis] + sizes[axis + 1 :])))
    require(sizes[axis] in ((Plain(1),) if name == "repeat" else (Plain(-1), Samples())))
    return subject


def reshaped_table(name: str, subject: Shared, given: Arguments) -> Batch | Shared:
    if name in ("expand", "repeat", "view", "reshape"):
        result = of_size(given.spread)
        if isinstance(result, Batch):  # every sample must get the same copy
            is_new = subject.rank is not None and subject.rank < result.rank
            require(name in ("expand", "repeat") and (result.axis == 0 and (is_new or subject.starts_with_one)))
            return result
        return Shared(result.rank, result.starts_with_one and name != "repeat")
    require(all(map(is_setting, given.values)))
    if name == "unsqueeze":
        starts_with_one = subject.starts_with_one or given.get(0, "dim") == Plain(0)
        return Shared(None if subject.rank is None else subject.rank + 1, starts_with_one)
    return Shared(subject.rank if name in ("t", "transpose", "permute") else None)


def without(subject: Batch, dimensions: list[int]) -> Batch:
    rank = max(subject.rank, max(dimensions) + 1) - len(dimensions)
    return replace(subject, rank=rank, axis=subject.axis - sum(each < subject.axis for each in dimensions))


def indexed(subject: Batch | Shared, parts: list[nodes.Expr], indices: list[Layout]) -> Batch | Shared:
    """`indices` holds the layout of each part, and for a slice a group of its bounds."""
    require(all(map(is_setting, indices)))
    kinds = [_kind(part, index) for part, index in zip(parts, indices, strict=True)]
    change = kinds.count("new") - kinds.count("one")
    if isinstance(subject, Shared):
        starts_with_one = kinds[0] == "new" or (subject.starts_with_one and kinds[0] in ("all", "some"))
        return Shared(None if subject.rank is None else subject.rank + change, starts_with_one)
    taken = sum(each in ("all", "some", "one") for each in kinds)
    rank = subject.rank if subject.is_exact else max(subject.rank, taken + ("..." in kinds))
    if "..." in kinds:
        at = kinds.index("...")
        kinds[at : at + 1] = ["all"] * (rank - taken)
    old = new = 0
    for kind in [*kinds, *["all"] * rank]:
        if kind != "new" and old == subject.axis:
            require(kind == "all")
            return replace(subject, rank=rank + change, axis=new)
        old, new = old + (kind != "new"), new + (kind != "one")
    raise UnprovedError


def _kind(part: nodes.Expr, index: Layout) -> str:
    if isinstance(part, nodes.Slice):
        return "..." if part.is_ellipsis else "some" if part.bounds else "all"
    require(not isinstance(index, Group) and index != Plain(may_be_tensor=True))
    return "new" if index == Plain(None) else "one"
