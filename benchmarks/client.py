"""The least of an editor, so that the time is the server's and not the client's."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.measures import TORCHLEAF

Position = dict[str, int]


def position(line: int, character: int) -> Position:
    """Both count from 0, and characters are UTF-8 bytes, as in `ast`."""
    return {"line": line, "character": character}


class Client:
    """Diagnostics are pushed to it. Any error from the server raises."""

    def __init__(
        self, root: Path, command: Sequence[str] = (*TORCHLEAF, "server"), **settings: object
    ) -> None:
        self._cache = tempfile.TemporaryDirectory()
        variables, pipe = os.environ | {"TORCHLEAF_CACHE_DIR": self._cache.name}, subprocess.PIPE
        self.server = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables)
        self._numbers = count()
        self._versions: dict[str, int] = {}
        self._published: dict[str, int | None] = {}
        start = {
            "processId": os.getpid(),
            "rootUri": root.as_uri(),
            "capabilities": {"general": {"positionEncodings": ["utf-8"]}},
            "initializationOptions": settings,
        }
        self.request("initialize", start)
        self._send(method="initialized", params={})

    def cpu_seconds(self) -> float:
        """Of the server's threads so far. This is how Linux numbers another process's clock."""
        return time.clock_gettime(~self.server.pid << 3 | 2)

    def close(self) -> None:
        with self.server:  # The end of its input ends it.
            pass
        self._cache.cleanup()

    def open(self, path: Path) -> str:
        uri, text = path.as_uri(), path.read_text(encoding="utf-8")
        self._versions[uri] = 0
        document = {"uri": uri, "languageId": "python", "version": 0, "text": text}
        self._send(method="textDocument/didOpen", params={"textDocument": document})
        return uri

    def edit(self, uri: str, start: Position, end: Position, text: str) -> None:
        self._versions[uri] += 1
        params = {
            "textDocument": {"uri": uri, "version": self._versions[uri]},
            "contentChanges": [{"range": {"start": start, "end": end}, "text": text}],
        }
        self._send(method="textDocument/didChange", params=params)

    def hover(self, uri: str, place: Position) -> Any:
        return self.request("textDocument/hover", {"textDocument": {"uri": uri}, "position": place})

    def wait_for_diagnostics(self, uri: str) -> None:
        """Those of the document's latest version."""
        while self._published.get(uri) != self._versions[uri]:
            self._receive()

    def request(self, method: str, params: object) -> Any:
        number = next(self._numbers)
        self._send(id=number, method=method, params=params)
        while (message := self._receive()).get("id") != number or "method" in message:
            continue
        return message["result"]

    def _send(self, **message: object) -> None:
        assert self.server.stdin
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def _receive(self) -> Any:
        assert self.server.stdout
        header = self.server.stdout.readline()
        if not header:
            raise RuntimeError("the server has ended")
        while self.server.stdout.readline().strip():
            continue  # The other headers.
        message = json.loads(self.server.stdout.read(int(header.split(b":")[1])))
        # An analysis that fails is quick, and says so only in the log.
        if "error" in message or message.get("method") == "window/logMessage":
            raise RuntimeError(f"the server reports {message}")
        if message.get("method") == "textDocument/publishDiagnostics":
            self._published[message["params"]["uri"]] = message["params"].get("version")
        return message
