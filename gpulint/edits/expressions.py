"""Rewrites of single expressions. Each returns the smallest edit that does it, so that nested fixes coexist."""

from collections.abc import Callable, Collection, Mapping

import libcst as cst

from gpulint.diagnostics import Edit
from gpulint.syntax import nodes

_NO_SPACE = cst.SimpleWhitespace("")
_EQUALS = cst.AssignEqual(_NO_SPACE, _NO_SPACE)
_NEEDS_NO_PARENTHESES = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.List)


def _rewrite(
    module: nodes.Module, node: nodes.Node, change: Callable[[cst.BaseExpression], cst.BaseExpression]
) -> Edit:
    original = module.source(node)
    # The parentheses let an expression that spans lines be parsed on its own.
    parsed = cst.parse_expression(f"({original})")
    parsed = parsed.with_changes(lpar=parsed.lpar[1:], rpar=parsed.rpar[:-1])
    changed = cst.Module([]).code_for_node(change(parsed))
    prefix = _common_length(original, changed)
    suffix = _common_length(original[prefix:][::-1], changed[prefix:][::-1])
    return Edit(module.path, node.start + prefix, node.end - suffix, changed[prefix : len(changed) - suffix])


def _common_length(a: str, b: str) -> int:
    return next((position for position, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _argument(code: str, keyword: str | None = None) -> cst.Arg:
    value = cst.parse_expression(code)
    return cst.Arg(value, cst.Name(keyword), _EQUALS) if keyword else cst.Arg(value)


def _as_receiver(expression: cst.BaseExpression) -> cst.BaseExpression:
    if isinstance(expression, _NEEDS_NO_PARENTHESES) or expression.lpar:
        return expression
    return expression.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def _with_arguments(call: cst.Call, arguments: list[cst.Arg]) -> cst.Call:
    """Keeps the layout after the last argument, whichever that now is."""
    if call.args and arguments and arguments[-1] is not call.args[-1]:
        last, default = call.args[-1], cst.MaybeSentinel.DEFAULT
        arguments = [
            each.with_changes(comma=default, whitespace_after_arg=_NO_SPACE) if each is last else each
            for each in arguments
        ]
        arguments[-1] = arguments[-1].with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    return call.with_changes(args=arguments)


def _renamed(call: cst.Call, method: str) -> cst.Call:
    return call.with_changes(func=cst.ensure_type(call.func, cst.Attribute).with_changes(attr=cst.Name(method)))


def replace_with(module: nodes.Module, node: nodes.Node, code: str) -> Edit:
    return Edit(module.path, node.start, node.end, cst.Module([]).code_for_node(cst.parse_expression(code)))


def append_attribute(module: nodes.Module, node: nodes.Node, name: str) -> Edit:
    return _rewrite(module, node, lambda value: cst.Attribute(_as_receiver(value), cst.Name(name)))


def append_call(module: nodes.Module, node: nodes.Node, method: str, *arguments: str) -> Edit:
    """`value` becomes `value.method(arguments)`."""

    def change(value: cst.BaseExpression) -> cst.BaseExpression:
        return cst.Call(cst.Attribute(_as_receiver(value), cst.Name(method)), [_argument(each) for each in arguments])

    return _rewrite(module, node, change)


def wrap_in_call(module: nodes.Module, node: nodes.Node, function: str) -> Edit:
    return _rewrite(module, node, lambda value: cst.Call(cst.parse_expression(function), [cst.Arg(value)]))


def rename_method(module: nodes.Module, node: nodes.Call, method: str) -> Edit:
    return _rewrite(module, node, lambda call: _renamed(cst.ensure_type(call, cst.Call), method))


def move_to(module: nodes.Module, node: nodes.Call, device: str, dtype: str | None = None) -> Edit:
    """`x.cuda(0, True)` or `x.type(T, True)` becomes `x.to(device, non_blocking=True)`."""

    def change(parsed: cst.BaseExpression) -> cst.BaseExpression:
        call = cst.ensure_type(parsed, cst.Call)
        kept = []
        for position, argument in enumerate(call.args):
            if argument.keyword is None and position == 1:
                kept.append(argument.with_changes(keyword=cst.Name("non_blocking"), equal=_EQUALS))
            elif argument.keyword is not None and argument.keyword.value not in ("device", "dtype"):
                kept.append(argument)
        return _with_arguments(_renamed(call, "to"), [_argument(each) for each in (device, dtype) if each] + kept)

    return _rewrite(module, node, change)


def change_keywords(
    module: nodes.Module,
    node: nodes.Call,
    add: Mapping[str, str],
    drop: Collection[str] = (),
    function: str | None = None,
) -> Edit:
    """Sets keyword arguments, and optionally removes others and changes what is called."""

    def change(parsed: cst.BaseExpression) -> cst.BaseExpression:
        call = cst.ensure_type(parsed, cst.Call)
        pending = dict(add)
        arguments = []
        for argument in call.args:
            name = argument.keyword.value if argument.keyword else None
            if name is not None and name in pending:
                arguments.append(argument.with_changes(value=cst.parse_expression(pending.pop(name))))
            elif name not in drop:
                is_bare_generator = isinstance(argument.value, cst.GeneratorExp) and not argument.value.lpar
                arguments.append(
                    argument.with_changes(value=_as_receiver(argument.value)) if is_bare_generator else argument
                )
        call = _with_arguments(call, arguments + [_argument(code, name) for name, code in pending.items()])
        return call.with_changes(func=cst.parse_expression(function)) if function else call

    return _rewrite(module, node, change)


def requote(module: nodes.Module, node: nodes.Node, text: str) -> Edit:
    """Changes a string literal's content, keeping the author's quote marks."""
    quote = "'" if module.source(node).endswith("'") else '"'
    return replace_with(module, node, f"{quote}{text}{quote}")


def attribute_or_itself(module: nodes.Module, node: nodes.Node, name: str) -> Edit:
    """`value` becomes `getattr(value, "name", value)`. Before Python 3.12, an f-string cannot hold its own quote."""
    inside = nodes.walk(nodes.enclosing_statements(module, node.start)[-1])
    texts = (each for each in inside if isinstance(each, nodes.FormattedText) and each.start <= node.start < each.end)
    quote = "'" if any(module.source(each).endswith('"') for each in texts) else '"'
    value = nodes.dotted(node)
    return replace_with(module, node, f"getattr({value}, {quote}{name}{quote}, {value})")


def add_parameter(module: nodes.Module, function: nodes.FunctionDef, name: str, default: str) -> Edit | None:
    """After the last one, with a string for its default."""
    if any(each.kind != "positional" for each in function.parameters):
        return None
    quote = "'" if module.text.count("'") > module.text.count('"') else '"'
    code = f"{name}={quote}{default}{quote}"
    if function.parameters:
        end = function.parameters[-1].end
        is_plain = module.text[end : function.header_end].lstrip().lstrip(",").lstrip().startswith(")")
        is_enclosed = module.text.count("(", function.start, end) - module.text.count(")", function.start, end) == 1
        return Edit(module.path, end, end, f", {code}") if is_plain and is_enclosed else None
    end = module.text.index("(", function.start) + 1
    return Edit(module.path, end, end, code)
