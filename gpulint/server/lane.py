"""The one thread that the engine runs on. Work there ends early, between two modules, once it is not wanted."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from gpulint.engine import Progress

T = TypeVar("T")


class Outdated(Exception):
    """The work gave way to something newer."""


class Lane:
    def __init__(self, indicator: Callable[[], AbstractContextManager[Progress]]) -> None:
        self.waiting = 0
        """How many jobs are running or in line."""
        self._indicator = indicator
        self._thread = ThreadPoolExecutor(1)

    async def run(self, job: Callable[[Progress], T], gives_way: Callable[[], bool] = lambda: False) -> T:
        """Raises `Outdated`. Cancelling the caller ends the job too."""
        loop, is_abandoned = asyncio.get_running_loop(), threading.Event()

        def show_if_wanted(stage: str, done: int, total: int) -> None:
            if not is_abandoned.is_set():
                show(stage, done, total)

        def progress(stage: str, done: int, total: int) -> None:
            if is_abandoned.is_set() or gives_way():
                raise Outdated
            loop.call_soon_threadsafe(show_if_wanted, stage, done, total)

        self.waiting += 1
        try:
            with self._indicator() as show:
                return await loop.run_in_executor(self._thread, job, progress)
        finally:
            is_abandoned.set()
            self.waiting -= 1
