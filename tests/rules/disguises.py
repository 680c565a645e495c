"""Rewrites of a fixture's tree that keep its meaning but move its lines. Comments move with them."""

import libcst as cst
import libcst.matchers as m
from libcst.metadata import MetadataWrapper, QualifiedNameSource, ScopeProvider

TEMPTATIONS = (
    "pip freeze; sampler.set_epoch(epoch); torch.cuda.set_device(rank); x.cuda(); backend='gloo'; import deepspeed; "
    "key.replace(\"module.\", ''); if __name__ == '__main__'; dist.barrier(); is_main_process; local_rank; fsdp; "
    "find_unused_parameters=True; requires_grad = False; register_buffer; map_location; DistributedSampler; "
    "nn.DataParallel(model).module; all_reduce; no_grad; hasattr; CUDA_VISIBLE_DEVICES; LOCAL_RANK; .to(device).half()"
)
# A docstring that is exactly a word can be mistaken for a string that the code uses.
SHORT_TEMPTATIONS = ("gloo", "module.", "cuda", "__main__", "CUDA_VISIBLE_DEVICES", "set_epoch", "LOCAL_RANK")
_TORCH_MODULES = {"torch"} | {
    f"torch.{name}"
    for name in (
        *("nn", "nn.functional", "nn.parallel", "nn.init", "nn.utils", "nn.utils.rnn", "cuda", "cuda.amp", "optim"),
        *("distributed", "distributed.fsdp", "distributed.nn", "multiprocessing", "autograd", "distributions", "fx"),
        *("utils", "utils.data", "utils.data.distributed", "optim.lr_scheduler", "backends", "backends.cudnn"),
    )
}
_DOCSTRING = m.SimpleStatementLine([m.Expr(m.SimpleString())])
_IMPORT = m.SimpleStatementLine([m.Import() | m.ImportFrom()])
_IMPORT_TORCH = m.Import([m.ImportAlias(m.Name("torch"), asname=None)])
_WITHOUT_BODIES = (cst.SimpleStatementLine, cst.BaseExpression, cst.Parameters, cst.EmptyLine)
_DOCSTRINGS = [cst.parse_statement(f"'''{text}'''") for text in (TEMPTATIONS, *SHORT_TEMPTATIONS)]
_TRY = cst.parse_statement(
    "try:\n    pass\nexcept torch.cuda.OutOfMemoryError:\n    print('full')\nexcept KeyboardInterrupt:\n    pass\n"
)


def _statements(block):
    if isinstance(block, cst.SimpleStatementSuite):
        return [cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace)]
    return list(block.body)


def _split(statements, head):
    length = next((index for index, each in enumerate(statements) if not m.matches(each, head)), len(statements))
    return list(statements[:length]), list(statements[length:])


def _with_bodies(module, change, kinds):
    class Change(cst.CSTTransformer):
        def on_visit(self, node):
            return not isinstance(node, _WITHOUT_BODIES)

        def on_leave(self, original, updated):
            if not isinstance(updated, kinds):
                return updated
            if isinstance(updated, cst.Module):
                return updated.with_changes(body=change(list(updated.body)))
            body, block = change(_statements(updated.body)), updated.body
            is_indented = isinstance(block, cst.IndentedBlock)
            return updated.with_changes(body=block.with_changes(body=body) if is_indented else cst.IndentedBlock(body))

    return module.visit(Change())


def docstrings(module):
    return _with_bodies(module, lambda body: [*_DOCSTRINGS, *body], (cst.Module, cst.ClassDef, cst.FunctionDef))


def comments(module):
    comment = cst.EmptyLine(comment=cst.Comment(f"# {TEMPTATIONS}"))

    class Comment(cst.CSTTransformer):
        def on_leave(self, original, updated):
            if isinstance(updated, (cst.SimpleStatementLine, cst.BaseCompoundStatement)):
                return updated.with_changes(leading_lines=[*updated.leading_lines, comment])
            if isinstance(updated, cst.TrailingWhitespace) and updated.comment is None:
                return updated.with_changes(whitespace=cst.SimpleWhitespace("  "), comment=comment.comment)
            return updated

    return module.visit(Comment())


