"""What building and calling a built-in `torch.nn` layer or loss does."""

from __future__ import annotations

from functools import lru_cache

from torchleaf.operators import table
from torchleaf.operators.layer_kinds import composite, functional
from torchleaf.operators.layer_kinds.members import members_of
from torchleaf.operators.layer_kinds.use import LayerUse, family
from torchleaf.operators.outcome import Argument, Keywords, Layer, Outcome
from torchleaf.operators.signatures import bind


@lru_cache(maxsize=1024)
def is_layer(name: str) -> bool:
    return name.startswith("torch.nn.") and table.has(name) and "build" in table.entry(name)


@lru_cache(maxsize=4096)
def build(name: str, args: tuple[Argument, ...], keywords: Keywords) -> Layer:
    """Arguments that do not fit the constructor give an incomplete layer with no settings."""
    if name == "torch.nn.Identity":
        args, keywords = (), ()  # It accepts anything, and keeps none of it.
    call = bind(table.entry(name)["build"], args, keywords) if is_layer(name) else None
    if call is None:
        return Layer(name, (), False, ())
    members, complete = members_of(name, call)
    return Layer(name, members, complete, tuple(call.values.items()))


@lru_cache(maxsize=16384)
def forward(
    layer: Layer,
    args: tuple[Argument, ...],
    keywords: Keywords,
    training: bool | None,
    own_dtype: str | None,
    default_dtype: str | None,
) -> Outcome | None:
    """`args` are the inputs alone. None if they do not fit, or the form of the result is open."""
    if not is_layer(layer.name):
        return None
    signatures = table.entry(layer.name)
    call = bind(signatures["forward"], args, keywords)

    settings = dict(layer.settings)
    if call is None or not (settings or layer.complete):
        return None
    use = LayerUse(layer, settings, call, training, own_dtype, default_dtype)
    return composite.FORWARDS.get(family(layer.name), functional.forward)(use)
