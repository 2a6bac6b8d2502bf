"""The findings that are about no one parameter: an error, or a mistake in the loss."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchleaf.analysis.results import Finding, Related
from torchleaf.rules.base.wording import code
from torchleaf.runtime.observe.judging import why_cut, why_spoilt
from torchleaf.runtime.observe.places import Places
from torchleaf.runtime.observe.running import Raw

_ERRORS = {
    "graph-cut": r"does not require grad|not have been used in the graph",
    "backward-twice": r"backward through the graph a second time",
    "saved-tensor-modified": r"modified by an inplace operation|is a view and is being modified",
    "leaf-inplace": r"leaf Variable that requires grad is being used in an in-place",
    "non-leaf-optimizer": r"can't optimize a non-leaf",
    "non-leaf-flag": r"only change requires_grad flags of leaf",
    "non-leaf-deepcopy": r"graph leaves\) support the deepcopy",
    "non-scalar-backward": r"implicitly created only for scalar",
    "integer-requires-grad": r"(?i)only Tensors of floating point.* can require grad",
    "empty-optimizer": r"optimizer got an empty parameter list",
    "half-precision-scaler": r"unscale FP16 gradients",
    "numpy-conversion": r"call numpy\(\) on Tensor that requires grad|device type tensor to numpy",
    "device-mismatch": r"on the same device|Input type .* and weight type|but expected on mps",
    "expanded-leaf": r"more than one element of the written-to tensor",
}


def of_error(report: Raw, places: Places) -> Iterator[Finding]:
    """Only for an error that is about gradients or devices."""
    error = report.get("error")
    span = error and places.find(error["site"])
    if not error or not span or error.get("is_machines"):
        return
    text = error["message"].strip().partition("\n")[0].partition(". ")[0]
    raises = f"this raises {error['type']}: {_plain(text)}"
    signs = {sign["kind"]: sign for sign in report.get("signs", ())}
    missing = places.cause(error.get("missing"))
    rule = next((rule for rule, words in _ERRORS.items() if re.search(words, error["message"])), "")
    if rule == "graph-cut" and (cut := places.cause(report.get("last_cut"))):
        rule = "missing-create-graph" if cut.reason in ("derivative", "slope") else rule
        at = why_cut(cut)
        message = "the graph is cut, so the backward pass raises"
        yield Finding(rule, "error", message, at.span, at.message, (Related(span, raises),))
    elif rule:
        yield Finding(rule, "error", raises, span)
    elif "NoneType" in text and "no loss" in signs:
        yield Finding("missing-backward", "error", "the closure returns no loss", span, raises)
    elif "NoneType" in text and missing and missing.span.source is span.source:
        if abs(missing.span.position.line - span.position.line) > 2:
            return
        made = places.cause(error["missing_made"])
        message = f"{missing.operation} is None"
        if missing.reason == "leaf":
            yield Finding("grad-not-computed", "error", message, missing.span, raises)
        else:
            related = (Related(made.span, "this computes it, so it is no leaf"),) if made else ()
            message += ", since the tensor is not a leaf"
            yield Finding("non-leaf-grad", "error", message, missing.span, raises, related)


def _plain(text: str) -> str:
    """An error's words, which cannot open a quotation."""
    return "".join(char if char.isprintable() else "?" for char in text[:200]).replace("`", "'")


def of_signs(report: Raw, places: Places) -> Iterator[Finding]:
    for sign in report.get("signs", ()):
        span = places.find(sign["site"])
        cause = places.cause(sign.get("cause"))
        match sign["kind"]:
            case "term" if span and cause:
                is_derivative = cause.reason in ("derivative", "slope")
                rule = "missing-create-graph" if is_derivative else "graph-cut"
                added = (Related(span, "it is added here"),) if span != cause.span else ()
                message = "a term of the loss has no gradient, so it trains nothing"
                yield Finding(rule, "warning", message, *why_cut(cause), added)
            case "spoilt" if cause:
                message = "the loss is not finite"
                yield Finding("non-finite-gradient", "warning", message, *why_spoilt(cause))
            case "derivative" if span:
                message = "the loss is computed from a derivative that has no graph"
                label = "this derivative is made without `create_graph=True`"
                yield Finding("missing-create-graph", "warning", message, span, label)
            case "activated" if span and cause:
                message = (
                    f"{code(sign['loss'])} is given probabilities, and wants logits or logarithms"
                )
                related = (Related(cause.span, "they are made here"),)
                yield Finding("double-activation", "warning", message, span, "", related)
            case "accumulated" if span:
                message = "this sum keeps the graph of every step, so memory grows"
                yield Finding("graph-retained", "warning", message, span, "add a detached value")
            case "stored" if span:
                message = "the loss of every step is kept with its graph, so memory grows"
                yield Finding("graph-retained", "warning", message, span, "store it detached")
            case "ignored" if span:
                backward = code(f"{sign['function']}.backward")
                message = f"{backward} never reads {code(sign['name'])}, so its gradient is wrong"
                label = "the chain rule needs the result multiplied by it"
                yield Finding("wrong-derivative", "warning", message, span, label)
            case "moved" if span:
                message = f"{code(sign['name'])} is no Parameter, so `state_dict()` lacks it"
                label = "this makes a copy, which is a plain tensor"
                yield Finding("unregistered-parameter", "warning", message, span, label)
            case "initialised" if span and report["steps"]:
                message = f"{code(sign['name'])} is initialised as a weight, but never learns"
                label = "it is not wrapped in `nn.Parameter`"
                yield Finding("never-a-parameter", "warning", message, span, label)
            case "flag" if span:
                owner = "a module" if sign["is_module"] else "a tensor"
                message = f"{owner} has no flag {code(sign['name'])}, so this freezes nothing"
                label = "`requires_grad_(False)` does"
                yield Finding("misspelled-requires-grad", "warning", message, span, label)
