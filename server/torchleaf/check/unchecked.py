"""Finds the code that was not read, in a file that uses torch."""

from __future__ import annotations

import re

from torchleaf.analysis.results import Finding
from torchleaf.source.errors import SourceError
from torchleaf.source.lexing import code_only
from torchleaf.source.text import Source, Span

UNCHECKED = "unchecked-code"

_LIBRARY = (
    r"\w*torch\w*|accelerate|deepspeed|diffusers|fastai|ignite|kornia|lightning|monai|peft|timm"
    r"|transformers|trl"
)
# The import itself may be what does not parse, so there is no tree to ask.
_USES_TORCH = (
    r"(?m)(?<![\w.])torch\.\w"
    rf"|(?:^|[;:])[ \t\f\ufeff]*(?:from[ \t]+|import[ \t](?:[\w. \t]+,)*[ \t]*)(?:{_LIBRARY})\b"
)


def find_unchecked(source: Source) -> list[Finding]:
    """One finding for each run of skipped lines, or one for a file that is past a limit."""
    try:
        message = "this code does not parse, so it was not checked"
        findings = [Finding(UNCHECKED, "warning", message, run) for run in source.skipped_runs()]
    except SourceError as error:
        start = re.compile(r"\S[^\r\n]{0,200}").search(source.text)
        span = Span(source, *(start.span() if start else (0, 0)))
        findings = [Finding(UNCHECKED, "warning", f"this file was not checked: {error}", span)]
    return findings if findings and _uses_torch(source) else []


def _uses_torch(source: Source) -> bool:
    texts = (re.sub(r"\r\n?", "\n", part.text) for part in source.parts)
    return any(re.search(_USES_TORCH, code_only(text)) for text in texts)
