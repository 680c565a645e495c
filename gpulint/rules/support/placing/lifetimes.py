"""What becomes of a module between its construction and its first move as a whole.

Only in that stretch does it matter whether the constructor has moved a part. Each use there must be of a kind that is
known to be harmless; any other use, and any way out of sight, counts against the module.
"""

from collections.abc import Iterator
from itertools import chain

from gpulint.libraries.words import words
from gpulint.semantic.everywhere.mentions import references_to
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import names_bound_in, qualified_name, scope_of, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 4
_MOVES = ("cuda", "to")
_RETURN_MODULE = words("cuda to train eval requires_grad_ float double")
_REGISTERS = words("register_buffer register_parameter add_module register_module")
_SAME_ON_ANY_DEVICE = words("numel nelement size shape dim ndim dtype requires_grad requires_grad_")
_CALL_NOTHING_BACK = ("torch.nn.", "torch.cuda.", "torch.device", "torch.load", "torch.manual_seed")


def is_moved_first(project: Project, cls: Class, model: Site, depth: int = 0) -> bool:
    """Whether a new instance, which only this expression holds, is moved before anything depends on where it is."""
    found = occurrences_in(model.module)
    views = list(_views(cls, model))
    if any(_is_move(model.at(each)) for each in views[1:]):
        return True
    parent, function = found.parents.get(views[-1]), model.function
    if isinstance(parent, nodes.Return) and function is not None and depth < _DEEPEST:
        calls = _calls_of(project, model.at(function))
        return bool(calls) and all(is_moved_first(project, cls, each, depth + 1) for each in calls)
    name = _assigned_name(parent)
    return name is not None and _is_variable_moved_first(project, cls, model, name, depth)


def is_left_alone_while_built(cls: Class) -> bool:
    """Whether its constructors reach its parts only by name."""
    for part in constructor_parts(cls):
        if any(each.startswith("super.") and each != "super.__init__" for each in uses_of(part).calls):
            return False
        found = occurrences_in(part.node)
        if not all(_is_own_affair(cls, found, part.at(each)) for each in found.names("self")):
            return False
    return True


def constructor_parts(cls: Class) -> list[Site]:
    """Each `__init__` of its ancestry, and the methods that they call."""
    own = [site for each in cls.ancestry if (site := each.method("__init__"))]
    direct = {name for each in own for name in uses_of(each).own_calls}
    called = (cls.method(each) for each in sorted(direct.union(*map(cls.called_from, direct))))
    return list(dict.fromkeys(chain(own, filter(None, called))))


def _is_own_affair(cls: Class, found: Occurrences, use: Site) -> bool:
    member = found.member_of(use.node)
    if member is None:
        return nodes.last_name(found.call_taking(use.node)) in ("super", "__init__", "hasattr")
    if cls.method(member) is not None:
        return found.call_of(found.parents[use.node]) is not None
    is_field = cls.defines(member) or bool(cls.stores(member))
    is_registered = cls.calls(_REGISTERS) and any(member in each.strings for each in cls.uses)
    return is_field or is_registered or member in _REGISTERS or _is_harmless(cls, use)


def _is_variable_moved_first(project: Project, cls: Class, model: Site, name: str, depth: int) -> bool:
    found, aliases = occurrences_in(model.module), {name}
    for statement in _statements_after(model):
        inside = list(nodes.walk(statement))
        uses = [each for each in inside if nodes.dotted(each) in aliases and not found.assignment_to(each)]
        is_exposed = any(_is_exposed(model, each) for each in aliases)
        if is_exposed and not all(_calls_nothing_back(model.at(each), aliases) for each in inside):
            return False
        if any(_is_sure_move(cls, model.at(each), statement) for each in uses):
            return all(_is_harmless(cls, model.at(each)) or _is_moved_here(cls, model.at(each)) for each in uses)
        if isinstance(statement, nodes.Return) and len(uses) == 1 and not is_exposed:
            return is_moved_first(project, cls, model.at(uses[0]), depth)
        copies = {found.parents.get(list(_views(cls, model.at(each)))[-1]): each for each in uses}
        copies = {store: use for store, use in copies.items() if _assigned_name(store)}
        if not all(each in copies.values() or _is_harmless(cls, model.at(each)) for each in uses):
            return False
        stores = (found.assignment_to(each) for each in inside if nodes.dotted(each) in aliases)
        if any(each and each not in copies for each in stores) or any(map(_leaves_block, inside)):
            return False
        if any(each is not statement and _assigned_name(each) not in aliases for each in copies):
            return False  # the new name holds it on some paths only
        aliases.update(filter(None, map(_assigned_name, copies)))
    return False


def _statements_after(site: Site) -> Iterator[nodes.Stmt]:
    """Those that run next, up to the end of a function, loop or `try`."""
    around = site.around
    while around:
        statement = around.pop()
        blocks = nodes.blocks_of(around[-1]) if around else [site.module.body]
        yield from next(block[block.index(statement) + 1 :] for block in blocks if statement in block)
        if around and not isinstance(around[-1], (nodes.If, nodes.With)):
            return


def _leaves_block(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Return) or (isinstance(node, nodes.Jump) and node.kind != "raise")


def _assigned_name(statement: nodes.Node | None) -> str | None:
    is_single = isinstance(statement, nodes.Assign) and len(statement.targets) == 1
    return nodes.dotted(statement.targets[0]) if is_single and isinstance(statement, nodes.Assign) else None


