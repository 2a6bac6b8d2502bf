"""What `--fix` would change, as a unified diff."""

import os
from collections.abc import Iterator
from difflib import diff_bytes, unified_diff
from io import BytesIO

from torchleaf.cli.checking.outcomes import Rewrite
from torchleaf.cli.console import Console
from torchleaf.source.notebook import Notebook

_STYLES = {"+": "added", "-": "removed", "@": "frame"}


def write_diff(path: str, rewrite: Rewrite, console: Console) -> None:
    """Raises SourceError if `--fix` would refuse the new text."""
    file, fixed = rewrite.file, rewrite.fixed
    data = file.encode(fixed)
    if isinstance(file.source, Notebook) and isinstance(fixed, Notebook):
        for cell, (old, new) in enumerate(zip(file.source.cells, fixed.cells, strict=True), 1):
            if old != new:
                _show(f"{path}:cell{cell}", old or "", new or "", console)
    elif console.is_terminal or console.coloured:
        _show(path, file.source.text, fixed.text, console)
    else:
        # `patch` needs the file's own bytes.
        name = (path if path.isprintable() else console.plain(path)).replace(os.sep, "/").encode()
        console.write_bytes(b"".join(_patch(name, file.data, data)))


def _patch(name: bytes, old: bytes, new: bytes) -> Iterator[bytes]:
    # For `patch` only LF ends a line. A tab ends the name, which may then hold spaces.
    name += b"\t" if b" " in name else b""
    lines = BytesIO(old).readlines(), BytesIO(new).readlines()
    for line in diff_bytes(unified_diff, *lines, name, name):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _show(name: str, old: str, new: str, console: Console) -> None:
    lines = []
    for index, line in enumerate(unified_diff(_lines(old), _lines(new), name, name, lineterm="")):
        style = "strong" if index < 2 else _STYLES.get(line[0])
        text = "\t".join(map(console.plain, line.split("\t")))
        lines.append(console.paint(text, style) if style else text)
    console.print(*lines, "")


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