class _AliasedFromImports(cst.CSTTransformer):
    """Names that the module does not use itself are there for its importers, and stay."""

    def __init__(self, scopes):
        bindings = [
            each
            for scope in set(scopes.values()) - {None}
            for each in scope.assignments
            if isinstance(getattr(each, "node", None), cst.ImportFrom) and len(scope.assignments[each.name]) == 1
            if each.references and all(isinstance(use.node, cst.Name) for use in each.references)
        ]
        self.new_names = {name: f"i{number}_" for number, name in enumerate(sorted({b.name for b in bindings}))}
        self.uses = {use.node for each in bindings for use in each.references}
        self.bound = {(each.node, each.name) for each in bindings}

    def leave_Name(self, original, updated):
        return updated.with_changes(value=self.new_names[original.value]) if original in self.uses else updated

    def leave_ImportFrom(self, original, updated):
        def aliased(alias):
            name = alias.evaluated_alias or alias.evaluated_name
            if (original, name) not in self.bound:
                return alias
            return alias.with_changes(asname=cst.AsName(cst.Name(self.new_names[name])))

        is_star = isinstance(updated.names, cst.ImportStar)
        return updated if is_star else updated.with_changes(names=list(map(aliased, updated.names)))


class _Aliases(_AliasedFromImports):
    """`torch.cuda.set_device(0)` also becomes `t0_(0)`, after `from torch.cuda import set_device as t0_`."""

    def __init__(self, scopes):
        super().__init__(scopes)
        self.scopes, self.aliases, self.is_in_target = scopes, {}, False

    def visit_Import(self, node):
        return False

    visit_ImportFrom = visit_Import

    def visit_AssignTarget(self, node):
        self.is_in_target = True

    def leave_AssignTarget(self, original, updated):
        self.is_in_target = False
        return updated

    def leave_Attribute(self, original, updated):
        scope = None if self.is_in_target else self.scopes.get(original)
        found = list(scope.get_qualified_names_for(original)) if scope else []
        if len(found) != 1 or found[0].source is not QualifiedNameSource.IMPORT or found[0].name in _TORCH_MODULES:
            return updated
        module, _, name = found[0].name.rpartition(".")
        if module not in _TORCH_MODULES:
            return updated
        return cst.Name(self.aliases.setdefault((module, name), f"t{len(self.aliases)}_"), updated.lpar, updated.rpar)

    def leave_Module(self, original, updated):
        head, rest = _split(updated.body, _DOCSTRING | _IMPORT)
        imports = [f"from {owner} import {name} as {new}" for (owner, name), new in self.aliases.items()]
        return updated.with_changes(body=[*head, *map(cst.parse_statement, imports), *rest])


def aliases(module):
    """For a tree that is fresh from the parser: scopes need each node to occur once."""
    return module.visit(_Aliases(MetadataWrapper(module, unsafe_skip_copy=True).resolve(ScopeProvider)))


def _in_try(module, kind):
    def surround(statements):
        head, rest = _split(statements, _DOCSTRING | _IMPORT)
        return [*head, template.with_changes(body=cst.IndentedBlock(rest))] if rest else head

    lines = [line for line in module.body if isinstance(line, cst.SimpleStatementLine)]
    imports = [each for line in lines for each in line.body if isinstance(each, (cst.Import, cst.ImportFrom))]
    has_torch = not imports or any(m.matches(each, _IMPORT_TORCH) for each in imports)  # in a snippet, it is implied
    template = _TRY if has_torch else _TRY.with_changes(handlers=_TRY.handlers[1:])
    return _with_bodies(module, surround, kind)


def module_in_try(module):
    """All but the opening imports."""
    return _in_try(module, cst.Module)


def functions_in_try(module):
    return _in_try(module, cst.FunctionDef)


def applied(source, *disguises):
    module = cst.parse_module(source)
    for disguise in disguises:
        module = disguise(module)
    return module.code


ALL = (aliases, functions_in_try, module_in_try, docstrings, comments)
