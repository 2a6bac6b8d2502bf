"""Observes a script, and makes tables and findings of the agent's report."""

from __future__ import annotations

import re
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from torchleaf.analysis.results import Finding, Related
from torchleaf.check.report import configured
from torchleaf.check.suppressing import unsuppressed
from torchleaf.project.settings import Settings
from torchleaf.rules.base.wording import code
from torchleaf.runtime.observe import signs
from torchleaf.runtime.observe.cells import runnable
from torchleaf.runtime.observe.judging import Judge, Mistake, Peers
from torchleaf.runtime.observe.places import Places
from torchleaf.runtime.observe.running import PATIENCE, Raw, Request, Watch, run
from torchleaf.runtime.observe.shapes import Shapes
from torchleaf.runtime.script import MOST_GPUS
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Source
from torchleaf.views.params.folding import folded
from torchleaf.views.params.json import as_json
from torchleaf.views.params.model import Row, Table

_BACKENDS = {"simulated": "simulated GPUs", "cpu": "the CPU"}
_MOST_NAMES = 3


class Observation(NamedTuple):
    status: Literal["observed", "raised", "inconclusive"]
    backend: str | None
    steps: int
    passes: int
    summary: str
    """One sentence on how far the script ran."""
    notes: list[str]
    error: str | None
    """The traceback."""
    raised: Related | None
    findings: list[Finding]
    tables: list[Table]
    shapes: Shapes
    sources: list[Source]
    """The files whose code it is about."""

    @property
    def verdict(self) -> str:
        if self.findings:
            return f"{self.summary} {_count(len(self.findings), 'finding')}."
        return f"{self.summary} No findings." if self.status == "observed" else self.summary

    def as_json(self) -> dict[str, Any]:
        """Without the findings, which the command line and the protocol each have a form for."""
        keys = "status", "backend", "steps", "passes", "summary", "notes", "error"
        return {**{key: getattr(self, key) for key in keys}, "models": [*map(as_json, self.tables)]}


def observe(
    request: Request,
    script: Source,
    read: Callable[[str], Source],
    settings: Settings,
    watch: Watch,
) -> Observation:
    """Raises ProbeError and Cancelled."""
    notes = []
    if isinstance(script, Notebook) and (left_out := runnable(script)[1]):
        notes.append(f"Magics and shell lines were not run: {'; '.join(left_out)}.")
    if request.backend == "simulated-no-data":
        notes.append("The simulated GPUs kept their data, since the gradients need real values.")
        request = request._replace(backend="simulated")
    report = run(request, script, watch)
    if request.backend == "auto" and _is_machines(report) and not report.get("steps"):
        fault = _first_line(report["error"]["message"])
        notes.append(f"The script was started again, since {report['backend']} failed: {fault}")
        request = request._replace(backend="simulated")
        report = run(request, script, watch)
    error = (report.get("error") or {}).get("message", "")
    lacking = re.search(r"invalid device ordinal (\d+) .*simulated", error)
    if lacking and request.gpus is None and not report.get("steps"):
        request = request._replace(gpus=min(int(lacking[1]) + 1, MOST_GPUS))
        notes.append(f"The script was started again, with {request.gpus} simulated GPUs.")
        report = run(request, script, watch)
    return judged(report, request, Places(script, read), settings, notes)


def _is_machines(report: Raw) -> bool:
    return bool((report.get("error") or {}).get("is_machines"))


def judged(
    report: Raw, request: Request, places: Places, settings: Settings, notes: list[str]
) -> Observation:
    shapes = Shapes(report.get("shapes", ()), places)  # First, so that all files are known.
    tables, mistakes = _tables(report, places)
    found = [*signs.of_error(report, places), *_findings(mistakes), *signs.of_signs(report, places)]
    # One cause is one finding.
    causes = {finding.span.key: finding for finding in reversed(found)}
    kept = [one for one in unsuppressed([*causes.values()]) if settings.enabled(one.rule)]
    findings = [configured(finding, settings) for finding in kept]
    findings.sort(key=lambda one: (one.span.source is not places.script, one.span.key))
    error, raised = report.get("error") or {}, None
    if span := places.find(error.get("site")):
        raised = Related(span, f"{error['type']}: {_first_line(error['message'])}")
    if fault := report.get("fault"):
        cause = fault.strip().rpartition("\n")[2]
        notes = [*notes, f"torchleaf lost track of a tensor, so a cause may be missing ({cause})."]
    backend = _backend(report)
    status, summary = _outcome(report, request, bool(found), backend)
    traceback = error.get("traceback") or (summary if status == "raised" else None)
    counts = report.get("steps", 0), report.get("passes", 0)
    return Observation(
        status,
        backend,
        *counts,
        summary,
        notes,
        traceback,
        raised,
        findings,
        tables,
        shapes,
        places.sources,
    )


