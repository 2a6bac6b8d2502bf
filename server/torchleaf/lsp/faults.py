"""Faults in the settings as diagnostics, which stay in view for as long as they last."""

from __future__ import annotations

import os
import re

from lsprotocol import types

from torchleaf.lsp.preferences import Preferences
from torchleaf.lsp.snapshot import Snapshot, range_of
from torchleaf.project.environments.reading import read_text
from torchleaf.project.settings import Fault
from torchleaf.source.text import Position, Source, Span


def in_settings_file(fault: Fault, path: str, encoding: str) -> types.Diagnostic:
    source = Source(path, read_text(path))
    if place := re.search(r"\(at line (\d+), column (\d+)\)", fault.text):
        start = end = source.offset(Position(int(place[1]), int(place[2])))
    else:
        table = max(0, source.text.find("tool.torchleaf"))
        word = re.compile(rf"(?<![\w-]){re.escape(fault.word)}(?![\w-])").search(source.text, table)
        start, end = word.span() if word else (table, table)
    text = fault.text.removeprefix(f"{path}: ")
    return _diagnostic(range_of(Span(source, start, end), encoding), text)


def atop_document(preferences: Preferences, snapshot: Snapshot) -> list[types.Diagnostic]:
    """The editor's settings have no file, so their faults stand on each document's first line."""
    faults = preferences.faults_at(folder := os.path.dirname(snapshot.source.path))
    top = types.Range(types.Position(0, 0), types.Position(0, 0))
    return [
        _diagnostic(top, preferences.describe(fault, folder))
        for fault in faults
        if fault.path is None
    ]


def _diagnostic(place: types.Range, text: str) -> types.Diagnostic:
    severity = types.DiagnosticSeverity.Warning
    return types.Diagnostic(place, text, severity=severity, code="settings", source="torchleaf")
