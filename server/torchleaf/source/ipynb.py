"""Reads the `.ipynb` format, and changes cells in it without touching anything else."""

from __future__ import annotations

import json
import re
from typing import Any

from torchleaf.source.errors import SourceError
from torchleaf.source.limits import check_size
from torchleaf.source.notebook import RAISES_TAG, SKIP_TAG, Notebook, is_python, tags_in
from torchleaf.source.text import Edit, apply_edits

_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


def read_notebook(path: str, text: str) -> Notebook:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        if not text.strip():
            return Notebook(path, [])  # Editors start a new notebook as an empty file.
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        cause = "it is truncated" if cut else f"its JSON is broken on line {error.lineno}"
        raise SourceError(f"not a valid notebook: {cause}") from None
    except (ValueError, RecursionError):
        raise SourceError("not a valid notebook: its JSON is past Python's limits") from None
    cells = _get(document, "cells")
    if not isinstance(cells, list):
        if _get(document, "worksheets") is not None:
            raise SourceError("the notebook's format is older than version 4; save it in Jupyter")
        raise SourceError("not a valid notebook: it has no list of cells")
    metadata = _get(document, "metadata")
    language = _get(metadata, "kernelspec", "language") or _get(metadata, "language_info", "name")
    if other := _other_language(language):
        return Notebook(path, [None] * len(cells), unread={None: f"the whole notebook ({other})"})
    codes, raising, unread = [], [], dict[int | None, str]()
    for number, cell in enumerate(cells, 1):
        code, tags = _code(cell, number), tags_in(_get(cell, "metadata"))
        why = _other_language(_get(cell, "metadata", "vscode", "languageId"))
        if code is not None and (why or SKIP_TAG in tags):
            code, unread[number] = None, why or f"it is tagged `{SKIP_TAG}`"
        if RAISES_TAG in tags:
            raising.append(number)
        codes.append(code)
    notebook = Notebook(path, codes, raising, unread)
    check_size(notebook.text)
    return notebook


def _get(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _other_language(language: object) -> str:
    is_other = isinstance(language, str) and not is_python(language)
    return f"its language is {language!r:.40}" if is_other else ""


def _code(cell: object, number: int) -> str | None:
    if not isinstance(cell, dict):
        raise SourceError(f"not a valid notebook: cell {number} is not an object")
    if cell.get("cell_type") != "code" or "source" not in cell:
        return None
    source = cell["source"]
    lines = source if isinstance(source, list) else [source]
    if not all(isinstance(line, str) for line in lines):
        raise SourceError(f"not a valid notebook: the source of cell {number} is not text")
    return "".join(lines)


def write_notebook(text: str, old: Notebook, new: Notebook) -> str:
    """The JSON `text` that `old` was read from, with the cells that differ in `new` replaced."""
    changed = [
        (index, after)
        for index, (before, after) in enumerate(zip(old.cells, new.cells, strict=True))
        if after is not None and after != before
    ]
    if not changed:
        return text
    cells = _values(text, _member(text, _skip(text, 0), "cells")[0])
    # Jupyter writes other scripts as they are, and some tools escape them.
    escape = text.isascii() and re.search(r"\\u(?!00[0-7])", text) is not None
    edits = []
    for index, code in changed:
        start, end = _member(text, cells[index][0], "source")
        edits.append(Edit(start, end, _spell(code, text[start:end], escape)))
    return apply_edits(text, edits)


def _skip(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def _values(text: str, start: int) -> list[tuple[int, int]]:
    """Where the items of the array at `start` lie, or an object's keys and values by turns."""
    spans = []
    at = _skip(text, start + 1)
    while text[at] not in "]}":
        end = _DECODER.raw_decode(text, at)[1]
        spans.append((at, end))
        at = _skip(text, end)
        if text[at] in ",:":
            at = _skip(text, at + 1)
    return spans


def _member(text: str, start: int, key: str) -> tuple[int, int]:
    spans = _values(text, start)
    keys = [json.loads(text[first:last]) for first, last in spans[::2]]
    return dict(zip(keys, spans[1::2], strict=True))[key]


def _spell(code: str, old: str, escape: bool) -> str:
    """JSON for a cell's source, in the form and layout of the `old` JSON."""
    if old.startswith('"'):
        return _quote(code, escape)
    items = _values(old, 0)
    known = {json.loads(old[start:end]): old[start:end] for start, end in items}
    lines = [known.get(line) or _quote(line, escape) for line in re.findall(r".*\n|.+", code)]
    if not items or not lines:
        return f"[{', '.join(lines)}]"
    opening, closing = old[: items[0][0]], old[items[-1][1] :]
    separator = old[items[0][1] : items[1][0]] if len(items) > 1 else "," + opening[1:]
    return opening + separator.join(lines) + closing


def _quote(text: str, escape: bool) -> str:
    # Half a surrogate pair can only be written as an escape.
    return json.dumps(text, ensure_ascii=escape or bool(re.search("[\ud800-\udfff]", text)))
