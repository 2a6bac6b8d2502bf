"""A small editor that talks to a real server process, and keeps what a user would see."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient as PlainClient
from pygls.protocol import default_converter
from pytest_lsp import LanguageClient

SERVE = "import sys; from torchleaf.lsp.server import serve; sys.exit(serve())"
PATIENCE = 120
"""Only a failing test waits this long."""
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(1_000_000, 0))

BUG = """\
import torch

w = torch.randn(3, requires_grad=True).cuda()
(w * w).sum().backward()
print(w.grad.sum())
"""
CLEAN = BUG.replace("requires_grad=True).cuda()", 'device="cuda", requires_grad=True)')

# Only jedi can tell that `batch` gives a tensor, which makes this a `discarded-move`.
NEEDS_JEDI = "import torch, trainer\nx = trainer.batch()\nx.cuda()\n"

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def install_trainer(folder):
    """Makes an environment with the package that `NEEDS_JEDI` imports, and gives its path."""
    version = "python{}.{}".format(*sys.version_info)
    package = folder / ".venv" / "lib" / version / "site-packages" / "trainer"
    package.mkdir(parents=True)
    (folder / ".venv" / "pyvenv.cfg").write_text("")
    functions = (f"def {name}() -> torch.Tensor: ...\n" for name in ("batch", "other"))
    (package / "__init__.py").write_text("import torch\n" + "".join(functions))
    return str(folder / ".venv")


class Editor(LanguageClient):
    def __init__(self):
        super().__init__(converter_factory=default_converter)
        self.texts = {}
        self.versions = {}
        self.published = []
        self.closed = {}
        """What was pushed for files that are not open. Pulled diagnostics do not replace it."""
        self.registered = {}
        self.hint_refreshes = 0
        self.settings = None
        self._news = asyncio.Event()
        self._unpulled = set()
        handlers = {
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: self._published,
            types.WORKSPACE_DIAGNOSTIC_REFRESH: lambda _: self._unpulled.update(self.texts),
            types.WORKSPACE_INLAY_HINT_REFRESH: self._hints_refreshed,
            types.WORKSPACE_CONFIGURATION: lambda _: [self.settings],
            types.CLIENT_REGISTER_CAPABILITY: self._register,
            types.WINDOW_SHOW_MESSAGE: lambda params: self.messages.append(params),
            types.WINDOW_LOG_MESSAGE: lambda params: self.log_messages.append(params),
        }
        for method, handler in handlers.items():
            self.feature(method)(self._as_news(handler))

    async def start(self, capabilities, program=SERVE, **more):
        # pytest-lsp's own start would pass standard error on, and `quit` wants to see it.
        await PlainClient.start_io(self, sys.executable, "-c", program)
        declared = default_converter().structure(capabilities, types.ClientCapabilities)
        params = types.InitializeParams(capabilities=declared, process_id=os.getpid(), **more)
        self.offered = (await self.initialize_session(params)).capabilities
        self.process_id = self._server.pid
        self.pulls = self.offered.diagnostic_provider is not None
        return self

    async def quit(self):
        await asyncio.wait_for(self.shutdown_session(), PATIENCE)
        errors = await self._server.stderr.read()
        await self.stop()
        assert (self._server.returncode, errors.decode()) == (0, "")

    def tell(self, method, params, **number):
        """Sends what the client's own types would refuse."""
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **number})
        self.protocol.writer.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())

    async def ask(self, method, params):
        """As `tell`, for a request."""
        answer = self.protocol._request_futures["raw"] = asyncio.get_running_loop().create_future()
        self.protocol._result_types["raw"] = types.METHOD_TO_TYPES.get(method, (None, None))[1]
        self.tell(method, params, id="raw")
        return await asyncio.wait_for(answer, PATIENCE)

    def _as_news(self, handler):
        def handle(params):
            self._news.set()
            return handler(params)

        return handle

    def _published(self, params):
        self.published.append(params)
        if params.version is None:
            self.closed[params.uri] = list(params.diagnostics)
        else:
            self.closed.pop(params.uri, None)
        is_pulled = self.pulls and params.uri in self.texts
        if not is_pulled and params.version in (None, self.versions.get(params.uri)):
            self.diagnostics[params.uri] = list(params.diagnostics)

    def _hints_refreshed(self, _):
        self.hint_refreshes += 1

    def _register(self, params):
        self.registered.update({one.method: one.register_options for one in params.registrations})

    async def until(self, condition):
        """Like a real editor, it pulls only after an edit, or when the server says so."""
        while True:
            self._news.clear()
            while self.pulls and self._unpulled:
                uri = self._unpulled.pop()
                self.diagnostics[uri] = await self.pull(uri)
            if condition():
                return
            try:
                await asyncio.wait_for(self._news.wait(), PATIENCE)
            except asyncio.TimeoutError:
                raise AssertionError(f"still {self.diagnostics}, {self.log_messages}") from None

    async def shown(self, uri, *rules):
        """Waits for diagnostics of the current version; with `rules`, for exactly those."""
        await self.until(
            lambda: uri in self.diagnostics and (not rules or self.rules(uri) == list(rules))
        )
        return self.diagnostics[uri]

    async def cleared(self, uri):
        await self.until(lambda: self.diagnostics.get(uri) == [])

    def rules(self, uri):
        return [one.code for one in self.diagnostics[uri]]

    async def pull(self, uri):
        params = types.DocumentDiagnosticParams(types.TextDocumentIdentifier(uri))
        return list((await self.text_document_diagnostic_async(params)).items)

    def hold(self, uri, text):
        """Takes a new version of a file or cell, without telling the server."""
        self.texts[uri] = text
        self.versions[uri] = self.versions.get(uri, 0) + 1
        self.diagnostics.pop(uri, None)
        self._unpulled.add(uri)
        return self.versions[uri]

    def open(self, where, text):
        uri = where.as_uri() if isinstance(where, Path) else where
        item = types.TextDocumentItem(uri, "python", self.hold(uri, text), text)
        self.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return uri

    def close(self, uri):
        del self.texts[uri]
        self._unpulled.discard(uri)
        if self.pulls:
            self.diagnostics.pop(uri, None)
        self.text_document_did_close(
            types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        )

    def spliced(self, uri, start, end, new):
        """Takes an edit, and gives what the server must be told of it."""
        text = self.texts[uri]
        place = types.Range(self.position(uri, start), self.position(uri, end))
        version = self.hold(uri, text[:start] + new + text[end:])
        name = types.VersionedTextDocumentIdentifier(version, uri)
        return name, [types.TextDocumentContentChangePartial(place, new)]

    def splice(self, uri, start, end, new):
        self.text_document_did_change(
            types.DidChangeTextDocumentParams(*self.spliced(uri, start, end, new))
        )

    def replace(self, uri, old, new):
        start = self.texts[uri].index(old)
        self.splice(uri, start, start + len(old), new)

    def rewrite(self, uri, text):
        name = types.VersionedTextDocumentIdentifier(self.hold(uri, text), uri)
        whole = types.TextDocumentContentChangeWholeDocument(text)
        self.text_document_did_change(types.DidChangeTextDocumentParams(name, [whole]))

    def configure(self, **settings):
        self.settings = settings
        can_be_asked = self.capabilities.workspace and self.capabilities.workspace.configuration
        sent = None if can_be_asked else {"torchleaf": settings}
        self.workspace_did_change_configuration(types.DidChangeConfigurationParams(sent))

    def changed_on_disk(self, path):
        event = types.FileEvent(path.as_uri(), types.FileChangeType.Changed)
        self.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    def position(self, uri, place):
        """Of an offset, or of the first occurrence of a string."""
        if isinstance(place, types.Position):
            return place
        text = self.texts[uri]
        offset = text.index(place) if isinstance(place, str) else place
        lines = re.split(r"\r\n|\r|\n", text[:offset])
        codec, size = _CODECS[self.offered.position_encoding]
        return types.Position(len(lines) - 1, len(lines[-1].encode(codec)) // size)

    def offset(self, uri, position):
        text = self.texts[uri]
        start = [0, *(end.end() for end in re.finditer(r"\r\n|\r|\n", text))][position.line]
        codec, size = _CODECS[self.offered.position_encoding]
        return start + len(text[start:].encode(codec)[: position.character * size].decode(codec))

    def text_at(self, uri, place):
        return self.texts[uri][self.offset(uri, place.start) : self.offset(uri, place.end)]

    async def hover(self, uri, place):
        params = types.HoverParams(types.TextDocumentIdentifier(uri), self.position(uri, place))
        return await self.text_document_hover_async(params)

    async def hints(self, uri, within=EVERYWHERE):
        params = types.InlayHintParams(types.TextDocumentIdentifier(uri), within)
        return list(await self.text_document_inlay_hint_async(params) or ())

    def action_params(self, uri, place, only=None):
        position = self.position(uri, place)
        return types.CodeActionParams(
            types.TextDocumentIdentifier(uri),
            types.Range(position, position),
            types.CodeActionContext([], only),
        )

    async def actions(self, uri, place=0, only=None):
        params = self.action_params(uri, place, only)
        return list(await self.text_document_code_action_async(params))

    def edited(self, action):
        """The texts that an action would leave, by URI."""
        changes = dict(action.edit.changes or {})
        for change in action.edit.document_changes or ():
            assert change.text_document.version == self.versions[change.text_document.uri]
            changes[change.text_document.uri] = change.edits
        texts = {}
        for uri, edits in changes.items():
            text, limit = self.texts[uri], len(self.texts[uri])
            for edit in reversed(edits):
                start, end = self.offset(uri, edit.range.start), self.offset(uri, edit.range.end)
                assert end <= limit, "edits overlap"
                text, limit = text[:start] + edit.new_text + text[end:], start
            texts[uri] = text
        return texts

    def apply(self, action):
        for uri, text in self.edited(action).items():
            self.rewrite(uri, text)
