"""Runs tasks in worker processes, or in this one. A process that dies costs the one task it held."""

import os
import pkgutil
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from gpulint.engine.workers.deep import on_deep_stack
from gpulint.engine.workers.processes import Handler, Worker, WorkerDied, can_fork

Reply = tuple[int, bytes | WorkerDied]
"""A task's index and what came of it."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """Workers start when first needed, and serve until `close`."""

    def __init__(self, handler: str, local: Handler | None = None) -> None:
        self._handler_name = handler
        self._local = local
        self._workers: list[Worker] = []
        self._threads: list[threading.Thread] = []
        self._closing = threading.Lock()
        self._is_closed = False

    def map(
        self, context: bytes, tasks: Sequence[bytes], workers: int, on_wait: Callable[[], None] = lambda: None
    ) -> Iterator[Reply]:
        """Yields replies as they come. With no workers, asked for or to be had, the tasks run here.

        `on_wait` is called while the workers are silent, and may raise.
        """
        pending = deque(enumerate(tasks))
        if workers and pending:
            yield from self._map_in_workers(context, pending, min(workers, len(pending)), on_wait)
        if pending:
            self._local = self._local or pkgutil.resolve_name(self._handler_name)()
            self._local.prepare(context)
            for index, task in pending:
                yield index, on_deep_stack(partial(self._local.run, task))

    def close(self) -> None:
        with self._closing:
            self._is_closed = True
            for worker in self._workers:
                worker.kill()
        for thread in self._threads:
            thread.join()
        while self._workers:
            self._workers.pop().close()

    def _map_in_workers(
        self, context: bytes, pending: deque[tuple[int, bytes]], count: int, on_wait: Callable[[], None]
    ) -> Iterator[Reply]:
        with suppress(OSError):
            while len(self._workers) < count:
                name = self._handler_name
                self._workers.append(Worker.fork(name, self._workers) if can_fork() else Worker.spawn(name))
        replies: SimpleQueue[Reply | None] = SimpleQueue()
        self._threads = []
        for worker in self._workers[:count]:
            thread = threading.Thread(target=self._feed, args=(worker, context, pending, replies), daemon=True)
            thread.start()
            self._threads.append(thread)
        running = len(self._threads)
        while running:
            try:
                reply = replies.get(timeout=0.5)  # on Windows, only a wait that ends lets Ctrl-C through
            except Empty:
                on_wait()
                continue
            if reply is None:
                running -= 1
            else:
                yield reply
        for thread in self._threads:
            thread.join()

    def _feed(
        self, worker: Worker, context: bytes, pending: deque[tuple[int, bytes]], replies: SimpleQueue[Reply | None]
    ) -> None:
        """Keeps one worker busy. If it cannot even start, the tasks are left to others."""
        try:
            worker.prepare(context)
            while True:
                index, task = pending.popleft()
                try:
                    replies.put((index, worker.run(task)))
                except WorkerDied as death:
                    replies.put((index, death))
                    worker = self._replace(worker)
                    worker.prepare(context)
        except IndexError:
            pass
        except (WorkerDied, OSError):
            self._retire(worker)
        finally:
            replies.put(None)

    def _retire(self, worker: Worker) -> None:
        with self._closing:
            if worker in self._workers:
                self._workers.remove(worker)
                worker.close()

    def _replace(self, dead: Worker) -> Worker:
        self._retire(dead)
        with self._closing:
            if self._is_closed:
                raise WorkerDied("the pool is closed")
            self._workers.append(Worker.spawn(self._handler_name))  # there are threads now, so no fork
            return self._workers[-1]