def _backend(report: Raw) -> str | None:
    """A script may leave a real GPU unused."""
    backend: str | None = report["backend"]
    tensors = [one["tensor"] for model in report.get("models", ()) for one in model["parameters"]]
    devices = {tensor[2] for tensor in tensors if tensor}
    return "cpu" if backend in ("cuda", "mps", "xpu") and devices == {"cpu"} else backend


def _tables(report: Raw, places: Places) -> tuple[list[Table], list[tuple[str, Mistake]]]:
    judge, tables, mistakes = Judge(report, places), [], []
    loose = report.get("tensors", [])
    for model in [*report.get("models", ()), None]:
        parameters = model["parameters"] if model else loose
        peers, rows = Peers.of(model, parameters), []
        for facts in parameters:
            is_plain = facts.get("stray") == "plain" or not (model or facts["is_parameter"])
            is_trained = facts["holders"] or facts["has_changed"]
            if is_plain and not is_trained and (facts["is_wanted"] or not facts["latest"]):
                continue
            name = facts["name"] or _name(facts, places)
            row, mistake = judge.judge(name, facts, peers)
            if mistake:
                # `0.weight` alone would not say whose it is.
                owner = (
                    model and name[0].isdigit() and (places.name_at(model["made"]) or model["name"])
                )
                mistakes.append((f"{owner}.{name}" if owner else name, mistake))
            # A tensor that only receives a gradient is an input.
            rows += [row] if mistake or is_trained or not is_plain else []
        if rows:
            sites = [model["made"]] if model else [facts["made"] for facts in loose]
            tables.append(
                Table(model["name"] if model else "tensors", places.span(*sites), (*rows,))
            )
    return tables, mistakes


def _name(facts: Raw, places: Places) -> str:
    """Of a tensor that is in no model: `log_alpha`, or `head.weight` for a layer that has gone."""
    names = dict.fromkeys(filter(None, (places.name_at(facts["made"]), facts["attribute"])))
    return ".".join(names) or places.span(facts["made"]).text[:40] or "?"


def _findings(mistakes: list[tuple[str, Mistake]]) -> Iterator[Finding]:
    groups: dict[object, list[tuple[str, Mistake]]] = defaultdict(list)
    for name, mistake in mistakes:
        groups[mistake.rule, mistake.at.span.key].append((name, mistake))
    for group in groups.values():
        mistake = group[0][1]
        rows = folded([Row(name, "learns") for name in dict(group)])
        *names, last = [code(row.name) for row in rows[:_MOST_NAMES]]
        if rest := len(rows) - _MOST_NAMES:
            names, last = ([*names, last], f"{rest} more") if rest > 0 else (names, last)
        listed = f"{', '.join(names)} and {last}" if names else last
        related = tuple(one for one in mistake.related if one.span != mistake.at.span)
        message, notes = mistake.template.format(listed), (mistake.note,) if mistake.note else ()
        yield Finding(mistake.rule, "warning", message, *mistake.at, related, notes)


def _outcome(
    report: Raw, request: Request, has_findings: bool, backend: str | None
) -> tuple[Literal["observed", "raised", "inconclusive"], str]:
    steps, rounds = report.get("steps", 0), report.get("rounds", 0)
    done = (
        _count(steps, "optimizer step") if steps or not rounds else _count(rounds, "backward pass")
    )
    after = f"after {done}" + (f" on {_BACKENDS.get(backend, backend)}" if backend else "")
    error = report.get("error") or {}
    message = _first_line(error.get("message", ""))
    match report["ending"]:
        case "raised" if error["type"] == "NotModelledError":
            return "inconclusive", f"The script could not go on: {message}. Try the backend `cpu`."
        case "raised" if backend == "simulated" and "invalid device ordinal" in message:
            return "inconclusive", f"The script could not go on: {message}. Try `--gpus`."
        case "raised" if _is_machines(report):
            return (
                "inconclusive",
                f"The GPU failed {after}: {message}. Try the backend `simulated`.",
            )
        case "raised" if error["type"] == "SystemExit":
            return "raised", f"The script exited with {code(message)} {after}."
        case "raised":
            return "raised", f"The script raised {error['type']} {after}."
        case "died":
            status = report["exit"]
            how = f"exited with {status}" if status > 0 else f"died ({signal.strsignal(-status)})"
            return "raised", f"The script {how} {after}."
        case "time":
            return "inconclusive", f"The script was stopped at the time limit, {after}."
        case "patience":
            limit = PATIENCE * request.steps
            text = f"The script was stopped, as no step ended in {limit} backward passes."
            is_used = any(optimizer["rate"] is not None for optimizer in report["optimizers"])
            return "observed" if has_findings or is_used else "inconclusive", text
        case "enough":
            return "observed", f"The script was stopped {after}."
    if not (steps or rounds):
        return "inconclusive", "The script ran to its end with no backward pass and no step."
    return "observed", f"The script ran to its end, {after}."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:300].rstrip(".")
