"""Whether the project evidently runs the code that a route starts from."""

import posixpath

from gpulint.analysis.domain.values import Route
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.everywhere.mentions import attributes_named, modules_mentioning, uses_under_any_alias
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project, Standing
from gpulint.semantic.scopes import qualified_name, scope_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_PLAIN_DECORATORS = ("torch.", "dataclasses.", "functools.", "contextlib.")


def is_unnamed_program(trace: Trace, route: Route) -> bool:
    """It lies out of the way, and no guide, script or string names it."""
    project, path = trace.project, trace.module.path
    return not route.is_assumed and project.standing(path) is Standing.UNNAMED and not is_commanded(project, path)


def is_commanded(project: Project, path: str) -> bool:
    """Another module may start it."""
    name = posixpath.basename(path)
    others = filter(None, (project.module(each) for each in project.modules_spelling(name) if each != path))
    return any(_commands(module, name) for module in others)


def _commands(module: nodes.Module, file_name: str) -> bool:
    """Whether a string that is put to use has the name, as a command line would."""
    parents = occurrences_in(module).parents.items()
    texts = (
        each.value for each, parent in parents if type(each) is nodes.Constant and type(parent) is not nodes.Evaluate
    )
    return any(posixpath.basename(word) == file_name for each in texts if type(each) is str for word in each.split())


def lacks_caller(trace: Trace, route: Route) -> bool:
    """In an application, nothing is seen to call the function that the route starts in, nor offers it to others."""
    project, start = trace.project, route.assumed_start
    standing = project.standing(trace.module.path)
    if start is None or standing is Standing.OF_LIBRARY:
        return False
    definition = start.node
    assert isinstance(definition, (nodes.ClassDef, nodes.FunctionDef))
    name = definition.name
    cls = trace.class_at(start) if isinstance(definition, nodes.ClassDef) else None
    is_called_back = cls is not None and bool(cls.library_bases)
    if cls is not None and cls.is_module:
        return False  # model code is judged for every caller
    if _may_be_found_by_name(project, start):
        return False
    if cls is not None and start.function is not None:  # its name means nothing in other files
        return not _uses_from_outside(start.module, name)
    if exporters := _exporters(project, name):
        is_public = any(each.removeprefix("src/").count("/") < 2 for each in exporters)
        return bool(project.offered.launched_folders) and not (is_public or is_called_back or _is_used(project, name))
    if standing is Standing.OFFERED and "__main__" not in trace.uses.strings:
        return False  # an entry point of the package
    if cls is None and _is_handed_on(project, name):
        return False
    return not ((standing is Standing.OFFERED or is_called_back) and _is_used(project, name))


def is_in_unused_method(trace: Trace, route: Route, site: Site) -> bool:
    """No code names it. Its class is a program's own, and extends no library's, which might call it."""
    start, method = route.assumed_start, site.function
    if start is None or not isinstance(start.node, nodes.ClassDef) or method is None or method not in start.node.body:
        return False
    if method.decorators or method.name.startswith("__") or not trace.is_program:
        return False
    if "getattr" in trace.uses.called or _may_be_found_by_name(trace.project, start):
        return False
    return not trace.class_at(start).library_bases and attributes_named(trace.project, method.name) == []


def is_unreached(trace: Trace, route: Route) -> bool:
    """It starts in a definition that no code uses, and that no registry or configuration file leads to."""
    start = route.assumed_start
    if start is None or _may_be_found_by_name(trace.project, start):
        return False
    assert isinstance(start.node, (nodes.ClassDef, nodes.FunctionDef))
    project, module = trace.project, start.module
    if project.standing(module.path) is Standing.UNNAMED and not trace.is_program:  # so nothing imports it
        return not _uses_from_outside(module, start.node.name) and attributes_named(project, start.node.name) == []
    return not _is_used(project, start.node.name)


def _may_be_found_by_name(project: Project, definition: Site) -> bool:
    """A decorator may register it or make it a command, or a configuration file names it."""
    node = definition.node
    assert isinstance(node, (nodes.ClassDef, nodes.FunctionDef))
    decorators = (qualified_name(definition.at(each)) for each in node.decorators)
    return any(not each.startswith(_PLAIN_DECORATORS) for each in decorators) or project.configures(node.name)


def _exporters(project: Project, name: str) -> list[str]:
    paths = (each.path for each in modules_mentioning(project, name) or ())
    return [each for each in paths if posixpath.basename(each) == "__init__.py"]


def _is_handed_on(project: Project, name: str) -> bool:
    """As a worker is to a launcher, which then calls it."""
    return any(
        occurrences_in(module).call_of(use) is None
        for module in modules_mentioning(project, name) or ()
        for use in uses_under_any_alias(module, name)
    )


def _is_used(project: Project, name: str) -> bool:
    """By more than an import, or its own body, as in `super(Net, self)`."""
    modules = modules_mentioning(project, name)
    return modules is None or any(_uses_from_outside(each, name) for each in modules)


def _uses_from_outside(module: nodes.Module, name: str) -> bool:
    own = [each for each in scope_of(module).definitions if each.name == name]
    return any(
        type(use) is not nodes.Name or not any(each.header_end <= use.start < each.end for each in own)
        for use in uses_under_any_alias(module, name)
    )
