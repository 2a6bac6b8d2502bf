"""What a node says."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import TypeVar

from torchleaf.analysis.core.choices import agreed
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.core.values import Instance
from torchleaf.rules.base.wording import code, how_cut, how_made, say
from torchleaf.source.text import Source
from torchleaf.views.graph.model import Node, Note, Role
from torchleaf.views.graph.vertices import MAYBE, NO, YES, Vertex

T = TypeVar("T")

_LONGEST, _TAIL = 72, 26
_MOST_LISTED = 3
_MOST_OPENED = 20


def clip(text: str) -> str:
    """The user's text as one short, printable line. The end of a call often matters most."""
    text = " ".join(text.split()).replace("( ", "(").replace(" )", ")").replace("`", "'")
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST - _TAIL - 3]}...{text[-_TAIL:]}"
    return "".join(char if char.isprintable() else "?" for char in text)


def describe(vertex: Vertex, number: int, here: Source, ends: list[Place]) -> Node:
    """`ends` are the graph's backwards."""
    role = _role(vertex, ends)
    device = _fact(vertex, _device)
    return Node(
        id=number,
        role=role,
        name=clip(vertex.name) if vertex.name else None,
        code=clip(_code(vertex)),
        span=vertex.place.span,
        where=_where(vertex.place, here),
        device=device and clip(device),
        is_leaf=_fact(vertex, lambda facts: None if facts.presumed else facts.leaf),
        requires_grad=_fact(vertex, lambda facts: None if facts.presumed else facts.requires_grad),
        gets_grad=_gets_grad(vertex, ends),
        is_subject=vertex.is_subject,
        folded=vertex.folded,
        notes=tuple(_notes(vertex, role, here, ends)),
        module=_module(vertex),
        opens=tuple(dict.fromkeys(vertex.opens))[:_MOST_OPENED],
    )


def _module(vertex: Vertex) -> str | None:
    owner = None if vertex.is_parameter else vertex.place.site.arguments.get("self")
    return clip(owner.cls.name) if isinstance(owner, Instance) and owner.is_module else None


def _fact(vertex: Vertex, read: Callable[[Facts], T | None]) -> T | None:
    return agreed([read(facts) for facts in vertex.facts]) if vertex.facts else None


def _device(facts: Facts) -> str | None:
    device = facts.device
    if device is None or device.symbol is None:
        return device.name or device.kind if device else None
    # A tensor's own `.device` would only say that it is where it is.
    is_own = device.symbol.member == "device" and not device.symbol.free
    return None if is_own else device.symbol.name or None


def _role(vertex: Vertex, ends: list[Place]) -> Role:
    if vertex.kind in ("backward", "omitted"):
        return "backward" if vertex.kind == "backward" else "omitted"
    if vertex.lost:
        return "lost"
    if vertex.is_leaf or (vertex.is_parameter and vertex.is_vague and ends and not vertex.reached):
        return "starved" if ends and not vertex.reached else "leaf"
    if vertex.cut:
        return "cut"
    if vertex.is_constant:
        return "constant"
    is_unknown = vertex.is_unknown or (vertex.is_vague and not vertex.inputs)
    return "unknown" if is_unknown else "result"


def _code(vertex: Vertex) -> str:
    if vertex.kind == "omitted":
        return f"{len(vertex.earlier)} more nodes"
    span, node = vertex.place.span, vertex.place.node
    if isinstance(node, ast.arg) or span.text == vertex.name or vertex.kind == "operand":
        return ""
    if isinstance(getattr(node, "ctx", None), ast.Store) and isinstance(node, ast.Subscript):
        return f"{span.text} = ..."
    is_own = any(facts.step and facts.step.place == vertex.place for facts in vertex.facts)
    if vertex.is_group and vertex.folded and is_own:
        return f"{span.text} and {vertex.folded} more"
    # The start of `randn(3).to(device)` may be a node of its own.
    receiver = getattr(node.func, "value", None) if isinstance(node, ast.Call) else None
    is_drawn = any(other.place.node is receiver for other in vertex.inputs)
    if is_drawn and isinstance(receiver, ast.Call | ast.BinOp) and isinstance(node, ast.Call):
        arguments = span._replace(start=vertex.place.at(node.func).span.end)
        return f"(...).{getattr(node.func, 'attr', '')}{arguments.text}"
    has_comments = "#" in span.text and node.lineno != node.end_lineno
    return ast.unparse(node) if has_comments else span.text


def _where(place: Place, here: Source) -> str:
    return say((place.span,), here).replace("`", "")


def _lines(places: list[Place], here: Source) -> str:
    texts = list(dict.fromkeys(_where(place, here) for place in places))
    numbers = [text.removeprefix("line ") for text in texts]
    is_plain = len(texts) > 1 and all(map(str.isdigit, numbers))
    shown = (numbers if is_plain else texts)[:_MOST_LISTED]
    more = ", ..." if texts[_MOST_LISTED:] else ""
    return f"{'lines ' if is_plain else ''}{', '.join(shown)}{more}"


