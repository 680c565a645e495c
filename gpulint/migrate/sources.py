"""The files of the program's project, read as they are imported."""

import os

from gpulint.engine.imports import Resolver
from gpulint.engine.reading.parsing import parsed, units_within_limits
from gpulint.engine.workspace import roles_in
from gpulint.errors import UserError
from gpulint.findings import Location
from gpulint.paths import display_path, path_within
from gpulint.source.document import Document
from gpulint.source.ignoring import Excludes
from gpulint.source.roots import root_package, scopes_of
from gpulint.source.unreadable import Unreadable
from gpulint.source.walk import Listing
from gpulint.syntax import nodes
from gpulint.syntax.reader import read_module


class Sources:
    """Modules are named by their posix path within `root`. Raises `UserError`."""

    def __init__(self, entry: str) -> None:
        path = os.path.abspath(entry)
        if not os.path.isfile(path):
            problem = "is a folder. Name the script that starts training" if os.path.isdir(path) else "does not exist"
            raise UserError(f"{entry} {problem}")
        if not path.endswith(".py"):
            raise UserError(f"{entry} is no .py file. torchrun starts scripts, so export a notebook as one first")
        (scope,) = scopes_of([path], None)
        self.root = scope.root
        # Python imports a file whether or not it is excluded or ignored.
        listing = Listing(scope, Excludes((), self.root), False, {})
        self.files = [each for each in roles_in(listing) if each.endswith(".py")]
        script = path_within(path, self.root) or ""
        self.resolve = Resolver({each: each for each in self.files}, root_package(self.root), (), [script]).resolve
        self.documents: dict[str, Document] = {}
        self._modules: dict[str, nodes.Module] = {}
        self.entry = self.module(script)

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.root, path))

    def is_folder(self, name: str, importer: str) -> bool:
        """Whether a dotted name means a folder of modules that has no `__init__.py`."""
        folder = f"/{name.replace('.', '/')}/"
        inside = (f"/{each}".partition(folder)[2] for each in self.files)
        return any(self.resolve(f"{name}.{each[:-3].replace('/', '.')}", importer) for each in inside if each)

    def module(self, path: str) -> nodes.Module:
        if path not in self._modules:
            with open(self.absolute(path), "rb") as file:
                document = self.documents[path] = Document(self.absolute(path), file.read())
            try:
                self._modules[path] = parsed(units_within_limits(document)[""], lambda text: read_module(path, text))
            except Unreadable as error:
                raise UserError(f"{display_path(document.path)}:{error.line}: {error.message}. {error.help}") from None
        return self._modules[path]

    def location(self, path: str, start: int, end: int) -> Location:
        unit = self.documents[path].units[""]
        return Location(self.absolute(path), *unit.position(start), *unit.position(end)[1:])
