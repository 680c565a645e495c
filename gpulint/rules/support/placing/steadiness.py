"""Whether a layer stays what its constructor made it.

A layer shows where its input is only while it refuses a CPU tensor. A wrapper, a hook or a replacement may accept one.
"""

from collections.abc import Iterator

from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.models import has_own_weights, is_module, parts_of
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Value, options_of
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.callers import belongs_to_another_class, is_self_of_another_class
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.names import last_part
from gpulint.libraries.strategies import WRAPPERS
from gpulint.libraries.words import words
from gpulint.semantic.everywhere.mentions import is_mentioned, modules_mentioning
from gpulint.semantic.everywhere.reflection import is_options
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.bindings import is_bound, targets_named, values_of
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import name_at, qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 4
_HOOKS = words(
    "register_forward_pre_hook register_module_forward_pre_hook _forward_pre_hooks fully_shard dispatch_model "
    "load_checkpoint_and_dispatch cpu_offload_with_hook disk_offload add_hook_to_module attach_align_device_hook "
    "attach_align_device_hook_on_blocks attach_execution_device_hook"
)
_WRAPS = frozenset({*map(last_part, WRAPPERS), "prepare", "prepare_model"})
_SETTERS = words("setattr __setattr__ add_module register_module set_submodule")
_TABLES = words("_modules __dict__")
_FILLS = words("append insert extend update pop")
_RESHAPES = words("view reshape squeeze unsqueeze flatten permute transpose contiguous")
_Layer = tuple[Class | None, str]
"""An attribute, and the class that has it if that is known."""


def calls_steady_layers(trace: Trace, frame: Frame) -> bool:
    """Of the layers that the function reaches through `self`, down to those of its children."""
    known = trace.once(_frames_judged)
    if frame not in known:
        owner, function = frame.receiver, frame.method.function
        used = set(_layers_used(trace, owner, function.node.name, 0)) if owner and function else set()
        known[frame] = not used or (
            not trace.once(_hooks_layers) and all(_is_steady(trace, cls, name) for cls, name in used)
        )
    return known[frame]


def enters_steady_layer(trace: Trace, frame: Frame, variable: str) -> bool:
    """One such layer with weights settles where the variable is, whatever becomes of the others."""
    owner, function = frame.receiver, frame.function
    if owner is None or function is None or trace.once(_hooks_layers):
        return False
    found = occurrences_in(function.node)
    bound = targets_named(found, variable)
    first = found.assignment_to(bound[0]) if bound else None
    for name, layer in list(owner.fields.items()):
        for use in found.fields(name) if all(_has_weights(trace, each, 0) for each in options_of(layer)) else ():
            call = found.call_of(use) or found.call_of(found.parents[use])
            if call is None or not call.arguments or _root_of(call.arguments[0]) != variable:
                continue
            around = nodes.enclosing_statements(function.site.module, call.start)
            if (bound and (first is None or first.value is not call)) or any(isinstance(e, nodes.If) for e in around):
                continue
            used = {(owner.cls, name), *_layers_inside(trace, layer, _method_called(found, use), 1)}
            if all(_is_steady(trace, *each) for each in used):
                return True
    return False


def _has_weights(trace: Trace, layer: Value, depth: int) -> bool:
    if not isinstance(layer, Instance) or depth > _DEEPEST:
        return False
    if layer.cls.has_layers if layer.cls else has_own_weights(layer):
        return True
    return any(_has_weights(trace, each, depth + 1) for each in parts_of(_built(trace, layer)))


def _built(trace: Trace, module: Instance) -> Instance:
    if module.cls is None or module.unbuilt is None:
        return module
    built = trace.once(_classes_built)
    if module.cls not in built:
        built[module.cls] = trace.stand_in(module.cls)
    return built[module.cls]


def _root_of(node: nodes.Node) -> str | None:
    """The `x` of `x[i].unsqueeze(0)`, through steps that keep the device."""
    if isinstance(node, nodes.Subscript):
        return _root_of(node.value)
    if isinstance(node, nodes.Call) and isinstance(node.function, nodes.Attribute):
        return _root_of(node.function.value) if node.function.name in _RESHAPES else None
    return node.id if isinstance(node, nodes.Name) else None


def is_steady_path(trace: Trace, frame: Frame, path: list[str]) -> bool:
    """Of the layers on the way from `self` to a weight."""
    owner = frame.receiver.cls if frame.receiver else None
    return not trace.once(_hooks_layers) and all(
        _is_steady(trace, None if depth else owner, name) for depth, name in enumerate(path)
    )


def _frames_judged(trace: Trace) -> dict[Frame, bool]:
    return {}


