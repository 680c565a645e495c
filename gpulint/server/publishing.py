"""Keeps the editor's diagnostics up to date."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gpulint import __version__
from gpulint.server.diagnosing import Diagnosis
from gpulint.server.lane import Outdated

_PAUSE_SECONDS = 0.3
"""Without a key for this long, the modules that a hurry left out are checked too."""
_POLL_SECONDS = 2.0
"""Even an editor that watches files is silent on moved folders, and on all that lies outside its workspace."""
_POLL_IDLE_FACTOR = 50
_Shown = tuple[int | None, list[types.Diagnostic]]


class Publisher:
    def __init__(self, server: LanguageServer, diagnose: Callable[[bool], Awaitable[Diagnosis]]) -> None:
        """`diagnose` is told whether to hurry."""
        self._server = server
        self._diagnose = diagnose
        self._is_due = asyncio.Event()
        self._shown: dict[str, _Shown] = {}
        self._said: set[str] = set()

    def wake(self) -> None:
        self._is_due.set()

    def forget(self, uri: str) -> None:
        """A document that was opened again starts with no diagnostics, and may have an old version number."""
        if uri in self._shown:  # it stays listed, to be cleared if it closes before the next round
            self._shown[uri] = None, []

    def has_diagnostics(self, uri: str, lines: range) -> bool:
        """Also true while that is not known."""
        version, diagnostics = self._shown.get(uri, (None, []))
        return version != self._version(uri) or any(
            each.range.start.line + 1 < lines.stop and lines.start <= each.range.end.line + 1 for each in diagnostics
        )

    async def run(self) -> None:
        is_behind, idle_cost = False, 0.0
        while True:
            poll = max(_POLL_SECONDS, _POLL_IDLE_FACTOR * idle_cost)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), _PAUSE_SECONDS if is_behind else poll)
            is_woken, start = self._is_due.is_set(), time.monotonic()
            self._is_due.clear()
            is_poll = not is_woken and not is_behind
            try:
                diagnosis = await self._diagnose(is_woken or is_poll)
            except Outdated:
                continue
            except Exception:
                self._report_fault(traceback.format_exc())
                is_behind = False
                continue
            is_behind = diagnosis.is_provisional
            if is_poll:
                idle_cost = min(time.monotonic() - start, 1.0)
            self._publish(diagnosis)

    def _publish(self, diagnosis: Diagnosis) -> None:
        for uri in self._shown.keys() - diagnosis.texts.keys():
            del self._shown[uri]
            self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        for uri, diagnostics in diagnosis.diagnostics.items():
            version = diagnosis.texts[uri].version
            # A text that has changed meanwhile gets the next round's.
            if version == self._version(uri) and self._shown.get(uri) != (version, diagnostics):
                self._shown[uri] = version, diagnostics
                self._server.text_document_publish_diagnostics(
                    types.PublishDiagnosticsParams(uri, diagnostics, version)
                )
        for warning in diagnosis.warnings:
            self._say_once(warning, types.MessageType.Warning)
        for fault in diagnosis.faults:
            self._report_fault(fault)

    def _report_fault(self, trace: str) -> None:
        self._say_once(f"gpulint {__version__} has a bug. Please report it:\n{trace}", types.MessageType.Error)

    def _version(self, uri: str) -> int | None:
        return self._server.workspace.get_text_document(uri).version

    def _say_once(self, message: str, kind: types.MessageType) -> None:
        if message not in self._said:
            self._said.add(message)
            self._server.window_log_message(types.LogMessageParams(kind, message))
            if kind is types.MessageType.Error:
                self._server.window_show_message(
                    types.ShowMessageParams(kind, message.partition("\n")[0] + " see the log.")
                )
