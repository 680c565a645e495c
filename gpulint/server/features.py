"""Answers the editor's messages."""

import asyncio
import io
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from gpulint import __version__
from gpulint.engine import Progress
from gpulint.errors import UserError
from gpulint.linting import Linter
from gpulint.server import buffers
from gpulint.server.actions import FIX_ALL, NOTEBOOK_FIX_ALL, QUICK_FIX, Actions
from gpulint.server.diagnosing import Diagnosis
from gpulint.server.hovering import hover
from gpulint.server.indicator import Indicator
from gpulint.server.lane import Lane, Outdated
from gpulint.server.publishing import Publisher
from gpulint.server.session import Session
from gpulint.server.snapshot import Snapshot
from gpulint.server.texts import OpenFile, Text
from gpulint.source import kinds

T = TypeVar("T")
_FIX_ALL_TITLE = "gpulint: apply all safe fixes"
_WATCHED = ",".join(sorted({*kinds.ALL_ENDINGS, ".gitignore"}))
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithCells(cells=[types.NotebookCellLanguage("python")])], save=True
)
_OPENINGS = (types.TEXT_DOCUMENT_DID_OPEN, types.NOTEBOOK_DOCUMENT_DID_OPEN)
_EDITS = (
    *(types.TEXT_DOCUMENT_DID_CHANGE, types.TEXT_DOCUMENT_DID_CLOSE),
    *(types.NOTEBOOK_DOCUMENT_DID_CHANGE, types.NOTEBOOK_DOCUMENT_DID_CLOSE),
)
_CHANGES_ON_DISK = (
    *(types.TEXT_DOCUMENT_DID_SAVE, types.NOTEBOOK_DOCUMENT_DID_SAVE),
    *(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, types.WORKSPACE_DID_CHANGE_CONFIGURATION),
)


