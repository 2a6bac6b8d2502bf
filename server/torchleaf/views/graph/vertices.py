"""The graph while it is being worked on."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias
from zlib import crc32

from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.core.places import Place, Site
from torchleaf.analysis.core.tensors import Cut, Facts
from torchleaf.analysis.results import Finding

NO, MAYBE, YES = range(3)
"""Whether a gradient passes. A path is as sure as its least edge."""
Kind: TypeAlias = Literal["step", "call", "unknown", "operand", "backward", "omitted"]
Calls: TypeAlias = tuple[ast.AST, ...]


def sites_of(site: Site) -> list[Site]:
    """The runs of functions that are under way, outermost first."""
    found = []
    while site.caller is not None:
        found.append(site)
        site = site.caller.site
    return found[::-1]


def calls_of(site: Site) -> Calls:
    """How the program got there. Every pass of a loop gives the same."""
    return tuple(outer.caller.node for outer in sites_of(site) if outer.caller)


def key_of(place: Place) -> str:
    """Names an expression by its text and the calls around it, so that it outlasts other edits."""
    places = [*(site.caller for site in sites_of(place.site) if site.caller), place]
    return f"{crc32(ascii([at.span.text for at in places]).encode()):08x}"


@dataclass(eq=False)
class Vertex:
    """All that one piece of syntax makes, in every pass, when it is reached by the same calls."""

    kind: Kind
    place: Place
    time: int
    facts: dict[Facts, None] = field(default_factory=dict)
    """Its tensors, as they were when they were used."""
    inputs: dict[Vertex, int] = field(default_factory=dict)
    users: dict[Vertex, int] = field(default_factory=dict)
    name: str | None = None
    events: list[Backward] = field(default_factory=list)
    cut: Cut | None = None

    is_subject: bool = False
    lost: Facts | None = None
    """The first tensor that is no longer the leaf."""
    is_nameless: bool = False
    """Whether it is a leaf that the expression which makes it also loses."""
    empty_read: Place | None = None
    """Where its `.grad` is read and is None, since it is no leaf."""
    findings: list[Finding] = field(default_factory=list)
    reached: dict[Vertex, int] = field(default_factory=dict)
    """How surely each backward gets here."""
    wanted: list[Vertex] = field(default_factory=list)
    """The calls of `autograd.grad` that ask for its gradient."""

    folded: int = 0
    earlier: list[Vertex] = field(default_factory=list)
    """The statements that were folded into it."""
    hides_unknown: bool = False
    is_module: bool = False
    """Whether it is the call of a module."""
    is_group: bool = False
    """Whether it stands for a module's parameters."""
    opens: list[str] = field(default_factory=list)
    """The keys of what was folded into it, and that the user may ask to see."""

    @cached_property
    def key(self) -> str:
        return key_of(self.place)

    @property
    def is_leaf(self) -> bool:
        """Whether it is a leaf that a gradient can land on."""
        return any(
            # A view made without recording has the flag, yet nothing flows into it.
            facts.flagged or facts.step is None or facts.step.kind != "view"
            for facts in self.facts
            if facts.leaf and facts.requires_grad
        )

    @property
    def is_parameter(self) -> bool:
        return any(facts.parameter for facts in self.facts)

    @property
    def is_rebuilt(self) -> bool:
        """Whether a module got it as a new parameter, made from older values before any call."""
        in_call = any(
            getattr(at.function, "name", "") == "forward" for at in sites_of(self.place.site)
        )
        held = (facts.parameter and facts.tensor and facts.tensor.parent for facts in self.facts)
        return not in_call and any(held)

    @property
    def is_constant(self) -> bool:
        return bool(self.facts) and all(facts.requires_grad is False for facts in self.facts)

    @property
    def is_unknown(self) -> bool:
        """Whether the analysis has no step for it."""
        return self.kind in ("unknown", "operand")

    @property
    def is_vague(self) -> bool:
        """Whether it is not even known that it requires grad, or that it does not."""
        is_tensor = self.kind not in ("backward", "omitted")
        return is_tensor and all(facts.requires_grad is None for facts in self.facts)

    @property
    def has_news(self) -> bool:
        """Whether something happens to it that the picture is there to show."""
        marks = (self.lost, self.is_nameless, self.empty_read, self.findings, self.wanted)
        return any(marks) or self.kind == "backward"

    @property
    def is_marked(self) -> bool:
        return self.is_subject or self.has_news

    def link(self, source: Vertex, flow: int) -> None:
        if source is not self:
            self.inputs[source] = source.users[self] = max(flow, self.inputs.get(source, NO))

    def unlink(self) -> None:
        for source in self.inputs:
            del source.users[self]
        for user in self.users:
            del user.inputs[self]
        self.inputs, self.users = {}, {}

    def absorb(self, other: Vertex) -> None:
        for source, flow in other.inputs.items():
            self.link(source, flow)
        for user, flow in other.users.items():
            user.link(self, flow)
        other.unlink()
        self.folded += other.folded + 1
        self.opens += other.opens
        self.hides_unknown |= other.hides_unknown or other.is_unknown


def distances(
    start: Iterable[Vertex], step: Callable[[Vertex], Iterable[Vertex]]
) -> dict[Vertex, int]:
    """What can be reached from `start`, nearest first."""
    found = dict.fromkeys(start, 0)
    pending = list(found)
    for vertex in pending:
        for other in step(vertex):
            if other not in found:
                found[other] = found[vertex] + 1
                pending.append(other)
    return found
