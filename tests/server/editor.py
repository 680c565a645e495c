"""An editor for tests and benchmarks: pygls's own client, talking to `gpulint server` in a process of its own."""

import asyncio
import re
import sys
from collections import defaultdict
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

PATIENCE_SECONDS = 20
FULL = {
    "textDocument": {
        "hover": {"contentFormat": ["markdown"]},
        "codeAction": {"resolveSupport": {"properties": ["edit"]}},
    },
    "workspace": {"workspaceEdit": {"documentChanges": True}, "didChangeWatchedFiles": {"dynamicRegistration": True}},
    "window": {"workDoneProgress": True},
}


def offset_of(text, position):
    """Counted apart from the server's and pygls's code, in UTF-16."""
    starts = [0, *(match.end() for match in re.finditer(r"\r\n|\r|\n", text))]
    rest = text[starts[position.line] :].encode("utf-16-le")
    return starts[position.line] + len(rest[: 2 * position.character].decode("utf-16-le"))


def position_of(text, offset):
    lines = re.split(r"\r\n|\r|\n", text[:offset])
    return types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)


class Editor:
    def __init__(self, root, *flags, capabilities=FULL):
        self.root = Path(root)
        self.texts, self.versions, self.published = {}, defaultdict(int), {}
        self.messages, self.registered, self.progress = [], [], []
        self.loop = asyncio.new_event_loop()
        self.client = client = LanguageClient("test", "1")
        self._news = asyncio.Event()
        client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self._receive(params))
        client.feature(types.WINDOW_LOG_MESSAGE)(lambda params: self.messages.append(params.message))
        client.feature(types.WINDOW_SHOW_MESSAGE)(lambda params: self.messages.append(params.message))
        client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda params: self.registered.extend(params.registrations))
        client.feature(types.WINDOW_WORK_DONE_PROGRESS_CREATE)(lambda params: None)
        client.feature(types.PROGRESS)(lambda params: self.progress.append(params.value))
        self.wait(client.start_io(sys.executable, "-m", "gpulint", "server", *flags, cwd=root))
        self.process = client._server
        offered = client.protocol._converter.structure(capabilities, types.ClientCapabilities)
        self.ask(client.initialize_async, types.InitializeParams(offered, root_uri=self.root.as_uri()))
        self.tell(client.initialized, types.InitializedParams())

    def wait(self, awaitable):
        return self.loop.run_until_complete(asyncio.wait_for(awaitable, PATIENCE_SECONDS))

    def ask(self, method, params):
        async def asking():
            return await method(params)

        return self.wait(asking())

    def tell(self, method, params):
        async def telling():
            method(params)
            await asyncio.sleep(0)

        self.wait(telling())

    def quit(self):
        """The exit status and what the server wrote to standard error."""
        self.ask(self.client.shutdown_async, None)
        self.tell(self.client.exit, None)
        complaints = self.wait(self.process.stderr.read())
        self.wait(self.client.stop())
        self.loop.close()
        return self.process.returncode, complaints.decode()

    def uri(self, name):
        return name if ":" in name else (self.root / name).as_uri()

    def open(self, name, text=None, language="python"):
        text = (self.root / name).read_bytes().decode() if text is None else text
        self.tell(self.client.text_document_did_open, types.DidOpenTextDocumentParams(self.item(name, text, language)))

    def item(self, name, text, language="python"):
        uri = self.uri(name)
        self.texts[uri] = text
        self.versions[uri] += 1
        return types.TextDocumentItem(uri, language, self.versions[uri], text)

    def close(self, name):
        del self.texts[self.uri(name)]
        self.tell(self.client.text_document_did_close, types.DidCloseTextDocumentParams(self._identifier(name)))

    def change(self, name, old, new):
        """The parts of an incremental change that replaces the first `old`."""
        uri = self.uri(name)
        text = self.texts[uri]
        start = text.index(old)
        extent = types.Range(position_of(text, start), position_of(text, start + len(old)))
        self.texts[uri] = text.replace(old, new, 1)
        self.versions[uri] += 1
        changes = [types.TextDocumentContentChangePartial(extent, new)]
        return types.VersionedTextDocumentIdentifier(self.versions[uri], uri), changes

    def type(self, name, old, new):
        params = types.DidChangeTextDocumentParams(*self.change(name, old, new))
        self.tell(self.client.text_document_did_change, params)

    def touched(self, name):
        event = types.FileEvent(self.uri(name), types.FileChangeType.Changed)
        self.tell(self.client.workspace_did_change_watched_files, types.DidChangeWatchedFilesParams([event]))

    def diagnostics(self, name, codes=None):
        """Waits for those of the latest text, and then until they have these codes."""
        uri = self.uri(name)

        def have_come():
            last = self.published.get(uri)
            is_current = last and last.version == (self.versions[uri] if uri in self.texts else None)
            return is_current and codes in (None, [each.code for each in last.diagnostics])

        async def waiting():
            while not have_come():
                self._news.clear()
                await self._news.wait()

        try:
            self.wait(waiting())
        except asyncio.TimeoutError:
            raise AssertionError(f"wanted {codes}, got {self.published.get(uri)} and {self.messages}") from None
        return list(self.published[uri].diagnostics)

    def under(self, uri, extent):
        text = self.texts[uri] if uri in self.texts else (self.root / uri.rpartition("/")[2]).read_text()
        return text[offset_of(text, extent.start) : offset_of(text, extent.end)]

    def at(self, name, words):
        text = self.texts[self.uri(name)]
        return position_of(text, text.index(words))

    def hover_params(self, name, words):
        return types.HoverParams(self._identifier(name), self.at(name, words))

    def hover(self, name, words):
        answer = self.ask(self.client.text_document_hover_async, self.hover_params(name, words))
        return answer and answer.contents.value

    def actions(self, name, words, only=None):
        at = self.at(name, words)
        params = types.CodeActionParams(self._identifier(name), types.Range(at, at), types.CodeActionContext([], only))
        return {each.title: each for each in self.ask(self.client.text_document_code_action_async, params) or ()}

    def applied(self, action):
        """The text of each document that the action edits."""
        edit = action.edit or self.ask(self.client.code_action_resolve_async, action).edit
        by_uri = edit.changes or {each.text_document.uri: each.edits for each in edit.document_changes}
        assert all(
            each.text_document.version == (self.versions.get(each.text_document.uri))
            for each in edit.document_changes or ()
        )
        results = {}
        for uri, edits in by_uri.items():
            text = old = self.texts[uri] if uri in self.texts else (self.root / uri.rpartition("/")[2]).read_text()
            for each in sorted(edits, key=lambda each: offset_of(old, each.range.start))[::-1]:
                text = text[: offset_of(old, each.range.start)] + each.new_text + text[offset_of(old, each.range.end) :]
            results[uri] = text
        return results

    def _identifier(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    def _receive(self, params):
        self.published[params.uri] = params
        self._news.set()
