"""SARIF 2.1.0, for code scanning services."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from torchleaf import __version__
from torchleaf.analysis.results import Finding, Offer
from torchleaf.cli.console import Console
from torchleaf.cli.errors import Trouble
from torchleaf.cli.formats.marks import Mark, marks_of
from torchleaf.project.disk import canonical, is_inside, real_path, upwards
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.rule import Rule
from torchleaf.source.text import Position

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LEVELS = {"error": "error", "warning": "warning", "hint": "note"}
_Object = dict[str, object]


def write(findings: list[Finding], console: Console, troubles: Iterable[Trouble] = ()) -> None:
    failures = [_notification(trouble) for trouble in dict.fromkeys(troubles)]
    rules = [_rule(rule) for rule in all_rules().values()]
    run = {
        "tool": {"driver": {"name": "torchleaf", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "newlineSequences": ["\r\n", "\n", "\r"],
        "invocations": [
            {"executionSuccessful": not failures, "toolExecutionNotifications": failures}
        ],
        "results": [_result(finding) for finding in findings],
    }
    console.print(json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2))


def _notification(trouble: Trouble) -> _Object:
    places = [{"artifactLocation": _artifact(trouble.path)}] if trouble.path else []
    return {
        "level": "error",
        "message": _message(trouble.message),
        "locations": [{"physicalLocation": place} for place in places],
    }


def _rule(rule: Rule) -> _Object:
    page = rule.page.strip()
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.summary},
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
    }


def _result(finding: Finding) -> _Object:
    at, *related = marks_of(finding)
    is_notebook = at.start.cell is not None
    return {
        "ruleId": finding.rule,
        "ruleIndex": list(all_rules()).index(finding.rule),
        "level": _LEVELS[finding.severity],
        "message": _message("\n".join([_in_cell(at, finding.message), *finding.notes])),
        "locations": [_location(at)],
        "relatedLocations": [{"id": n, **_location(mark)} for n, mark in enumerate(related, 1)],
        "fixes": [] if is_notebook else [_fix(fix) for fix in finding.fixes],
    }


def _location(mark: Mark) -> _Object:
    # A cell's lines are not those of the notebook's JSON, and some services need a region.
    region = _region(mark.start, mark.end) if mark.start.cell is None else {"startLine": 1}
    location: _Object = {
        "physicalLocation": {"artifactLocation": _artifact(mark.path), "region": region}
    }
    if text := _in_cell(mark, mark.message):
        location["message"] = _message(text)
    return location


def _in_cell(mark: Mark, text: str) -> str:
    line, _, cell = mark.start
    return text if cell is None else f"cell {cell}, line {line}: {text}".removesuffix(": ")


def _fix(fix: Offer) -> _Object:
    path, at = fix.file.source.path, fix.file.source.position
    replacements = [
        {"deletedRegion": _region(at(start), at(end)), "insertedContent": {"text": text}}
        for start, end, text in sorted(fix.edits)
    ]
    return {
        "description": _message(fix.title),
        "artifactChanges": [{"artifactLocation": _artifact(path), "replacements": replacements}],
        "properties": {"safe": fix.safe},
    }


def _message(text: str) -> _Object:
    # In a message, `[text](target)` is a link and `{0}` a placeholder.
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _artifact(path: str) -> _Object:
    # Services look for the file from the repository's root, wherever `check` ran.
    path, here = canonical(path), real_path(os.curdir)
    roots = (above for above in upwards(here) if os.path.exists(os.path.join(above, ".git")))
    if not is_inside(path, root := next(roots, here)):
        return {"uri": Path(path).as_uri()}
    return {"uri": quote(os.fsencode(os.path.relpath(path, root).replace(os.sep, "/")))}


def _region(start: Position, end: Position) -> _Object:
    return {
        "startLine": start.line,
        "startColumn": start.column,
        "endLine": end.line,
        "endColumn": end.column,
    }
