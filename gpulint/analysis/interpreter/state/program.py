"""The project as one trace has loaded it."""

from gpulint.analysis.domain.events.ranks import Collective
from gpulint.analysis.domain.frames import Frame, Namespace
from gpulint.analysis.domain.values import Slots, Value
from gpulint.libraries.names import last_part
from gpulint.semantic.effects import CallGraph
from gpulint.semantic.hierarchy import Class, Hierarchy
from gpulint.semantic.project import Project
from gpulint.semantic.resolution import Names
from gpulint.semantic.scopes import scope_of
from gpulint.syntax import nodes


class Program:
    def __init__(self, project: Project, root: nodes.Module) -> None:
        self.project = project
        self.root = root
        self.names = Names(project)
        self.hierarchy = Hierarchy(self.names)
        self.call_graph = CallGraph(self.hierarchy)
        self.main_process_tests = {last_part(name) for name in project.main_process_tests}
        self.namespaces: dict[str, Namespace] = {}
        self.imports: dict[tuple[str, str], Value] = {}
        self.members: dict[tuple[Class, str], Value] = {}
        self.closures: dict[Class, Frame] = {}
        """For a class inside a function, the run of it that made the class last."""
        self.defaults: dict[tuple[Frame | None, nodes.Parameter], Value] = {}
        """Default arguments as they were at the `def`, by the run of the function around it."""
        self.definitions: dict[nodes.Node, Value] = {}
        """The functions and classes of the root module, nested ones included once their parent has run."""
        self.collectives: dict[tuple[object, ...], list[Collective]] = {}
        """What a function performs whatever its data, by the objects that it is given."""
        self.imported: list[str] = []
        """What the root module has imported so far."""
        self.begun_passes: set[str] = set()
        """The iterators over prepared loaders, by name, that all ranks have drawn from."""
        self.top_level_running = False

    def namespace(self, module: nodes.Module) -> Namespace:
        if (found := self.namespaces.get(module.path)) is None:
            found = self.namespaces[module.path] = Namespace(module, scope_of(module), Slots.made_at())
        return found

    def namespace_at(self, path: str | None) -> Namespace | None:
        module = self.project.module(path) if path else None
        return self.namespace(module) if module is not None else None
