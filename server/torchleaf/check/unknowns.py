"""Says in a few words why something is not known."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.places import Node
from torchleaf.analysis.core.unknowns import Reason, Why
from torchleaf.analysis.results import Sentence
from torchleaf.rules.base.wording import code, written

_CLAUSES: dict[Reason, str] = {
    "package": "is in a package whose code is not followed",
    "unknown callee": "calls something that is not known",
    "abstract": "is left for a subclass to implement",
    "recursive": "calls itself",
    "too deep": "is nested too deeply to be followed",
    "out of steps": "was cut short to keep the analysis quick",
    "no tensors": "is passed over because it seems to handle no tensors",
    "variant": "is passed over because other functions have made much the same call",
    "argument": "is an argument whose value is not known",
    "may change": "other code may change before this runs",
    "not run": "is set by code that was not analysed",
    "leftover": "has no known value, because no path that was followed comes here",
    "untracked": "is not tracked by the analysis",
}


def _subject(why: Why) -> str:
    node = why.place.node
    if why.name or isinstance(node, ast.arg | ast.stmt):
        return code(why.name) if why.name else "the statement"
    if isinstance(node, ast.Call):
        return code(f"{written(why.place.at(node.func))}(...)")
    return code(written(why.place))


def _described(why: Why) -> Sentence:
    return f"{_subject(why)} at ", why.place.span, f", which {_CLAUSES[why.reason]}"


def why_unknown(why: Why) -> Sentence:
    return "It depends on ", *_described(why.root), "."


def why_not_followed(node: Node, why: Why) -> Sentence:
    """`node` is the call in the checked file. The trouble may lie inside what it calls."""
    if why.place.node is not node:
        return "this call leads to ", *_described(why)
    if why.cause is not None:
        return f"{_subject(why)} depends on ", *_described(why.cause)
    return (f"{_subject(why)} {_CLAUSES[why.reason]}",)
