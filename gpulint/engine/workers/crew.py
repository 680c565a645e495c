"""Who does a workspace's tasks. Nothing is imported or started until there is one."""

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpulint.engine.workers.jobs import Jobs
    from gpulint.engine.workers.pool import Pool


class Crew:
    """Worker processes serve one check, since they hold much memory. This process stays warm for the next."""

    def __init__(self) -> None:
        self.is_warm = False
        self._pool: Pool | None = None

    @cached_property
    def local(self) -> "Jobs":
        from gpulint.engine.workers.jobs import Jobs

        return Jobs()

    @property
    def pool(self) -> "Pool":
        from gpulint.engine.workers.pool import Pool
        from gpulint.engine.workers.tasks import HANDLER

        self._pool = self._pool or Pool(HANDLER, self.local)
        return self._pool

    def close(self) -> None:
        self.is_warm = True
        if self._pool:
            self._pool.close()
            self._pool = None
