"""How many dimensions a loader's batches have, where the code that makes the data shows it."""

from collections.abc import Iterator

from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.values import Value, contents_of, options_of
from gpulint.libraries.torch import data, samplewise
from gpulint.semantic.local.reaching import assigned_value, binding_of
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

Keys = tuple[object, ...]
"""The positions and names that pick one field of a sample."""
_DEEPEST = 12


def batch_ranks(loader: Invocation, keys: Keys) -> Iterator[int | None]:
    """One for each dataset that it may read. None where the code does not show it."""
    return _of_dataset(loader.get(0, "dataset"), loader.site_of(0, "dataset"), keys)


def _of_dataset(value: Value | None, site: Site, keys: Keys) -> Iterator[int | None]:
    for each in options_of(value) if value else (None,):
        if not isinstance(each, Instance) or (built := each.built_with) is None:
            yield _rank(site, keys)
        elif each.cls is not None and (method := each.cls.method("__getitem__")):
            returns = [node.value for node in nodes.walk(method.node) if isinstance(node, nodes.Return) and node.value]
            ranks = [_rank(method.at(node), keys, each) for node in returns] or [None]
            yield from (None if rank is None else rank + 1 for rank in ranks)
        elif each.library.endswith(".TensorDataset") and len(keys) == 1 and isinstance(keys[0], int):
            yield None if built.open else _rank(built.site_of(keys[0] % (len(built.arguments) or 1)))
        elif each.library in data.INDEXED_DATASETS and (inner := built.get(0, "dataset")) is not None:
            parts = contents_of(inner) if each.library.endswith(".ConcatDataset") else ()
            for part in parts or [inner]:
                yield from _of_dataset(part, built.site_of(0, "dataset"), keys)
        else:
            yield None


def _rank(site: Site, keys: Keys = (), owner: Instance | None = None, depth: int = 0) -> int | None:
    """`owner` is the dataset in whose method the expression stands."""

    def of(part: nodes.Expr | None, keys: Keys = keys) -> int | None:
        return _rank(site.at(part), keys, owner, depth + 1) if part and depth < _DEEPEST else None

    node = site.node
    if isinstance(node, nodes.Constant):
        return 0 if isinstance(node.value, (int, float)) else None
    if isinstance(node, (nodes.Name, nodes.Attribute)):
        source = _source(site, owner) if depth < _DEEPEST else None
        return _rank(source, keys, owner, depth + 1) if source else None
    if isinstance(node, nodes.DictDisplay) and keys:
        fields = {getattr(key, "value", ...): value for key, value in zip(node.keys, node.values, strict=True)}
        return of(fields.get(keys[0]), keys[1:])
    if isinstance(node, nodes.Display) and node.kind == "tuple" and keys:
        return of(dict[object, nodes.Expr](enumerate(node.items)).get(keys[0]), keys[1:])
    if isinstance(node, (nodes.Display, nodes.Comprehension)):
        rank = of(node.element if isinstance(node, nodes.Comprehension) else next(iter(node.items), None))
        return None if rank is None else rank + 1
    if isinstance(node, nodes.Binary) and node.operator != "@":
        return max(of(node.left) or 0, of(node.right) or 0) or None
    if isinstance(node, nodes.Subscript):
        if isinstance(node.index, nodes.Slice):
            return of(node.value)
        is_one = of(node.index, ()) == 0 or (owner is not None and isinstance(node.index, nodes.Name))
        return rank - 1 if is_one and (rank := of(node.value)) else None
    if not isinstance(node, nodes.Call):
        return None
    name, is_function = nodes.last_name(node), qualified_name(site).startswith(("torch.", "numpy."))
    is_method = isinstance(node.function, nodes.Attribute) and not is_function
    subject = getattr(node.function, "value", None) if is_method else next(iter(node.arguments), None)
    rest = node.arguments if is_method else node.arguments[1:]
    if name == "zip" and keys:
        return of(dict[object, nodes.Expr](enumerate(node.arguments)).get(keys[0]), keys[1:])
    if name in samplewise.SAME_RANK:
        return of(subject)
    if name in samplewise.FLAT or (name == "flatten" and not rest and not node.keywords):
        return 1
    if name in ("view", "reshape"):
        return _count(rest)
    if name == "unsqueeze":
        return None if (rank := of(subject)) is None else rank + 1
    if is_function and (name in samplewise.FILLED or name in samplewise.RANDOM or name == "normal"):
        size = node.keyword("size")
        return _count(
            [size.value] if size else node.arguments[-1:] if name in ("randint", "normal") else node.arguments
        )
    return None


def _count(sizes: list[nodes.Expr]) -> int | None:
    """Given as a tuple or one by one."""
    sizes = next((each.items for each in sizes if isinstance(each, nodes.Display)), sizes)
    is_open = any(isinstance(each, nodes.Starred) for each in sizes)
    is_shape = len(sizes) == 1 and nodes.last_name(sizes[0]) in ("shape", "size")
    return None if is_open or is_shape else len(sizes) or None


def _source(variable: Site, owner: Instance | None) -> Site | None:
    """What a variable was given, or a dataset's field or constructor argument."""
    name, binding = nodes.dotted(variable.node) or "", binding_of(variable)
    init = owner.cls.method("__init__") if owner and owner.cls else None
    if binding is None and init and name.startswith("self."):
        variable, body = init, nodes.walk(init.node)
        stores = [each for each in body if isinstance(each, nodes.Assign) and assigned_value(each, name)]
        binding = stores[0] if len(stores) == 1 else None
    if isinstance(binding, nodes.Assign):
        value = assigned_value(binding, name)
        return variable.at(value) if value else None
    function = variable.function
    if isinstance(binding, nodes.Parameter) and function and init and function is init.node and owner:
        position, built = function.parameters.index(binding) - 1, owner.built_with
        return built.site_of(position, name) if built and position >= 0 and built.get(position, name) else None
    return None