def _layers_judged(trace: Trace) -> dict[_Layer, bool]:
    return {}


def _classes_built(trace: Trace) -> dict[Class, Instance]:
    return {}


def _layers_used(trace: Trace, owner: Instance, method: str, depth: int) -> Iterator[_Layer]:
    cls = owner.cls
    if cls is None:
        return
    for site in filter(None, map(cls.method, {method, *cls.called_from(method)})):
        found = occurrences_in(site.node)
        for name, value in list(owner.fields.items()):
            uses = found.fields(name)
            if uses and not cls.defines(name) and (is_module(value) or any(map(found.call_of, uses))):
                yield cls, name
                for entry in {_method_called(found, each) for each in uses}:
                    yield from _layers_inside(trace, value, entry, depth + 1)


def _method_called(found: Occurrences, layer: nodes.Node) -> str:
    member = found.member_of(layer)
    return member if member and found.call_of(found.parents[layer]) else "forward"


def _layers_inside(trace: Trace, value: Value, method: str, depth: int) -> Iterator[_Layer]:
    for each in options_of(value) if depth <= _DEEPEST else ():
        if not isinstance(each, Instance):
            continue
        if each.cls is None:
            for child in each.children:
                yield from _layers_inside(trace, child, method, depth + 1)
        elif each.is_module:
            yield from _layers_used(trace, _built(trace, each), method, depth)


def _mentions(trace: Trace, word: str) -> list[Site] | None:
    modules = modules_mentioning(trace.project, word)
    if modules is None:
        return None
    return [Site(module, each) for module in modules for each in _uses(module, word)]


@remembered(1024)
def _uses(module: nodes.Module, word: str) -> list[nodes.Node]:
    return [*occurrences_in(module).named(word)]


def _hooks_layers(trace: Trace) -> bool:
    """Such code usually finds its layers in a loop, so it counts against all of them."""
    if is_mentioned(trace.project, *_HOOKS):
        return True
    offloads, forwards = _mentions(trace, "cpu_offload"), _mentions(trace, "forward")
    return (
        offloads is None
        or any(qualified_name(each).startswith("accelerate.") for each in offloads)
        or any(_is_patched(each) for each in forwards or ())
    )


def _is_patched(method: Site) -> bool:
    node = method.node
    is_others = isinstance(node, nodes.Attribute) and nodes.dotted(node.value) != "self"
    return is_others and occurrences_in(method.module).assignment_to(node) is not None


def _is_steady(trace: Trace, cls: Class | None, name: str) -> bool:
    known = trace.once(_layers_judged)
    if (cls, name) not in known:
        uses, writes = _replacements(trace, name), trace.once(_writes_by_key)
        known[cls, name] = (
            uses is not None
            and writes is not None
            and all(cls and belongs_to_another_class(trace, each, cls) for each in uses)
            and not any(_may_set(trace, cls, name, *each) for each in writes)
        )
    return known[cls, name]


def _replacements(trace: Trace, name: str) -> list[Site] | None:
    """Found once for all classes, since many give their layers the same names."""
    known = trace.once(_names_judged)
    if name not in known:
        uses = _mentions(trace, name)
        known[name] = None if uses is None else [each for each in uses if _replaces(trace, each)]
    return known[name]


def _names_judged(trace: Trace) -> dict[str, list[Site] | None]:
    return {}


def _replaces(trace: Trace, use: Site) -> bool:
    """Whether this `something.name` is assigned, or has one of its items or parts assigned."""
    node, found = use.node, occurrences_in(use.module)
    if not isinstance(node, nodes.Attribute):
        return False
    owner = use.at(node.value)
    if _holds_options(owner):
        return False
    target = found.with_indices(node)
    parent = found.parents[target]
    if found.member_of(target) in _FILLS:
        given: nodes.Node | None = found.call_of(parent)
    elif isinstance(parent, nodes.Update) and parent.value is not target:
        given = parent.value
    elif store := found.assignment_to(target):
        given = store.value
        if _only_moves(given, target) or (given is not None and _names_tensor_type(use.at(given))):
            return False
    else:
        return is_bound(found, target) or (target is node and _is_changed_through_alias(use))
    return not _is_built_here(owner) or (given is not None and _wraps(trace, use.at(given), 0))


def _is_changed_through_alias(use: Site) -> bool:
    found = occurrences_in(use.module)
    store = found.parents[use.node]
    aliases = [each.id for each in getattr(store, "targets", ()) if isinstance(each, nodes.Name)]
    parents = (found.parents[each] for alias in aliases for each in found.names(alias))
    return any(isinstance(each, nodes.Subscript) and found.assignment_to(each) for each in parents)


