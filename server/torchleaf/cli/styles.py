"""The views' styled text, in a terminal's colours."""

from __future__ import annotations

from collections.abc import Iterable

from torchleaf.cli.console import Console
from torchleaf.views.graph.text import Style

_STYLES: dict[Style, str] = {
    "strong": "strong",
    "faint": "faint",
    "good": "added",
    "bad": "error",
    "caution": "warning",
}


def painted(console: Console, parts: Iterable[tuple[str, Style]]) -> str:
    plain = ((console.plain(text), _STYLES.get(style)) for text, style in parts)
    return "".join(console.paint(text, style) if style else text for text, style in plain)
