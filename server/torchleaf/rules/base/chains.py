"""How a tensor that is not a leaf came from one."""

from __future__ import annotations

import ast
from typing import NamedTuple

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Assigned
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Input, Presumed, Step
from torchleaf.analysis.pytorch.placement import is_batch
from torchleaf.rules.base.nesting import statement_at
from torchleaf.rules.base.presuming import is_founded

_COPIES = frozenset("clone repeat contiguous".split())
# `exp`, `sigmoid` and their kin are left out: they are there to keep a value within a range.
_SCALINGS = _COPIES | frozenset(
    "mul rmul div truediv divide multiply add radd sub rsub neg log sqrt deg2rad logit".split()
)
_LONGEST = 12


class Chain(NamedTuple):
    """A leaf, and the tensors that moves, casts, views and scalings made of it one by one."""

    leaf: Facts
    links: tuple[Facts, ...]

    @property
    def steps(self) -> list[Step]:
        return [facts.step for facts in self.links if facts.step is not None]

    @property
    def end(self) -> Place:
        return self.steps[-1].place

    @property
    def at_once(self) -> bool:
        """Whether the leaf is made, or flagged, in the very expression that loses it."""
        return self.leaf.flagged is not None and self.end.holds(self.leaf.flagged)

    @property
    def rescales(self) -> bool:
        return any(step.kind == "compute" and step.name not in _COPIES for step in self.steps)

    @property
    def is_local(self) -> bool:
        """Whether a helper makes the leaf, and returns only the end of the chain."""
        flagged, statement = self.leaf.flagged, statement_at(self.end)
        if flagged is None or flagged.site is not self.end.site or not flagged.site.function:
            return False
        name = self.leaf.tensor.name if self.leaf.tensor else ""
        uses = [node for node in ast.walk(flagged.site.function) if getattr(node, "id", 0) == name]
        return len(uses) == 2 and self.end.node is getattr(statement, "value", None)

    @property
    def only_moves(self) -> bool:
        return all(step.kind in ("move", "cast") for step in self.steps)


def feeding(edge: Input) -> Facts | None:
    """What an edge carries on a path where it requires grad. A non-leaf is preferred."""
    options = [facts for facts in leaves(edge.facts) if facts.requires_grad is not False]
    return min(options, key=lambda facts: facts.leaf is not False, default=None)


def sources(step: Step) -> list[Facts]:
    """The inputs that may require grad."""
    return [facts for edge in step.inputs if (facts := feeding(edge)) is not None]


def chain_to(facts: Facts) -> Chain | None:
    """The chain that ends in a non-leaf, if nothing but such simple steps led to it."""
    links: list[Facts] = []
    while facts.leaf is False and facts.step is not None and len(links) < _LONGEST:
        step = facts.step
        inputs = sources(step)
        sure = [f for f in inputs if f.requires_grad and is_founded(f.presumed, Presumed.BATCH)]
        is_simple = step.kind in ("move", "cast", "view") or step.name in _SCALINGS
        is_simple = is_simple and not step.presumed
        # An operand that is not known may be a plain factor, such as `std`.
        if (
            not is_simple
            or len(sure) != 1
            or any(facts.step for facts in inputs if facts not in sure)
        ):
            return None
        links.insert(0, facts)
        facts = sure[0]
    # A batch that is given the flag is presumed to have been a leaf.
    is_leaf = (
        (facts.leaf or (facts.leaf is None and is_batch(facts)))
        and facts.requires_grad
        and facts.flagged is not None
    )
    return Chain(facts, tuple(links)) if links and is_leaf else None


def loses_leaf(event: Assigned) -> Chain | None:
    """The chain by which an assignment names a copy of a leaf, and leaves the leaf no name."""
    previous = event.previous.values() if event.previous else []
    for facts in event.tensor.values():
        chain = chain_to(facts)
        if chain is None or event.value is None or chain.end.node is not event.value:
            continue
        # A function that rebinds its parameter takes no name from its caller's leaf.
        is_own = chain.leaf.flagged is not None and chain.leaf.flagged.site is event.place.site
        if chain.at_once or (
            is_own and any(previou.tensor is chain.leaf.tensor for previou in previous)
        ):
            return chain
    return None
