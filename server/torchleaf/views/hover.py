"""What hover and `explain` say of a tensor: the verdict, then why, then the details."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from torchleaf.analysis.core.choices import agreed
from torchleaf.analysis.results import Note, Row, Sentence
from torchleaf.check.report import Report
from torchleaf.check.settling import note_key
from torchleaf.rules.base.wording import code, say, when
from torchleaf.source.syntax import last_name
from torchleaf.source.text import Span
from torchleaf.views.contexts import InContext, contexts_of
from torchleaf.views.tensors import (
    Sighting,
    bindings,
    sighting_of,
    tensor_at,
    typed_tensor_at,
    unknown_at,
    unknown_bindings,
)

_MOST_LEAVES = 6
_MOST_CONTEXTS = 5


@dataclass(frozen=True)
class Explanation:
    """A fact is None if it is not known, or differs between paths, passes or calls."""

    span: Span
    name: str
    is_leaf: bool | None
    requires_grad: bool | None
    device: str | None
    dtype: str | None
    verdict: str
    reasons: tuple[str, ...]
    """Sentences. Here and in the verdict, the user's text is always between backticks."""
    details: str
    contexts: tuple[InContext, ...]

    @property
    def reason(self) -> str:
        return " ".join((f"{self.verdict}.", *self.reasons))

    @property
    def context_lines(self) -> list[str]:
        """None where all the callers agree and record gradients, as the verdict then says all."""
        differ = len({context.state for context in self.contexts}) > 1
        differ |= self.is_leaf is None and any(
            one.presumed and one.is_leaf is not None for one in self.contexts
        )
        if not differ and not any(context.label.endswith("no_grad") for context in self.contexts):
            return []
        lines = [context.line for context in self.contexts[:_MOST_CONTEXTS]]
        more = len(self.contexts) - len(lines)
        return [*lines, f"and {more} more"] if more else lines

    @property
    def markdown(self) -> str:
        contexts = "\n".join(f"- {line}" for line in self.context_lines)
        parts = (f"**{self.verdict}**", " ".join(self.reasons), contexts, self.details)
        return "\n\n".join(part for part in parts if part)


def explain_at(report: Report, offset: int) -> Explanation | None:
    """The tensor at a position. On `.grad`, the tensor that it is read from."""
    sighting = tensor_at(report.analysis, offset) or typed_tensor_at(report, offset)
    if sighting is not None:
        return explain(report, sighting)
    sighting = unknown_at(report.analysis, offset)
    return explain(report, sighting, is_tensor=False) if sighting else None


def explain_bindings(report: Report, line: int | None = None) -> list[Explanation]:
    """Every tensor binding, or those on one line of the whole text.

    For a line that binds none, the largest tensor expression that starts first on it.
    """
    found = [
        sighting for sighting in bindings(report.analysis) if line in (None, sighting.node.lineno)
    ]
    if not found and line is not None:
        nodes = [node for node in report.analysis.observations.tensors() if node.lineno == line]
        seen = filter(None, (sighting_of(report.analysis, node) for node in nodes))
        found = sorted(seen, key=lambda sighting: (sighting.span.start, -sighting.span.end))[:1]
    if not found and line is not None:
        unknown = unknown_bindings(report.analysis, line)
        return [explain(report, sighting, is_tensor=False) for sighting in unknown]
    return [explain(report, sighting) for sighting in found]


def explain(report: Report, sighting: Sighting, is_tensor: bool = True) -> Explanation:
    return describe(sighting, report.rows.of(sighting.node), report.kept_gradients, is_tensor)


def describe(
    sighting: Sighting, rows: Sequence[Row], kept: Mapping[Hashable, Span], is_tensor: bool = True
) -> Explanation:
    """The same whether the rows are fresh or were stored."""
    rows = [
        row._replace(kept=row.kept or kept.get(note_key(Note("kept", row.made)))) for row in rows
    ]
    here, presumed = sighting.span.source, [row.presumed for row in rows if row.presumed]
    is_leaf_sure = all(row.is_leaf_sure for row in rows)
    requires_grad = agreed([row.requires_grad for row in rows])
    device, dtype = agreed([row.device for row in rows]), agreed([row.dtype for row in rows])
    verdict, subject = _verdict(sighting, rows, is_tensor)
    reasons = [*(_why(sighting, subject) if subject else ()), *_reached_leaves(rows)]
    reasons += [row.unknown for row in rows if row.unknown][:1]
    reasons += [(sentence,) for sentence in presumed[:1]]
    if not is_leaf_sure and subject is not None:
        verdict += " (presumed)"
    details = {
        "requires_grad": None if requires_grad is None else str(requires_grad),
        "device": device or agreed([row.device_symbol for row in rows]),
        "dtype": dtype,
    }
    return Explanation(
        sighting.span,
        sighting.name,
        agreed([row.leaf for row in rows]) if is_leaf_sure else None,
        None if presumed else requires_grad,
        device,
        dtype,
        verdict,
        tuple(say(reason, here) for reason in reasons),
        ", ".join(f"{name}: {code(value)}" for name, value in details.items() if value),
        contexts_of(rows, here),
    )


