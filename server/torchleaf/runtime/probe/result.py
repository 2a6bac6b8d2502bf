"""The answer of a probe, as JSON and in words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from torchleaf.runtime.probe.slicing.slicer import Slice

BACKENDS = {
    "cuda": "a CUDA GPU",
    "mps": "an MPS GPU",
    "xpu": "an XPU",
    "cpu": "the CPU",
    "simulated": "simulated GPUs",
    "simulated-no-data": "simulated GPUs without data",
}


def quoted(text: str) -> str:
    """The first line of the program's own text, which Markdown must not act on."""
    return "`{}`".format(text.partition("\n")[0].replace("`", "'"))


@dataclass(frozen=True)
class Result:
    slice: Slice
    status: Literal["observed", "raised", "inconclusive"]
    backend: str | None = None
    """None if nothing was run."""
    tensor: dict[str, Any] | None = None
    """A fact in it is None if it merely comes from a stand-in."""
    error: str | None = None
    reason: str | None = None
    """Why it is inconclusive."""
    substitutions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    contradiction: str | None = None
    refused: tuple[str, ...] = ()
    """What the guard did not let the slice do, each with its line."""
    python: str | None = None
    launcher: str | None = None

    @staticmethod
    def unrun(piece: Slice) -> Result:
        reason = piece.obstacle or "the slice has not been run"
        return Result(piece, "inconclusive", reason=reason, substitutions=piece.substitutions)

    def as_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "backend": self.backend,
            "error": self.error,
            "slice": self.slice.script,
            "substitutions": list(self.substitutions),
            "tensor": self.tensor,
            "name": self.slice.name,
            "reason": self.reason,
            "notes": self.remarks,
            "contradiction": self.contradiction,
            "summary": self.summary,
            "refused": list(self.refused),
            "python": self.python,
            "launcher": self.launcher,
        }

    @property
    def remarks(self) -> list[str]:
        """What the tensor was when the slice raised, the notes, and what was started."""
        by_then = [f"By then, {self.facts}."] if self.status == "raised" and self.facts else []
        if self.python is None:
            return [*by_then, *self.notes]
        through = f", through {quoted(self.launcher)}" if self.launcher else ""
        return [*by_then, *self.notes, f"The interpreter was {quoted(self.python)}{through}."]

    @property
    def summary(self) -> str:
        """One line, with the user's text between backticks."""
        backend = BACKENDS.get(self.backend or "", "")
        if self.status == "inconclusive":
            return f"inconclusive{backend and f' on {backend}'}: {self.reason}"
        if self.status == "raised":
            return f"raised on {backend}: {quoted(self.error or '')}"
        device = self.tensor and self.tensor["device"]
        return f"observed on {f'{device} ({backend})' if device else backend}: {self.facts}"

    @property
    def paragraph(self) -> str:
        """For a hover."""
        count = len(self.substitutions)
        swapped = f"The slice has {count} substitution{'s' * (count > 1)}." if count else None
        parts = (f"Probe {self.summary.rstrip('.!')}.", *self.remarks, swapped, self.contradiction)
        return " ".join(filter(None, parts))

    @property
    def facts(self) -> str | None:
        if self.tensor is None or self.tensor["is_leaf"] is None:
            return None
        tensor = self.tensor
        kind = "is a leaf" if tensor["is_leaf"] else "is not a leaf"
        if tensor["grad_fn"]:
            kind += f" (grad_fn {tensor['grad_fn']})"
        flag = {True: ", requires grad", False: ", does not require grad", None: ""}
        grad = {True: ", and has a gradient", False: ", and its `.grad` is None", None: ""}
        rest = flag[tensor["requires_grad"]] + grad[tensor["has_grad"]]
        return f"{quoted(self.slice.name)} {kind}{rest}"