def _is_exposed(model: Site, name: str) -> bool:
    """Whether other functions can get at the variable."""
    scope = model.function
    if "." in name or (scope is not None and name in scope.mentions.rebinds):
        return True
    readers = (model.at(each).function for each in occurrences_in(scope or model.module).names(name))
    return any(
        each is not None
        and each is not scope
        and (name in each.mentions.rebinds or name not in names_bound_in(each.body))
        and all(parameter.name != name for parameter in each.parameters)
        for each in readers
    ) or any(isinstance(each, nodes.Declare) and name in each.names for each in (scope.body if scope else ()))


def _calls_nothing_back(site: Site, aliases: set[str]) -> bool:
    if not isinstance(site.node, nodes.Call):
        return True
    is_method = nodes.dotted(site.receiver) in aliases or nodes.last_name(site.node) in _RETURN_MODULE
    return (
        is_method or nodes.dotted(site.node.function) == "print" or qualified_name(site).startswith(_CALL_NOTHING_BACK)
    )


def _views(cls: Class, model: Site) -> Iterator[nodes.Node]:
    """The expression, and those around it that still give the module or its wrapper."""
    found, node = occurrences_in(model.module), model.node
    while True:
        yield node
        parent, member, taker = found.parents.get(node), found.member_of(node), found.call_taking(node)
        if parent and member in _RETURN_MODULE and not cls.defines(member) and (call := found.call_of(parent)):
            node = call
        elif taker is not None and _is_data_parallel(model.at(taker)):
            node = taker
        elif isinstance(parent, nodes.Conditional) and parent.test is not node:
            node = parent
        else:
            return


def _is_data_parallel(call: Site) -> bool:
    called = qualified_name(call)
    return called.startswith("torch.") and called.endswith(".DataParallel")


def _is_move(view: Site) -> bool:
    call = view.node
    if not isinstance(call, nodes.Call) or nodes.last_name(call) not in _MOVES:
        return False
    device = call.argument(0, "device")
    return nodes.last_name(call) == "cuda" or (device is not None and _names_device(view.at(device)))


def _names_device(value: Site, depth: int = 0) -> bool:
    """On every path, since `to(None)` moves nothing."""
    node = value.node
    if isinstance(node, nodes.Conditional):
        return all(_names_device(value.at(each), depth) for each in (node.then, node.otherwise))
    if isinstance(node, nodes.Name) and depth < _DEEPEST:
        given = values_of(value)
        return bool(given) and all(each and _names_device(value.at(each), depth + 1) for each in given)
    if isinstance(node, nodes.Call):
        return qualified_name(value) == "torch.device"
    return isinstance(node, nodes.FormattedText) or (isinstance(node, nodes.Constant) and isinstance(node.value, str))


def _is_moved_here(cls: Class, use: Site) -> bool:
    return any(_is_move(use.at(each)) for each in _views(cls, use))


def _is_sure_move(cls: Class, use: Site, statement: nodes.Stmt) -> bool:
    """The constructor needs CUDA, so a test for it holds wherever the original ran."""
    found = occurrences_in(use.module)
    node = next((each for each in _views(cls, use) if _is_move(use.at(each))), None)
    while node is not None and node is not statement:
        child, node = node, found.parents.get(node)
        if isinstance(node, nodes.If):
            if node.body[0] is not child or qualified_name(use.at(node.test)) != "torch.cuda.is_available":
                return False
        elif not isinstance(
            node, (nodes.Call, nodes.Keyword, nodes.Attribute, nodes.Assign, nodes.Evaluate, nodes.Return)
        ):
            return False
    return node is statement


def _is_harmless(cls: Class, use: Site) -> bool:
    """Whether the use does the same wherever the weights are, and keeps no hold of the module."""
    found, view = occurrences_in(use.module), list(_views(cls, use))[-1]
    parent, member = found.parents[view], found.member_of(view)
    if member is None:
        taker = found.call_taking(view)
        return isinstance(parent, nodes.Evaluate) or (taker is not None and nodes.dotted(taker.function) == "print")
    call = found.call_of(parent)
    if call is None or cls.defines(member):
        return False
    if member == "load_state_dict":
        return len(call.arguments) < 3 and all(each.name in ("state_dict", "strict") for each in call.keywords)
    return member == "zero_grad" or (member == "parameters" and _only_lists(found, use.at(call)))


def _only_lists(found: Occurrences, parameters: Site) -> bool:
    """Whatever is handed the parameters, such as an optimizer, may make tensors on their present device."""
    loop = found.parents[parameters.node]
    if not isinstance(loop, (nodes.Loop, nodes.Clause)) or not isinstance(loop.target, nodes.Name):
        return False
    scope = found.parents[loop] if isinstance(loop, nodes.Clause) else parameters.function_or_module
    return all(
        each is loop.target
        or each.start < (loop.start if isinstance(loop, nodes.Loop) else 0)
        or found.member_of(each) in _SAME_ON_ANY_DEVICE
        or nodes.last_name(found.call_taking(each)) == "len"
        for each in occurrences_in(scope).names(loop.target.id)
    )


def _calls_of(project: Project, function: Site) -> list[Site]:
    """Empty unless it is a plain function that is only ever called by name."""
    assert isinstance(function.node, nodes.FunctionDef)
    if function.node.decorators or function.node not in scope_of(function.module).definitions:
        return []
    uses = references_to(project, function, is_method=False) or []
    calls = [each.at(call) for each in uses if (call := occurrences_in(each.module).call_of(each.node))]
    return calls if len(calls) == len(uses) else []