def _has_no_grad(row: Row) -> bool:
    return row.loses_grad and row.kept is None


def _verdict(sighting: Sighting, rows: Sequence[Row], is_tensor: bool) -> tuple[str, Row | None]:
    """The verdict, and the row that the reasons should be about."""
    is_named = isinstance(sighting.node, ast.Name | ast.Attribute | ast.Subscript | ast.arg)
    name = code(sighting.name) if is_named else _unnamed(sighting)
    grad = code(f"{sighting.name}.grad") if is_named else "its `.grad`"
    leaf = agreed([row.leaf for row in rows])
    if not is_tensor:
        return f"{name} is not known", None
    if leaf is False:
        if all(map(_has_no_grad, rows)):
            return f"{name} is not a leaf tensor; {grad} will be None", rows[0]
        if all(row.kept for row in rows):
            return f"{name} is not a leaf tensor, but it keeps its gradient in {grad}", rows[0]
        return f"{name} is not a leaf tensor", rows[0]
    if leaf:
        return f"{name} is a leaf tensor{_leaf_outlook(sighting, rows, grad)}", rows[0]
    if lost := next(filter(_has_no_grad, rows), None):
        return f"{name} is not a leaf tensor {_when(lost, rows)}; {grad} will then be None", lost
    return f"{name} is a tensor; whether it is a leaf is not known", None


def _unnamed(sighting: Sighting) -> str:
    """A call is named, since a finding on all of `randn(3).to(device)` may stand beside it."""
    node, (source, _, end) = sighting.node, sighting.span
    if not isinstance(node, ast.Call) or not (callee := last_name(node.func)):
        return "This"
    is_inner = re.compile(r"[ \t]*[^\s#;:]|\s*\.\w").match(source.text, end)
    return f"The result of {'the inner call ' if is_inner else ''}{code(f'{callee}(...)')}"


def _when(lost: Row, rows: Sequence[Row]) -> str:
    """What tells a row in which a tensor is no leaf from those in which it is one."""
    leaves, way = [row for row in rows if row.leaf], dict(lost.conditions)
    if leaves and all(row.is_unrecorded for row in leaves):
        return "while autograd records"
    is_telling = leaves and all(
        any(way.get(subject, state) != state for subject, state in row.conditions) for row in leaves
    )
    return when(lost.conditions) if is_telling else "on some paths"


def _leaf_outlook(sighting: Sighting, rows: Sequence[Row], grad: str) -> str:
    requires_grad = agreed([row.requires_grad for row in rows])
    state = agreed([row.grad for row in rows])
    if sighting.through_grad and state == "filled":
        return f"; {grad} holds its gradient"
    if requires_grad is False:
        return " that does not require grad here"
    if not requires_grad or not all(row.is_flagged for row in rows):
        return ""
    if sighting.through_grad and state in ("unset", "cleared"):
        return f"; {grad} is None here, until a backward reaches it"
    return f"; a backward that reaches it fills {grad}"


def _why(sighting: Sighting, row: Row) -> list[Sentence]:
    reasons = list(row.reasons)
    if row.leaf is False and row.kept is not None:
        reasons.append(("It is given a gradient at ", row.kept, "."))
    if sighting.through_grad and row.grad_reason:
        reasons.append(row.grad_reason)
    return reasons


def _reached_leaves(rows: Sequence[Row]) -> list[Sentence]:
    """For a loss: what its backward gives a gradient to."""
    passes = [backward for row in rows for backward in row.passes]
    if not passes:
        return []
    start, complete = (
        ("Its backward at ", passes[0].span),
        all(backward.is_complete for backward in passes),
    )
    names = list(dict.fromkeys(name for backward in passes for name in backward.leaves))
    if not names:
        nothing = complete and all(backward.is_empty for backward in passes)
        return [(*start, " gives nothing a gradient.")] if nothing else []
    listed = [part for name in names[:_MOST_LEAVES] for part in (", ", *name)][1:]
    more = ", and more" if names[_MOST_LEAVES:] else "" if complete else ", and perhaps to more"
    return [(*start, " gives a gradient to ", *listed, f"{more}.")]
