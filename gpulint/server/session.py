"""What lasts while the editor runs. Everything here is for the engine's thread."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace
from pygls.workspace import PositionCodec

from gpulint import engine
from gpulint.config.settings import Configuration
from gpulint.linting import Linter
from gpulint.server.snapshot import Snapshot
from gpulint.server.texts import OpenFile


class Session:
    def __init__(self, configure: Callable[[], Configuration], options: engine.Options, use_baseline: bool) -> None:
        self._configure = configure
        self._options = options
        self._use_baseline = use_baseline
        self._workspace = engine.Workspace()
        self._snapshot: Snapshot | None = None

    def snapshot(self, files: Sequence[OpenFile], codec: PositionCodec) -> Snapshot:
        self._snapshot = Snapshot(files, codec, self._snapshot)
        return self._snapshot

    def linter(self, progress: engine.Progress, *, hurry: bool = False) -> Linter:
        """A new one reads the configuration and the baseline again. Raises `UserError`."""
        options = replace(self._options, progress=progress, hurry=hurry)
        return Linter(self._configure(), options, use_baseline=self._use_baseline, workspace=self._workspace)
