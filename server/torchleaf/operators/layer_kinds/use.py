"""One call of a layer."""

from __future__ import annotations

import re
from typing import NamedTuple

from torchleaf.operators.outcome import Argument, Layer
from torchleaf.operators.signatures import Call

SELF = "self"


class LayerUse(NamedTuple):
    layer: Layer
    settings: dict[str, Argument]
    call: Call
    training: bool | None
    own_dtype: str | None
    default_dtype: str | None


def family(name: str) -> str:
    """ "Conv" for "torch.nn.LazyConv2d"."""
    return re.sub(r"^torch\.nn\.(Lazy|Sync)?|\dd$", "", name)


def dimensions(name: str) -> int:
    """2 for "torch.nn.Conv2d", and 0 for a layer with no such suffix."""
    return int(name[-2]) if re.search(r"\dd$", name) else 0
