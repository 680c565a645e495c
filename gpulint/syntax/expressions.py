"""The half of the CST visitor that reads expressions."""

import ast
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import libcst as cst

from gpulint.syntax import nodes
from gpulint.syntax.cursor import Cursor
from gpulint.syntax.nodes import Expr

_SYMBOLS = {
    "Add": "+", "Subtract": "-", "Multiply": "*", "Divide": "/", "FloorDivide": "//", "Modulo": "%", "Power": "**",
    "MatrixMultiply": "@", "BitAnd": "&", "BitOr": "|", "BitXor": "^", "LeftShift": "<<", "RightShift": ">>",
    "Equal": "==", "NotEqual": "!=", "LessThan": "<", "LessThanEqual": "<=", "GreaterThan": ">",
    "GreaterThanEqual": ">=", "In": "in", "NotIn": "not in", "Is": "is", "IsNot": "is not", "And": "and", "Or": "or",
    "Not": "not", "Minus": "-", "Plus": "+", "BitInvert": "~",
}  # fmt: skip
_NAMED_CONSTANTS = {"True": True, "False": False, "None": None}
_LONGEST_USEFUL_STRING = 200
_LONGEST_MENTIONED_STRING = 32
_LARGEST_USEFUL_INTEGER = 2**53


def symbol_of(operator: cst.CSTNode) -> str:
    return _SYMBOLS[type(operator).__name__.removesuffix("Assign")]


def visitors_of(reader: type) -> dict[str, Callable[..., Any]]:
    """By the name of the node's class. This spares the whitespace nodes and hooks of libcst's stock visitor."""
    return {name.removeprefix("visit_"): getattr(reader, name) for name in vars(reader) if name.startswith("visit_")}


