"""Which modules a list of requirements governs."""

from gpulint.engine.ties.processes import Processes, folders_above, reachable
from gpulint.engine.ties.record import Ties


class Environments:
    def __init__(self, ties: Ties, processes: Processes) -> None:
        self._ties = ties
        self._processes = processes
        self._homes: dict[tuple[str, str], set[str]] = {}
        self._governed: dict[str, set[str] | None] = {}

    def governs(self, file: str, package: str, module: str) -> bool:
        """Whether the module may run with the release of a package that the file asks for."""
        if (file, package) not in self._homes:
            files = reachable([file], self._ties.installers)
            self._homes[file, package] = {self._home(each, package) for each in files}
        homes = self._homes[file, package]
        return not homes.isdisjoint(folders_above(module)) or any(self._reaches(home, module) for home in homes)

    def _home(self, file: str, package: str) -> str:
        """The nearest folder with code that imports the package: a list in `docker/` or `envs/` is for other code."""
        wanted = _family(package.replace("-", "_"))
        for folder in filter(None, folders_above(file)):
            imports = (name for path in self._modules_in(folder) for name in self._ties.links[path].imports)
            if any(_family(name.partition(".")[0]) == wanted for name in imports):
                return folder
        return ""

    def _reaches(self, home: str, module: str) -> bool:
        if home not in self._governed:
            started = (each for file, each in self._ties.started.items() if file.startswith(f"{home}/"))
            own = set(self._modules_in(home)).union(*started)
            self._governed[home] = self._processes.shared_with(own)
        governed = self._governed[home]
        return governed is None or module in governed

    def _modules_in(self, folder: str) -> list[str]:
        return [path for path in self._ties.links if path.startswith(f"{folder}/")]


def _family(name: str) -> str:
    """Lightning is installed and imported under two names."""
    return name.removeprefix("pytorch_")
