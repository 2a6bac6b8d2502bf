"""The workspace's folders, and what the editor calls a file in them."""

from __future__ import annotations

import os
from collections.abc import Iterable

from pygls.uris import from_fs_path

from torchleaf.lsp.documents import path_of
from torchleaf.project.disk import is_inside, real_path


class Folders:
    def __init__(self, uris: Iterable[str | None] = ()) -> None:
        self.paths = list(dict.fromkeys(filter(None, map(path_of, filter(None, uris)))))

    def uri_of(self, path: str) -> str:
        """A workspace may lie behind a link, and the editor knows its files only by that name."""
        for name in (real_path(path), path):
            for folder in self.paths:
                if is_inside(name, real := real_path(folder)):
                    return from_fs_path(os.path.join(folder, os.path.relpath(name, real))) or ""
        return from_fs_path(path) or ""