class ExpressionReader(Cursor):
    _visitors: ClassVar[dict[type, Callable[..., Expr]]]

    opened = 0
    """Where the expression read last starts, its parentheses included."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.mentions = nodes.Mentions()

    def expression(self, node: cst.BaseExpression) -> Expr:
        if not node.lpar:
            result = self._visitors[type(node)](self, node)
            self.opened = result.start
            return result
        starts = [self.take("(") for _ in node.lpar]
        result = self._visitors[type(node)](self, node)
        ends = [self.take(")") + 1 for _ in node.rpar]
        if isinstance(node, (cst.Tuple, cst.GeneratorExp)):
            result.start, result.end = starts[-1], ends[0]
        self.opened = starts[0]
        return result

    def optional(self, node: cst.BaseExpression | None) -> Expr | None:
        return None if node is None else self.expression(node)

    def visit_Name(self, node: cst.Name) -> Expr:
        name = node.value
        start = self.text.index(name, self.position)  # `take`, spelled out for half of all nodes
        if start > self._next_hash:
            start = self._find_outside_comments(name, start)
        self.position = end = start + len(name)
        if name in _NAMED_CONSTANTS:
            return nodes.Constant(start, end, _NAMED_CONSTANTS[name])
        self.mentions.words.append(name)
        return nodes.Name(start, end, name)

    def visit_Attribute(self, node: cst.Attribute) -> Expr:
        value = self.expression(node.value)
        name = node.attr.value
        self.take(name)
        self.mentions.words.append(name)
        return nodes.Attribute(self.opened, self.position, value, name)

    def visit_Call(self, node: cst.Call) -> Expr:
        function = self.expression(node.func)
        start = self.opened
        self.mentions.calls.append(nodes.callee_name(function))
        self.take("(")
        arguments, keywords = self.arguments(node.args)
        return nodes.Call(start, self.take(")") + 1, function, arguments, keywords)

    def arguments(self, given: Sequence[cst.Arg]) -> tuple[list[Expr], list[nodes.Keyword]]:
        arguments: list[Expr] = []
        keywords: list[nodes.Keyword] = []
        for argument in given:
            if argument.keyword is not None:
                name = argument.keyword.value
                start = self.take(name)
                self.mentions.words.append(name)
                value = self.expression(argument.value)
                keywords.append(nodes.Keyword(start, self.position, name, value))
            elif not argument.star:
                arguments.append(self.expression(argument.value))
            elif argument.star == "*":
                arguments.append(self._starred(argument.value))
            else:
                start = self.take("**")
                value = self.expression(argument.value)
                keywords.append(nodes.Keyword(start, self.position, None, value))
        return arguments, keywords

    def _starred(self, node: cst.BaseExpression) -> Expr:
        start = self.take("*")
        value = self.expression(node)
        return nodes.Starred(start, self.position, value)

    def visit_StarredElement(self, node: cst.StarredElement) -> Expr:
        return self._starred(node.value)

    def visit_Integer(self, node: cst.Integer) -> Expr:
        start = self.take(node.value)
        if len(node.value) > 18 or (value := int(node.value, 0)) > _LARGEST_USEFUL_INTEGER:
            return nodes.Opaque(start, self.position, [])
        return nodes.Constant(start, self.position, value)

    def visit_Float(self, node: cst.Float) -> Expr:
        return nodes.Constant(self.take(node.value), self.position, float(node.value))

    def visit_Imaginary(self, node: cst.Imaginary) -> Expr:
        return nodes.Opaque(self.take(node.value), self.position, [])

    def visit_Ellipsis(self, node: cst.Ellipsis) -> Expr:
        return nodes.Slice(self.take("..."), self.position, [], is_ellipsis=True)

    def visit_SimpleString(self, node: cst.SimpleString) -> Expr:
        literal = node.value
        start = self.take(literal)
        value: object = None
        if len(literal) > _LONGEST_USEFUL_STRING:
            pass
        elif literal[0] == literal[-1] != literal[1] and "\\" not in literal:
            value = literal[1:-1]
        else:
            value = _evaluate_string(literal)
        if isinstance(value, str):
            self._mention_string(value)
            return nodes.Constant(start, self.position, value)
        return nodes.Opaque(start, self.position, [])

    def _mention_string(self, value: str) -> None:
        if len(value) <= _LONGEST_MENTIONED_STRING and " " not in value:
            self.mentions.strings.append(value)

    def visit_ConcatenatedString(self, node: cst.ConcatenatedString) -> Expr:
        parts = [self.expression(node.left), self.expression(node.right)]
        return nodes.FormattedText(parts[0].start, self.position, parts)

    def visit_FormattedString(self, node: cst.FormattedString | cst.TemplatedString) -> Expr:
        start = self.take(node.start)
        parts = self._string_parts(node.parts)
        self.take(node.end)
        return nodes.FormattedText(start, self.position, parts)

    visit_TemplatedString = visit_FormattedString

    def _string_parts(self, contents: Sequence[Any]) -> list[Expr]:
        parts: list[Expr] = []
        for content in contents:
            if isinstance(content, (cst.FormattedStringText, cst.TemplatedStringText)):
                parts.append(nodes.Constant(self.take(content.value), self.position, content.value))
                self._mention_string(content.value)
                continue
            self.take("{")
            parts.append(self.expression(content.expression))
            self._string_parts(content.format_spec or ())
            self.take("}")
        return parts

    def visit_Subscript(self, node: cst.Subscript) -> Expr:
        value = self.expression(node.value)
        start = self.opened
        bracket = self.take("[")
        indices = [self._index(element.slice) for element in node.slice]
        index = indices[0] if len(indices) == 1 else nodes.Display(bracket + 1, self.position, "tuple", indices)
        return nodes.Subscript(start, self.take("]") + 1, value, index)

    def _index(self, node: cst.BaseSlice) -> Expr:
        if isinstance(node, cst.Index):
            return self._starred(node.value) if node.star else self.expression(node.value)
        assert isinstance(node, cst.Slice)
        start = self.position
        bounds = [self.expression(bound) for bound in (node.lower, node.upper, node.step) if bound is not None]
        return nodes.Slice(start, self.position, bounds, node.lower is not None)

    def visit_BinaryOperation(self, node: cst.BinaryOperation) -> Expr:
        left = self.expression(node.left)
        start = self.opened
        operator = symbol_of(node.operator)
        self.take(operator)
        right = self.expression(node.right)
        return nodes.Binary(start, self.position, operator, left, right)

    def visit_BooleanOperation(self, node: cst.BooleanOperation) -> Expr:
        left = self.expression(node.left)
        start = self.opened
        operator = symbol_of(node.operator)
        self.take(operator)
        right = self.expression(node.right)
        return nodes.Logical(start, self.position, operator, left, right)

    def visit_UnaryOperation(self, node: cst.UnaryOperation) -> Expr:
        operator = symbol_of(node.operator)
        start = self.take(operator)
        operand = self.expression(node.expression)
        if operator == "-" and isinstance(operand, nodes.Constant) and isinstance(operand.value, (int, float)):
            return nodes.Constant(start, self.position, -operand.value)
        return nodes.Unary(start, self.position, operator, operand)

    def visit_Comparison(self, node: cst.Comparison) -> Expr:
        operands = [self.expression(node.left)]
        start = self.opened
        operators = []
        for comparison in node.comparisons:
            operators.append(symbol_of(comparison.operator))
            for word in operators[-1].split():
                self.take(word)
            operands.append(self.expression(comparison.comparator))
        return nodes.Compare(start, self.position, operators, operands)

    def visit_IfExp(self, node: cst.IfExp) -> Expr:
        then = self.expression(node.body)
        start = self.opened
        self.take("if")
        test = self.expression(node.test)
        self.take("else")
        otherwise = self.expression(node.orelse)
        return nodes.Conditional(start, self.position, test, then, otherwise)

    def _element(self, element: cst.BaseElement) -> Expr:
        return self.expression(element if isinstance(element, cst.StarredElement) else element.value)

    def visit_Tuple(self, node: cst.Tuple) -> Expr:
        start, items = self.position, []
        for element in node.elements:
            items.append(self._element(element))
            if len(items) == 1:
                start = self.opened
        if len(items) == 1:
            self.take(",")
        return nodes.Display(start, self.position, "tuple", items)

    def visit_List(self, node: cst.List) -> Expr:
        start = self.take("[")
        items = [self._element(element) for element in node.elements]
        return nodes.Display(start, self.take("]") + 1, "list", items)

    def visit_Set(self, node: cst.Set) -> Expr:
        start = self.take("{")
        items = [self._element(element) for element in node.elements]
        return nodes.Display(start, self.take("}") + 1, "set", items)

    def visit_Dict(self, node: cst.Dict) -> Expr:
        start = self.take("{")
        keys: list[Expr | None] = []
        values = []
        for element in node.elements:
            keys.append(self.expression(element.key) if isinstance(element, cst.DictElement) else None)
            values.append(self.expression(element.value))
        return nodes.DictDisplay(start, self.take("}") + 1, keys, values)

    def visit_GeneratorExp(self, node: cst.GeneratorExp) -> Expr:
        element = self.expression(node.elt)
        start = self.opened
        clauses = self._clauses(node.for_in)
        return nodes.Comprehension(start, self.position, None, element, clauses)

    def visit_ListComp(self, node: cst.ListComp | cst.SetComp) -> Expr:
        opening, closing = ("[", "]") if isinstance(node, cst.ListComp) else ("{", "}")
        start = self.take(opening)
        element = self.expression(node.elt)
        clauses = self._clauses(node.for_in)
        return nodes.Comprehension(start, self.take(closing) + 1, None, element, clauses)

    visit_SetComp = visit_ListComp

    def visit_DictComp(self, node: cst.DictComp) -> Expr:
        start = self.take("{")
        key, element = self.expression(node.key), self.expression(node.value)
        clauses = self._clauses(node.for_in)
        return nodes.Comprehension(start, self.take("}") + 1, key, element, clauses)

    def _clauses(self, node: cst.CompFor | None) -> list[nodes.Clause]:
        clauses = []
        while node is not None:
            start = self.take("for")
            target = self.expression(node.target)
            self.take("in")
            iterable = self.expression(node.iter)
            tests = []
            for condition in node.ifs:
                self.take("if")
                tests.append(self.expression(condition.test))
            clauses.append(nodes.Clause(start, self.position, target, iterable, tests))
            node = node.inner_for_in
        return clauses

    def visit_Lambda(self, node: cst.Lambda) -> Expr:
        start = self.take("lambda")
        parameters = self.parameters(node.params)
        header_end = self.position
        value = self.expression(node.body)
        body: list[nodes.Stmt] = [nodes.Return(value.start, value.end, value)]
        function = nodes.FunctionDef(
            start, self.position, header_end, body, "<lambda>", parameters, [], nodes.Mentions()
        )
        return nodes.Lambda(start, self.position, function)

    def parameters(self, node: cst.Parameters) -> list[nodes.Parameter]:
        declared = [(parameter, "positional") for parameter in (*node.posonly_params, *node.params)]
        if isinstance(node.star_arg, cst.Param):
            declared.append((node.star_arg, "*"))
        declared += [(parameter, "keyword") for parameter in node.kwonly_params]
        if node.star_kwarg is not None:
            declared.append((node.star_kwarg, "**"))
        parameters = []
        for parameter, kind in declared:
            name = parameter.name.value
            start = self.take(name)
            self.mentions.words.append(name)
            annotation = self.expression(parameter.annotation.annotation) if parameter.annotation else None
            default = self.optional(parameter.default)
            parameters.append(nodes.Parameter(start, self.position, name, kind, annotation, default))
        return parameters

    def visit_NamedExpr(self, node: cst.NamedExpr) -> Expr:
        target = self.expression(node.target)
        value = self.expression(node.value)
        return nodes.Walrus(target.start, self.position, target, value)

    def visit_Await(self, node: cst.Await) -> Expr:
        start = self.take("await")
        value = self.expression(node.expression)
        return nodes.Opaque(start, self.position, [value])

    def visit_Yield(self, node: cst.Yield) -> Expr:
        start = self.take("yield")
        if isinstance(node.value, cst.From):
            self.take("from")
            value = self.optional(node.value.item)
        else:
            value = self.optional(node.value)
        return nodes.Yield(start, self.position, value)

    def unknown_expression(self, node: cst.BaseExpression) -> Expr:
        """Syntax from a libcst newer than this reader."""
        start = self.position
        self.skip(node.with_changes(lpar=(), rpar=()))
        return nodes.Opaque(start, self.position, [])


class _Visitors(dict[type, Callable[..., Expr]]):
    """By the node's class, which may be a stand-in of the same name."""

    def __missing__(self, kind: type) -> Callable[..., Expr]:
        self[kind] = visitors_of(ExpressionReader).get(kind.__name__, ExpressionReader.unknown_expression)
        return self[kind]


ExpressionReader._visitors = _Visitors()


def _evaluate_string(literal: str) -> object:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = ast.literal_eval(literal)
        value.encode()  # bytes and lone surrogates are of no use, and the latter cannot be cached
    except (SyntaxError, ValueError, AttributeError):
        return None
    return value
