"""Rewrites of a fixture that keep its meaning but move its lines. Comments move with them."""

import ast

import libcst as cst
import libcst.matchers as m
from libcst.metadata import MetadataWrapper, QualifiedNameProvider, QualifiedNameSource, ScopeProvider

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


def _statements(block):
    if isinstance(block, cst.SimpleStatementSuite):
        return [cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace)]
    return list(block.body)


def _split(statements, head):
    length = next((index for index, each in enumerate(statements) if not m.matches(each, head)), len(statements))
    return list(statements[:length]), list(statements[length:])


def _with_bodies(module, change, kinds):
    class Change(cst.CSTTransformer):
        def on_leave(self, original, updated):
            if not isinstance(updated, kinds):
                return updated
            if isinstance(updated, cst.Module):
                return updated.with_changes(body=change(list(updated.body)))
            body, block = change(_statements(updated.body)), updated.body
            is_indented = isinstance(block, cst.IndentedBlock)
            return updated.with_changes(body=block.with_changes(body=body) if is_indented else cst.IndentedBlock(body))

    return module.visit(Change())


def docstrings(source):
    added = [cst.parse_statement(f"'''{text}'''") for text in (TEMPTATIONS, *SHORT_TEMPTATIONS)]
    kinds = (cst.Module, cst.ClassDef, cst.FunctionDef)
    return _with_bodies(cst.parse_module(source), lambda body: [*added, *body], kinds).code


def comments(source):
    comment = cst.EmptyLine(comment=cst.Comment(f"# {TEMPTATIONS}"))

    class Comment(cst.CSTTransformer):
        def on_leave(self, original, updated):
            if isinstance(updated, (cst.SimpleStatementLine, cst.BaseCompoundStatement)):
                return updated.with_changes(leading_lines=[*updated.leading_lines, comment])
            if isinstance(updated, cst.TrailingWhitespace) and updated.comment is None:
                return updated.with_changes(whitespace=cst.SimpleWhitespace("  "), comment=comment.comment)
            return updated

    return cst.parse_module(source).visit(Comment()).code


def aliased_from_imports(source):
    """Names that the module does not use itself are there for its importers, and stay."""
    wrapper = MetadataWrapper(cst.parse_module(source), unsafe_skip_copy=True)
    scopes = set(wrapper.resolve(ScopeProvider).values()) - {None}
    bindings = [
        each
        for scope in scopes
        for each in scope.assignments
        if isinstance(getattr(each, "node", None), cst.ImportFrom) and len(scope.assignments[each.name]) == 1
        if each.references and all(isinstance(use.node, cst.Name) for use in each.references)
    ]
    new_names = {name: cst.Name(f"i{number}_") for number, name in enumerate(sorted({b.name for b in bindings}))}
    uses = {use.node for each in bindings for use in each.references}
    bound = {(each.node, each.name) for each in bindings}

    class Alias(cst.CSTTransformer):
        def leave_Name(self, original, updated):
            return updated.with_changes(value=new_names[original.value].value) if original in uses else updated

        def leave_ImportFrom(self, original, updated):
            def aliased(alias):
                name = alias.evaluated_alias or alias.evaluated_name
                return alias.with_changes(asname=cst.AsName(new_names[name])) if (original, name) in bound else alias

            is_star = isinstance(updated.names, cst.ImportStar)
            return updated if is_star else updated.with_changes(names=list(map(aliased, updated.names)))

    return wrapper.module.visit(Alias()).code


def torch_names_imported(source):
    """`torch.cuda.set_device(0)` becomes `t0_(0)`, after `from torch.cuda import set_device as t0_`."""
    aliases = {}

    class Alias(cst.CSTTransformer):
        METADATA_DEPENDENCIES = (QualifiedNameProvider,)

        def visit_Import(self, node):
            return False

        visit_ImportFrom = visit_Import

        def visit_AssignTarget(self, node):
            return False

        def leave_Attribute(self, original, updated):
            found = list(self.get_metadata(QualifiedNameProvider, original, ()))
            if len(found) != 1 or found[0].source is not QualifiedNameSource.IMPORT or found[0].name in _TORCH_MODULES:
                return updated
            module, _, name = found[0].name.rpartition(".")
            if module not in _TORCH_MODULES:
                return updated
            return cst.Name(aliases.setdefault((module, name), f"t{len(aliases)}_"), updated.lpar, updated.rpar)

    module = MetadataWrapper(cst.parse_module(source), unsafe_skip_copy=True).visit(Alias())
    head, rest = _split(module.body, _DOCSTRING | _IMPORT)
    imports = [cst.parse_statement(f"from {owner} import {name} as {new}") for (owner, name), new in aliases.items()]
    return module.with_changes(body=[*head, *imports, *rest]).code


def _in_try(source, kind):
    template = cst.parse_statement(
        "try:\n    pass\nexcept torch.cuda.OutOfMemoryError:\n    print('full')\nexcept KeyboardInterrupt:\n    pass\n"
    )

    def surround(statements):
        head, rest = _split(statements, _DOCSTRING | _IMPORT)
        return [*head, template.with_changes(body=cst.IndentedBlock(rest))] if rest else head

    module = cst.parse_module(source)
    imports = [node for node in ast.parse(source).body if isinstance(node, (ast.Import, ast.ImportFrom))]
    if imports and "import torch" not in map(ast.unparse, imports):  # in a snippet, `torch` is implied
        template = template.with_changes(handlers=template.handlers[1:])
    return _with_bodies(module, surround, kind).code


def module_in_try(source):
    """All but the opening imports."""
    return _in_try(source, cst.Module)


def functions_in_try(source):
    return _in_try(source, cst.FunctionDef)


def prose(source):
    return comments(docstrings(source))


def aliases(source):
    return torch_names_imported(aliased_from_imports(source))


def handlers(source):
    return module_in_try(functions_in_try(source))
