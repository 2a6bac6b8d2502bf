"""The workspace's folders, and what the editor calls a file in them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from torchleaf.lsp.documents import path_of
from torchleaf.project.disk import absolute, is_inside, real_path


class Folders:
    def __init__(self, uris: Iterable[str | None] = ()) -> None:
        self._uris = {path: uri for uri in filter(None, uris) if (path := path_of(uri))}
        self.paths = list(self._uris)

    def uri_of(self, path: str) -> str:
        """As the editor spells its folder, which may be a link, or on a drive `c%3A` or `C:`."""
        for name in (real_path(path), path):
            for folder, uri in self._uris.items():
                if is_inside(name, real := real_path(folder)):
                    below = os.fsencode(os.path.relpath(name, real).replace(os.sep, "/"))
                    return f"{uri.removesuffix('/')}/{quote(below)}"
        return Path(absolute(path)).as_uri()
