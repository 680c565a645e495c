"""Rewrites of a fixture that keep its meaning and its line numbers."""

import builtins
import json
import re

import libcst as cst
from libcst.metadata import FunctionScope, MetadataWrapper, ScopeProvider

_ALIASES = {"torch": "th", "nn": "layers", "dist": "ranks", "os": "system", "F": "fn", "mp": "procs"}


def _renamed(source, *namers):
    wrapper = MetadataWrapper(cst.parse_module(source), unsafe_skip_copy=True)
    names = {}
    for scope in set(wrapper.resolve(ScopeProvider).values()) - {None}:
        for assignment in scope.assignments:
            for new_name in filter(None, (namer(scope, assignment) for namer in namers)):
                names[assignment.node] = (assignment.name, new_name)
                names.update({access.node: (assignment.name, new_name) for access in assignment.references})

    class Rename(cst.CSTTransformer):
        def leave_Name(self, original, updated):
            return updated.with_changes(value=names[original][1]) if original in names else updated

        def leave_Import(self, original, updated):
            if original not in names:
                return updated
            return updated.with_changes(names=[_aliased(alias) for alias in updated.names])

        leave_ImportFrom = leave_Import

    return wrapper.module.visit(Rename()).code if names else source


def _aliased(alias):
    bound = alias.evaluated_alias or alias.evaluated_name
    return alias.with_changes(asname=cst.AsName(cst.Name(_ALIASES[bound]))) if bound in _ALIASES else alias


def _import_alias(scope, assignment):
    is_import = isinstance(getattr(assignment, "node", None), (cst.Import, cst.ImportFrom))
    return _ALIASES.get(assignment.name) if is_import else None


def _variable_name(scope, assignment):
    """Local variables only: parameters may be passed by name, and globals imported."""
    if not isinstance(scope, FunctionScope) or hasattr(builtins, assignment.name):
        return None
    is_variable = all(isinstance(each.node, cst.Name) for each in scope.assignments[assignment.name])
    return f"v{sorted({each.name for each in scope.assignments}).index(assignment.name)}_" if is_variable else None


def renamed(source):
    """Variables and imports at once, since finding the scopes takes most of the time."""
    # `import torch.nn` binds `torch` too, and cannot be aliased without changing what it binds.
    if re.search(r"^\s*import \w+\.[\w.]+$", source, re.MULTILINE) or "import *" in source:
        return _renamed(source, _variable_name)
    return _renamed(source, _variable_name, _import_alias)


def crlf(source):
    return source.replace("\n", "\r\n")


def as_notebook(source):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "source": source.splitlines(keepends=True)}
    return json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
