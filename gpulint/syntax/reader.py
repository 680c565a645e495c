"""The CST visitor: one pass over libcst's tree that keeps only what the analysis needs."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import libcst as cst
from libcst.helpers import get_full_name_for_node

from gpulint.syntax import nodes
from gpulint.syntax.expressions import ExpressionReader, symbol_of, visitors_of
from gpulint.syntax.nodes import Expr, Stmt


def read_module(path: str, text: str) -> nodes.Module:
    """Reads decoded text whose line ends are `\\n`. Raises libcst's errors for invalid syntax."""
    reader = _StatementReader(text)
    return nodes.Module(path, text, reader.block(cst.parse_module(text).body), _without_repeats(reader.mentions))


def _without_repeats(found: nodes.Mentions) -> nodes.Mentions:
    calls, words, strings = (list(dict.fromkeys(each)) for each in (found.calls, found.words, found.strings))
    return nodes.Mentions(calls, words, strings, found.imports, found.rebinds, len(found.words))


class _StatementReader(ExpressionReader):
    _statement_visitors: ClassVar[dict[str, Callable[..., Stmt | None]]]

    _open_functions = 0

    def block(self, body: Sequence[cst.CSTNode]) -> list[Stmt]:
        statements = []
        for line in body:
            for node in line.body if isinstance(line, cst.SimpleStatementLine) else (line,):
                visitor = self._statement_visitors.get(type(node).__name__)
                if visitor is None:
                    self.skip(node)
                elif (statement := visitor(self, node)) is not None:
                    statements.append(statement)
        return statements

    def _clause(self, keyword: str, node: cst.Else | cst.Finally | None) -> list[Stmt]:
        if node is None:
            return []
        self.take(keyword)
        return self.block(node.body.body)

    def _keyword(self, word: str, asynchronous: cst.Asynchronous | None) -> int:
        start = self.take("async" if asynchronous else word)
        if asynchronous:
            self.take(word)
        return start

    def visit_Expr(self, node: cst.Expr) -> Stmt | None:
        if isinstance(node.value, (cst.SimpleString, cst.ConcatenatedString)):  # a docstring, or a comment of a kind
            outer, self.mentions = self.mentions, nodes.Mentions()
            self.expression(node.value)
            self.mentions = outer
            return None
        value = self.expression(node.value)
        return nodes.Evaluate(self.opened, self.position, value)

    def visit_Assign(self, node: cst.Assign) -> Stmt:
        targets = [self.expression(node.targets[0].target)]
        start = self.opened
        targets += [self.expression(target.target) for target in node.targets[1:]]
        value = self.expression(node.value)
        return nodes.Assign(start, self.position, targets, value)

    def visit_AnnAssign(self, node: cst.AnnAssign) -> Stmt | None:
        target = self.expression(node.target)
        start = self.opened
        self.expression(node.annotation.annotation)
        value = self.optional(node.value)
        return None if value is None else nodes.Assign(start, self.position, [target], value)

    def visit_AugAssign(self, node: cst.AugAssign) -> Stmt:
        target = self.expression(node.target)
        start = self.opened
        operator = symbol_of(node.operator)
        self.take(f"{operator}=")
        value = self.expression(node.value)
        return nodes.Update(start, self.position, operator, target, value)

    def visit_Del(self, node: cst.Del) -> Stmt:
        start = self.take("del")
        target = self.expression(node.target)
        return nodes.Delete(start, self.position, target)

    def visit_Return(self, node: cst.Return) -> Stmt:
        start = self.take("return")
        value = self.optional(node.value)
        return nodes.Return(start, self.position, value)

    def visit_Pass(self, node: cst.Pass) -> None:
        self.take("pass")

    def visit_Break(self, node: cst.Break) -> Stmt:
        return nodes.Jump(self.take("break"), self.position, "break")

    def visit_Continue(self, node: cst.Continue) -> Stmt:
        return nodes.Jump(self.take("continue"), self.position, "continue")

    def visit_Raise(self, node: cst.Raise) -> Stmt:
        start = self.take("raise")
        self.optional(node.exc)
        if node.cause is not None:
            self.take("from")
            self.expression(node.cause.item)
        return nodes.Jump(start, self.position, "raise")

    def visit_Assert(self, node: cst.Assert) -> Stmt:
        start = self.take("assert")
        test = self.expression(node.test)
        self.optional(node.msg)
        return nodes.Assert(start, self.position, test)

    def visit_Global(self, node: cst.Global | cst.Nonlocal) -> Stmt:
        is_global = isinstance(node, cst.Global)
        start = self.take("global" if is_global else "nonlocal")
        names = [item.name.value for item in node.names]
        for name in names:
            self.take(name)
        self.mentions.rebinds += names if is_global else []
        return nodes.Declare(start, self.position, is_global, names)

    visit_Nonlocal = visit_Global

    def _dotted(self, node: cst.CSTNode | None) -> str:
        name = (get_full_name_for_node(node) or "") if node is not None else ""
        for part in name.split("."):
            self.take(part)
        return name

    def _imported(self, alias: cst.ImportAlias) -> tuple[str, str | None]:
        name = self._dotted(alias.name)
        if alias.asname is None:
            return name, None
        self.take("as")
        return name, self._dotted(alias.asname.name)

    def visit_Import(self, node: cst.Import) -> Stmt:
        start = self.take("import")
        aliases = []
        for name, renamed in map(self._imported, node.names):
            top = name.partition(".")[0]
            aliases.append(nodes.Alias(renamed or top, name if renamed else top, name))
        return self._import(start, aliases)

    def _import(self, start: int, aliases: list[nodes.Alias]) -> Stmt:
        self.mentions.imports += aliases
        return nodes.Import(start, self.position, aliases)

    def visit_ImportFrom(self, node: cst.ImportFrom) -> Stmt:
        start = self.take("from")
        source = "." * len(node.relative) + self._dotted(node.module)
        self.take("import")
        if isinstance(node.names, cst.ImportStar):
            self.take("*")
            return self._import(start, [nodes.Alias("*", source, source)])
        if node.lpar:
            self.take("(")
        prefix = source if source.endswith(".") else f"{source}."
        names = map(self._imported, node.names)
        aliases = [nodes.Alias(renamed or name, prefix + name, source) for name, renamed in names]
        if node.rpar:
            self.take(")")
        return self._import(start, aliases)

    def visit_If(self, node: cst.If, keyword: str = "if") -> Stmt:
        start = self.take(keyword)
        test = self.expression(node.test)
        header_end = self.position
        body = self.block(node.body.body)
        if isinstance(node.orelse, cst.If):
            otherwise = [self.visit_If(node.orelse, "elif")]
        else:
            otherwise = self._clause("else", node.orelse)
        return nodes.If(start, self.position, header_end, body, test, otherwise)

    def visit_For(self, node: cst.For) -> Stmt:
        start = self._keyword("for", node.asynchronous)
        target = self.expression(node.target)
        self.take("in")
        return self._loop(node, start, target, self.expression(node.iter))

    def visit_While(self, node: cst.While) -> Stmt:
        return self._loop(node, self.take("while"), None, self.expression(node.test))

    def _loop(self, node: cst.For | cst.While, start: int, target: Expr | None, subject: Expr) -> Stmt:
        header_end = self.position
        body = self.block(node.body.body)
        otherwise = self._clause("else", node.orelse)
        return nodes.Loop(start, self.position, header_end, body, target, subject, otherwise)

    def _as_name(self, node: cst.AsName | None) -> Expr | None:
        if node is None:
            return None
        self.take("as")
        return self.expression(node.name)

    def visit_With(self, node: cst.With) -> Stmt:
        start = self._keyword("with", node.asynchronous)
        if isinstance(node.lpar, cst.LeftParen):
            self.take("(")
        contexts, targets = [], []
        for item in node.items:
            contexts.append(self.expression(item.item))
            targets.append(self._as_name(item.asname))
        if isinstance(node.rpar, cst.RightParen):
            self.take(")")
        header_end = self.position
        body = self.block(node.body.body)
        return nodes.With(start, self.position, header_end, body, contexts, targets)

    def visit_Try(self, node: cst.Try | cst.TryStar) -> Stmt:
        start = self.take("try")
        header_end = self.position
        body = self.block(node.body.body)
        caught, handlers = [], []
        for handler in node.handlers:
            self.take("except")
            caught.append(self.optional(handler.type))
            self._as_name(handler.name)
            handlers.append(self.block(handler.body.body))
        otherwise = self._clause("else", node.orelse)
        final = self._clause("finally", node.finalbody)
        return nodes.Try(start, self.position, header_end, body, caught, handlers, otherwise, final)

    visit_TryStar = visit_Try

    def visit_Match(self, node: cst.Match) -> Stmt:
        start = self.take("match")
        subject = self.expression(node.subject)
        header_end = self.position
        cases = []
        for case in node.cases:
            self.take("case")
            self.skip(case.pattern)
            if case.guard is not None:
                self.take("if")
                self.expression(case.guard)
            cases.append(self.block(case.body.body))
        return nodes.Match(start, self.position, header_end, [], subject, cases)

    def _heading(self, node: cst.FunctionDef | cst.ClassDef) -> tuple[int, list[Expr]]:
        starts, decorators = [], []
        for decorator in node.decorators:
            starts.append(self.take("@"))
            decorators.append(self.expression(decorator.decorator))
        is_function = isinstance(node, cst.FunctionDef)
        starts.append(self._keyword("def" if is_function else "class", getattr(node, "asynchronous", None)))
        self.take(node.name.value)
        if node.type_parameters is not None:
            self.skip(node.type_parameters)
        return starts[0], decorators

    def visit_FunctionDef(self, node: cst.FunctionDef) -> Stmt:
        start, decorators = self._heading(node)
        outer, self.mentions = self.mentions, nodes.Mentions()
        self._open_functions += 1
        self.take("(")
        parameters = self.parameters(node.params)
        self.take(")")
        if node.returns is not None:
            self.expression(node.returns.annotation)
        header_end = self.position
        body = self.block(node.body.body)
        self._open_functions -= 1
        mentions, name = self._leave_scope(outer), node.name.value
        return nodes.FunctionDef(start, self.position, header_end, body, name, parameters, decorators, mentions)

    def _leave_scope(self, outer: nodes.Mentions) -> nodes.Mentions:
        inner, self.mentions = self.mentions, outer
        if self._open_functions:
            for field in ("calls", "words", "strings", "imports", "rebinds"):
                getattr(outer, field).extend(getattr(inner, field))
        return _without_repeats(inner)

    def visit_ClassDef(self, node: cst.ClassDef) -> Stmt:
        start, decorators = self._heading(node)
        bases: list[Expr] = []
        if isinstance(node.lpar, cst.LeftParen):
            self.take("(")
            bases, _ = self.arguments([*node.bases, *node.keywords])
            self.take(")")
        header_end = self.position
        outer, self.mentions = self.mentions, nodes.Mentions()
        body = self.block(node.body.body)
        mentions = self._leave_scope(outer)
        return nodes.ClassDef(start, self.position, header_end, body, node.name.value, bases, decorators, mentions)


_StatementReader._statement_visitors = visitors_of(_StatementReader)