def _only_moves(value: nodes.Node | None, target: nodes.Node) -> bool:
    callee = getattr(value, "function", None)
    return (
        isinstance(callee, nodes.Attribute)
        and callee.name in ("cuda", "to")
        and nodes.dotted(callee.value) == (nodes.dotted(target) or "")
    )


def _names_tensor_type(value: Site) -> bool:
    """`self.Tensor = torch.FloatTensor` is called like a layer, and is none."""
    node = value.node
    if isinstance(node, nodes.Conditional):
        return all(_names_tensor_type(value.at(each)) for each in (node.then, node.otherwise))
    name = qualified_name(value) if nodes.dotted(node) else ""
    return name.startswith("torch.") and name.endswith("Tensor")


def _holds_options(owner: Site) -> bool:
    return names.holds_options(nodes.last_name(owner.node)) or is_options(owner)


def _is_built_here(owner: Site) -> bool:
    """Whether it is the `self` of a constructor, whose stores the trace has followed."""
    function = owner.function
    return nodes.dotted(owner.node) == "self" and function is not None and function.name == "__init__"


def _wraps(trace: Trace, value: Site, depth: int) -> bool:
    """Whether a wrapper that moves its inputs is made in the expression, or in a variable of it."""
    wrappers = _WRAPS | set(map(last_part, trace.project.wrapper_classes))
    for node in nodes.walk(value.node):
        if isinstance(node, nodes.Call):
            if name_at(value.at(node)) in wrappers or any(each.name == "device_map" for each in node.keywords):
                return True
        elif isinstance(node, nodes.Name) and node.id != "self" and depth < 2:
            given = (each for each in values_of(value.at(node)) if each is not None)
            if any(_wraps(trace, value.at(each), depth + 1) for each in given):
                return True
    return False


def _writes_by_key(trace: Trace) -> list[tuple[Site, nodes.Node | None, nodes.Node | None]] | None:
    """The owner, key and value of each `setattr` and its like."""
    writes: list[tuple[Site, nodes.Node | None, nodes.Node | None]] = []
    for word in sorted(_SETTERS | _TABLES):
        uses = _mentions(trace, word)
        if uses is None:
            return None
        for use in uses:
            found, owner = occurrences_in(use.module), getattr(use.node, "value", None)
            parent, call = found.parents[use.node], found.call_of(use.node)
            if word in _SETTERS and call is not None:
                skipped = int(len(call.arguments) == 3 and word.strip("_") == "setattr")
                owner = call.arguments[0] if skipped else owner
                key, value = call.argument(skipped, "name"), call.argument(skipped + 1, "module")
            elif isinstance(parent, nodes.Subscript) and (store := found.assignment_to(parent)):
                key, value = parent.index, store.value
            elif word == "_modules" and found.member_of(use.node) in _FILLS:
                key = value = None
            else:
                continue
            if isinstance(owner, nodes.Call) and nodes.last_name(owner) == "super":
                continue  # passes on a store that is judged where it is made
            writes.append((use.at(owner or use.node), key, value))
    return writes


def _may_set(
    trace: Trace, cls: Class | None, name: str, owner: Site, key: nodes.Node | None, value: nodes.Node | None
) -> bool:
    if isinstance(value, (nodes.Constant, nodes.Binary)) or _holds_options(owner):
        return False
    if is_self_of_another_class(trace, owner, cls) and (cls is not None or not isinstance(key, nodes.Constant)):
        return False
    parts = [each for each in nodes.walk(owner.node) if isinstance(each, nodes.Attribute) and each.name == name]
    if isinstance(key, nodes.Constant) and name not in str(key.value).split(".") and not parts:
        return False
    is_filled_here = _is_built_here(owner) or any(_is_built_here(owner.at(each.value)) for each in parts)
    if is_filled_here or _is_new_container(owner):
        return value is None or _wraps(trace, owner.at(value), 0)
    # A computed name on some other field of `self` reaches that field's children only.
    is_sibling = not parts and (nodes.dotted(owner.node) or "").startswith("self.")
    if is_sibling and isinstance(owner.node, nodes.Attribute) and _is_built_here(owner.at(owner.node.value)):
        return value is None or _wraps(trace, owner.at(value), 0)
    return True


def _is_new_container(owner: Site) -> bool:
    given = values_of(owner) if isinstance(owner.node, nodes.Name) else []
    return bool(given) and all(
        isinstance(each, nodes.Call) and qualified_name(owner.at(each)) == "torch.nn.Sequential" for each in given
    )
