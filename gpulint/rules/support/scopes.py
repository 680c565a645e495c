"""The code whose variables a place can see."""

from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def scope_around(site: Site) -> nodes.FunctionDef | nodes.Module:
    """The outermost function, whose nested functions share its variables, or else the module."""
    around = nodes.enclosing_statements(site.module, site.node.start)
    return next((each for each in around if isinstance(each, nodes.FunctionDef)), site.module)