class Server:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._editor = editor = LanguageServer("gpulint", __version__, notebook_document_sync=_NOTEBOOKS)
        self._lane = Lane(partial(Indicator, editor))
        self._publisher = Publisher(editor, self._diagnose)
        self._publishing: asyncio.Task[None] | None = None
        self._edits = 0
        self._is_shut_down = False
        offered = types.CodeActionOptions([QUICK_FIX, FIX_ALL, NOTEBOOK_FIX_ALL], resolve_provider=True)
        handlers: dict[str, Callable[[Any], object]] = {
            types.INITIALIZED: self._start,
            types.SHUTDOWN: self._shut_down,
            types.TEXT_DOCUMENT_HOVER: self._hover,
            types.TEXT_DOCUMENT_CODE_ACTION: self._code_actions,
            types.CODE_ACTION_RESOLVE: self._resolve,
            **dict.fromkeys(_OPENINGS, self._note_opening),
            **dict.fromkeys(_EDITS, self._note_edit),
            **dict.fromkeys(_CHANGES_ON_DISK, lambda params: self._publisher.wake()),
        }
        for name, handler in handlers.items():
            # pygls sets attributes on a handler, which a bound method does not allow.
            editor.feature(name, offered if name == types.TEXT_DOCUMENT_CODE_ACTION else None)(partial(handler))

    def serve(self) -> int:
        """Over standard input and output. Returns the exit status that the protocol asks for."""
        logging.getLogger("pygls").addHandler(logging.NullHandler())  # it prints a traceback for each outdated request
        self._editor.start_io(stdout=io.BufferedWriter(_Output(sys.stdout.fileno(), "w", closefd=False)))
        return int(not self._is_shut_down)

    def _start(self, params: object) -> None:
        if self._supports("workspace.did_change_watched_files.dynamic_registration"):
            options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(f"**/*{{{_WATCHED}}}")])
            watching = types.Registration("gpulint", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self._editor.client_register_capability(types.RegistrationParams([watching]))
        self._publishing = asyncio.create_task(self._publisher.run())

    def _shut_down(self, params: object) -> None:
        self._is_shut_down = True
        if self._publishing:
            self._publishing.cancel()

    def _note_opening(self, params: types.DidOpenTextDocumentParams | types.DidOpenNotebookDocumentParams) -> None:
        for document in (
            [params.text_document]
            if isinstance(params, types.DidOpenTextDocumentParams)
            else params.cell_text_documents
        ):
            self._publisher.forget(document.uri)
        self._note_edit(params)

    def _note_edit(self, params: object) -> None:
        buffers.adopt_new_documents(self._editor.workspace)
        self._edits += 1
        self._publisher.wake()
        self._drop_finished_futures()

    def _drop_finished_futures(self) -> None:
        """pygls keeps one for each notification, for ever."""
        futures = self._editor.protocol._request_futures
        for key in [key for key, future in futures.items() if future.done()]:
            del futures[key]

    async def _diagnose(self, hurry: bool) -> Diagnosis:
        snapshot, edits = self._snapshot_taker(), self._edits
        return await self._lane.run(
            lambda progress: Diagnosis(snapshot(), partial(self._session.linter, progress, hurry=hurry)),
            gives_way=lambda: not hurry and (self._edits != edits or self._lane.waiting > 1),
        )

    async def _hover(self, params: types.HoverParams) -> types.Hover | None:
        markdown = types.MarkupKind.Markdown in (self._supports("text_document.hover.content_format") or ())
        return await self._answer(
            params.text_document.uri,
            lambda snapshot, file, text, linter: hover(
                snapshot, file, text, params.position, linter, markdown=markdown
            ),
            hurry=True,
        )

    async def _code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction] | None:
        uri, only = params.text_document.uri, params.context.only
        lines = range(params.range.start.line + 1, params.range.end.line + 2)
        asked = [
            kind for kind in (QUICK_FIX, FIX_ALL, NOTEBOOK_FIX_ALL) if _is_among(kind, only or [QUICK_FIX, FIX_ALL])
        ]
        is_automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
        if is_automatic and not only and not self._publisher.has_diagnostics(uri, lines):
            return []  # editors ask at each move of the cursor
        can_wait = "edit" in (self._supports("text_document.code_action.resolve_support.properties") or ())

        def find(snapshot: Snapshot, file: OpenFile, text: Text, linter: Linter) -> list[types.CodeAction]:
            actions = self._actions(snapshot, file, linter)
            found = actions.quick_fixes(text, params.range) if QUICK_FIX in asked else []
            sources = [kind for kind in asked if kind != QUICK_FIX]
            if sources and actions.has_safe_fixes:
                edit = None if can_wait else actions.fix_all()
                found.append(types.CodeAction(_FIX_ALL_TITLE, sources[0], edit=edit, data=uri))
            return found

        return await self._answer(uri, find)

    async def _resolve(self, action: types.CodeAction) -> types.CodeAction:
        if action.edit is None and isinstance(action.data, str):
            action.edit = await self._answer(
                action.data, lambda snapshot, file, text, linter: self._actions(snapshot, file, linter).fix_all()
            )
        return action

    def _actions(self, snapshot: Snapshot, file: OpenFile, linter: Linter) -> Actions:
        return Actions(
            snapshot, file, linter, versioned=bool(self._supports("workspace.workspace_edit.document_changes"))
        )

    async def _answer(
        self, uri: str, answer: Callable[[Snapshot, OpenFile, Text, Linter], T], hurry: bool = False
    ) -> T | None:
        """None for a document that is not ours or cannot be checked: its diagnostics say why."""
        take, edits = self._snapshot_taker(), self._edits

        def job(progress: Progress) -> T | None:
            snapshot = take()
            found = snapshot.find(uri)
            if found is None or found[0].path in snapshot.broken:
                return None
            return answer(snapshot, *found, self._session.linter(progress, hurry=hurry))

        try:
            result = await self._lane.run(job, gives_way=lambda: self._edits != edits)
        except UserError:
            return None
        except Outdated:
            result = None
        if self._edits != edits:
            raise _ContentModified
        return result

    def _snapshot_taker(self) -> Callable[[], Snapshot]:
        """The texts are copied now, and parsed on the engine's thread."""
        workspace = self._editor.workspace
        return partial(self._session.snapshot, buffers.open_files(workspace), workspace.position_codec)

    def _supports(self, capability: str) -> Any:
        found: object = self._editor.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return found


class _Output(io.FileIO):
    """An editor that has gone is noticed when its input ends. Until then, what it cannot read is dropped."""

    def write(self, data: Any) -> int:
        with suppress(BrokenPipeError):
            return super().write(data)
        return len(data)


class _ContentModified(JsonRpcException):
    CODE = types.LSPErrorCodes.ContentModified.value
    MESSAGE = "A document has changed"


def _is_among(kind: str, wanted: Sequence[str]) -> bool:
    return any(f"{kind}.".startswith(f"{getattr(each, 'value', each)}.") for each in wanted)
