"""The compact tree that is kept of a module once libcst's own tree is dropped.

Nodes compare by identity. `start` and `end` are character offsets that leave out a node's own parentheses.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import count

from msgspec import Struct, structs

_NUMBERS = count()


def _numbered(class_name: str) -> int:
    """Numbers make the stored trees much smaller than class names would."""
    return next(_NUMBERS)


class Node(Struct, array_like=True, tag=_numbered, eq=False, gc=False):
    start: int
    end: int


class Name(Node):
    id: str


class Constant(Node):
    value: bool | int | float | str | None


class FormattedText(Node):
    parts: list[Expr]


class Attribute(Node):
    value: Expr
    name: str


class Subscript(Node):
    value: Expr
    index: Expr


class Slice(Node):
    bounds: list[Expr]
    has_start: bool = False
    is_ellipsis: bool = False


class Starred(Node):
    value: Expr


class Keyword(Node):
    name: str | None
    """None for `**mapping`."""
    value: Expr


class Call(Node):
    function: Expr
    arguments: list[Expr]
    keywords: list[Keyword]

    def keyword(self, name: str) -> Keyword | None:
        return next((keyword for keyword in self.keywords if keyword.name == name), None)

    @property
    def unpacks(self) -> bool:
        """It has `*args` or `**kwargs`."""
        return any(type(each) is Starred for each in self.arguments) or any(not each.name for each in self.keywords)

    def argument(self, position: int, name: str) -> Expr | None:
        if position < len(self.arguments):
            return self.arguments[position]
        keyword = self.keyword(name)
        return keyword.value if keyword else None


class Binary(Node):
    operator: str
    left: Expr
    right: Expr


class Unary(Node):
    operator: str
    operand: Expr


class Logical(Node):
    operator: str
    left: Expr
    right: Expr


class Compare(Node):
    operators: list[str]
    operands: list[Expr]


class Conditional(Node):
    test: Expr
    then: Expr
    otherwise: Expr


class Display(Node):
    kind: str
    """`list`, `tuple` or `set`."""
    items: list[Expr]


class DictDisplay(Node):
    keys: list[Expr | None]
    """None for `**mapping`."""
    values: list[Expr]


class Clause(Node):
    target: Expr
    iterable: Expr
    tests: list[Expr]


class Comprehension(Node):
    key: Expr | None
    element: Expr
    clauses: list[Clause]


class Lambda(Node):
    function: FunctionDef


class Walrus(Node):
    target: Expr
    value: Expr


class Yield(Node):
    value: Expr | None


class Opaque(Node):
    """An expression whose value the analysis never needs."""

    children: list[Expr]


Expr = (
    Name
    | Constant
    | FormattedText
    | Attribute
    | Subscript
    | Slice
    | Starred
    | Call
    | Binary
    | Unary
    | Logical
    | Compare
    | Conditional
    | Display
    | DictDisplay
    | Comprehension
    | Lambda
    | Walrus
    | Yield
    | Opaque
)


class Evaluate(Node):
    value: Expr


class Assign(Node):
    targets: list[Expr]
    value: Expr


class Update(Node):
    """An augmented assignment."""

    operator: str
    target: Expr
    value: Expr


class Delete(Node):
    target: Expr


class Return(Node):
    value: Expr | None


class Jump(Node):
    kind: str
    """`break`, `continue` or `raise`."""


class Assert(Node):
    test: Expr


class Declare(Node):
    """`global` or `nonlocal`."""

    is_global: bool
    names: list[str]


class Alias(Struct, array_like=True, gc=False):
    bound: str
    """The new name, or `*`."""
    target: str
    """The dotted name that it stands for, with leading dots if relative."""
    loads: str
    """The dotted name that the statement imports."""


class Import(Node):
    aliases: list[Alias]


class Mentions(Struct, array_like=True, gc=False):
    """What a stretch of code spells, noted while it is read so that no later question needs a walk."""

    calls: list[str] = []
    """Dotted callees. `?` stands for a receiver that is no chain of names."""
    words: list[str] = []
    """Variables, attributes and keywords."""
    strings: list[str] = []
    """The short ones without spaces."""
    imports: list[Alias] = []
    rebinds: list[str] = []
    """Names declared `global`."""
    size: int = 0
    """The number of words, repeats included."""


class Compound(Node):
    header_end: int
    body: list[Stmt]


class If(Compound):
    test: Expr
    otherwise: list[Stmt]


class Loop(Compound):
    target: Expr | None
    """None for `while`, whose test is then the subject."""
    subject: Expr
    otherwise: list[Stmt]


class With(Compound):
    contexts: list[Expr]
    targets: list[Expr | None]


class Try(Compound):
    caught: list[Expr | None]
    """For each handler, its exception; None for a bare `except`."""
    handlers: list[list[Stmt]]
    otherwise: list[Stmt]
    final: list[Stmt]


class Match(Compound):
    subject: Expr
    cases: list[list[Stmt]]


class Parameter(Node):
    name: str
    kind: str
    """`positional`, `keyword`, `*` or `**`."""
    annotation: Expr | None
    default: Expr | None


class FunctionDef(Compound):
    name: str
    parameters: list[Parameter]
    decorators: list[Expr]
    mentions: Mentions
    """With those of nested functions and classes. A lambda's belong to the code around it."""


