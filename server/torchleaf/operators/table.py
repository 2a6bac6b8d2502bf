"""Reads `operators.json`. It has one entry a line, so only the entries in use are ever parsed."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

PATH = Path(__file__).with_name("operators.json")


@cache
def _lines() -> dict[str, str]:
    lines = PATH.read_text(encoding="utf-8").splitlines()[1:-1]
    return dict(line[1:].split('":', 1) for line in lines)


def has(name: str) -> bool:
    return name in _lines()


@cache
def entry(name: str) -> Any:
    """A name's entry. One that is a string points to an equal entry under that name."""
    value = json.loads(_lines()[name].rstrip(","))
    return entry(value) if isinstance(value, str) else value
