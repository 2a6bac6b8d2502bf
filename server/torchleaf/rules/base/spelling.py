"""Near misses of `requires_grad`."""

from __future__ import annotations

import re

from torchleaf.analysis.core.events import OddAttribute
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.rule import Evidence

_KIN = re.compile(r"re?q[uier]{1,5}[sd]{0,2}_{0,2}gr?a?d(s|ients?)?_?", re.IGNORECASE)


def is_like_requires_grad(name: str) -> bool:
    return _KIN.fullmatch(name) is not None


def misspelt_flag(evidence: Evidence, facts: Facts) -> Place | None:
    """Where the flag was misspelt on this tensor, or on one that it came from."""
    events = [
        e for e in evidence.so_far(OddAttribute) if e.tensor and is_like_requires_grad(e.name)
    ]
    tensors = {other.tensor for other in upstream(facts)} if events else set()
    return next((event.place for event in events if event.tensor in tensors), None)