class ClassDef(Compound):
    name: str
    bases: list[Expr]
    decorators: list[Expr]
    mentions: Mentions
    """Without those of its methods."""


Stmt = (
    Evaluate
    | Assign
    | Update
    | Delete
    | Return
    | Jump
    | Assert
    | Declare
    | Import
    | If
    | Loop
    | With
    | Try
    | Match
    | FunctionDef
    | ClassDef
)


class Module(Struct, array_like=True, eq=False, gc=False):
    path: str
    text: str
    body: list[Stmt]
    mentions: Mentions
    """Without those of its functions and classes."""
    cells: list[tuple[int, int | None]] = []
    """The offset and the execution count of each of a notebook's code cells."""

    def source(self, node: Node) -> str:
        """For quoting and for edits. Nothing may be decided from it."""
        return self.text[node.start : node.end]


def walk(root: Node) -> Iterator[Node]:
    """Every node from `root` down, in no promised order."""
    pending: list[object] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
            pending.extend(structs.astuple(item)[2:])
        elif isinstance(item, list):
            pending.extend(item)


def children(node: Node) -> Iterator[Node]:
    pending = list(structs.astuple(node)[2:])
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
        elif isinstance(item, list):
            pending.extend(item)


def blocks_of(statement: Stmt) -> list[list[Stmt]]:
    """The statement lists directly inside a statement."""
    if isinstance(statement, (If, Loop)):
        return [statement.body, statement.otherwise]
    if isinstance(statement, Try):
        return [statement.body, *statement.handlers, statement.otherwise, statement.final]
    if isinstance(statement, Match):
        return statement.cases
    return [statement.body] if isinstance(statement, Compound) else []


def statements_in_scope(body: list[Stmt]) -> Iterator[Stmt]:
    """The statements of one scope in source order, without those of nested functions and classes."""
    for statement in body:
        yield statement
        if isinstance(statement, Compound) and not isinstance(statement, (FunctionDef, ClassDef)):
            for block in blocks_of(statement):
                yield from statements_in_scope(block)


def unconditional(body: list[Stmt]) -> Iterator[Stmt]:
    """The statements of a block, with each `try` opened up into those that run when nothing fails."""
    for statement in body:
        if isinstance(statement, Try):
            yield from unconditional([*statement.body, *statement.otherwise, *statement.final])
        else:
            yield statement


def enclosing_statements(module: Module, offset: int) -> list[Stmt]:
    """The statements around an offset, outermost first."""
    found: list[Stmt] = []
    blocks = [module.body]
    while inner := next(filter(None, (_statement_at(block, offset) for block in blocks)), None):
        found.append(inner)
        blocks = blocks_of(inner)
    return found


def enclosing_blocks(module: Module, offset: int) -> list[Stmt]:
    """Like `enclosing_statements`, less each `try` whose body holds the offset: it changes nothing that runs."""
    return [
        each
        for each in enclosing_statements(module, offset)
        if not (isinstance(each, Try) and each.body and offset < each.body[-1].end)
    ]


def _statement_at(block: list[Stmt], offset: int) -> Stmt | None:
    index = bisect_right(block, offset, key=lambda statement: statement.end)
    return block[index] if index < len(block) and block[index].start <= offset else None


def dotted(expression: Node | None) -> str | None:
    """`a.b.c` for a chain of names, else None."""
    if isinstance(expression, Name):
        return expression.id
    if isinstance(expression, Attribute) and (owner := dotted(expression.value)):
        return f"{owner}.{expression.name}"
    return None


def callee_name(function: Expr) -> str:
    """`a.b.c` for a chain of names, `super.c` for `super().c`, and `?.c` for a method of anything else."""
    if type(function) is Attribute:
        return f"{callee_name(function.value)}.{function.name}"
    if type(function) is Name:
        return function.id
    return "super" if type(function) is Call and dotted(function.function) == "super" else "?"


def last_name(expression: Node | None) -> str:
    """The word that a reader would call an expression by: `c` for `a.b.c`, `a["c"]` and `a.c()`."""
    if isinstance(expression, Name):
        return expression.id
    if isinstance(expression, Attribute):
        return expression.name
    if isinstance(expression, Call):
        return last_name(expression.function)
    if isinstance(expression, Subscript):
        index = expression.index
        if isinstance(index, Constant) and isinstance(index.value, str):
            return index.value
        return last_name(expression.value)
    return ""