def _fills(end: Vertex) -> int:
    """Whether a backward fills `.grad`: `autograd.grad` does not, and `inputs=` picks a few."""
    node = end.place.node
    if not isinstance(node, ast.Call):
        return YES
    callee = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
    if callee == "grad" or any(event.wanted for event in end.events):
        return NO
    return MAYBE if any(keyword.arg in ("inputs", None) for keyword in node.keywords) else YES


def _fillers(vertex: Vertex, level: int) -> list[Place]:
    return [end.place for end, sure in vertex.reached.items() if min(sure, _fills(end)) == level]


def _keeps_grad(vertex: Vertex) -> bool:
    return vertex.is_leaf or any(facts.tensor and facts.tensor.kept for facts in vertex.facts)


def _is_retained(vertex: Vertex) -> bool:
    return not (vertex.is_leaf or vertex.is_parameter)


def _gets_grad(vertex: Vertex, ends: list[Place]) -> bool | None:
    if not ends or not vertex.facts or vertex.is_vague:
        return None
    if not _keeps_grad(vertex):
        return False if _fact(vertex, lambda facts: facts.leaf) is not None else None
    return True if _fillers(vertex, YES) else None if _fillers(vertex, MAYBE) else False


def _notes(vertex: Vertex, role: Role, here: Source, ends: list[Place]) -> Iterator[Note]:
    if vertex.lost:
        yield Note(f"leaf lost: {how_made(vertex.lost)}", "bad")
    if vertex.cut:
        mode = f" (since {_where(vertex.cut.mode, here)})" if vertex.cut.mode else ""
        how = "" if how_cut(vertex.cut).endswith("cuts the graph") else "cut: "
        yield Note(f"{how}{how_cut(vertex.cut)}{mode}", "caution")
    if vertex.empty_read:
        grad = code(vertex.empty_read.span.text)
        yield Note(f"not a leaf: {grad} is None at {_where(vertex.empty_read, here)}", "bad")
    if _keeps_grad(vertex) or role == "starved":
        yield _landing(vertex, here, ends)
    if vertex.is_nameless:
        yield Note("no name refers to this leaf", "bad")
    if vertex.wanted:
        asked = _lines([end.place for end in vertex.wanted], here)
        yield Note(f"`autograd.grad` asks for its gradient at {asked}", "faint")
    yield from (Note(text, "faint") for text in _remarks(vertex, role, here))
    if not (vertex.lost or vertex.empty_read):  # These say it better.
        for finding in dict.fromkeys(
            f"{finding.severity}[{finding.rule}]" for finding in vertex.findings
        ):
            yield Note(finding, "bad")


def _landing(vertex: Vertex, here: Source, ends: list[Place]) -> Note:
    what = "leaves" if vertex.is_group else "retained" if _is_retained(vertex) else "leaf"
    if sure := _fillers(vertex, YES):
        return Note(f"{what}: `.grad` lands here, from {_lines(sure, here)}", "good")
    if perhaps := _fillers(vertex, MAYBE):
        return Note(f"{what}: `.grad` may land here, from {_lines(perhaps, here)}", "good")
    if vertex.reached:
        return Note(f"{what}: `autograd.grad` fills no `.grad`", "faint")
    if ends:
        return Note(f"{what}: no gradient gets here from {_lines(ends, here)}", "caution")
    return Note(f"{what}: a backward would fill `.grad`", "good")


def _remarks(vertex: Vertex, role: Role, here: Source) -> Iterator[str]:
    flagged = _fact(vertex, lambda facts: facts.flagged)
    is_later = flagged and _where(flagged, here) != _where(vertex.place, here)
    since = f" since {_where(flagged, here)}" if flagged and is_later else ""
    if role == "constant":
        yield f"frozen{since}" if vertex.is_parameter else f"does not require grad{since}"
    elif vertex.is_leaf and since and not vertex.is_group:
        yield f"requires grad{since}"
    elif role == "unknown" and vertex.is_parameter:
        yield "may be trainable, or frozen"
    elif role == "unknown":
        is_call = vertex.kind == "unknown" and isinstance(vertex.place.node, ast.Call)
        yield "unknown: it may pass a gradient" if is_call else "unknown"
    elif role == "result" and vertex.hides_unknown:
        yield "partly unknown"
    if vertex.earlier and role != "omitted":
        first = min(vertex.earlier, key=lambda vertex: vertex.time)
        count = f"{len(vertex.earlier)} earlier step{'s' * (len(vertex.earlier) > 1)}"
        yield f"with {count}, from {_where(first.place, here)}"
