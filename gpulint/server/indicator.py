"""The editor's progress bar, for one job. It appears only once the job proves slow."""

import time
import uuid

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gpulint.engine import Progress

_PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.3


class Indicator:
    def __init__(self, server: LanguageServer) -> None:
        window = server.client_capabilities.window
        self._is_wanted = bool(window and window.work_done_progress)
        self._bars = server.work_done_progress
        self._next_draw = time.monotonic() + _PATIENCE_SECONDS
        self._token: str | None = None
        self._has_begun = self._is_over = False

    def __enter__(self) -> Progress:
        return self._show

    def __exit__(self, *failure: object) -> None:
        self._is_over = True
        self._end_if_over()

    def _show(self, stage: str, done: int, total: int) -> None:
        if not self._is_wanted or time.monotonic() < self._next_draw:
            return
        self._next_draw = time.monotonic() + _REDRAW_SECONDS
        if self._token is None:
            self._token = str(uuid.uuid4())
            self._bars.create(self._token, self._begin)
        elif self._has_begun:
            report = types.WorkDoneProgressReport(
                message=f"{stage}: {done:,} of {total:,}", percentage=100 * done // total
            )
            self._bars.report(self._token, report)

    def _begin(self, reply: object) -> None:
        assert self._token
        self._bars.begin(self._token, types.WorkDoneProgressBegin("gpulint", percentage=0))
        self._has_begun = True
        self._end_if_over()

    def _end_if_over(self) -> None:
        if self._token and self._has_begun and self._is_over:
            self._bars.end(self._token, types.WorkDoneProgressEnd())
