"""What runs of torch cannot tell the generator, because it turns on the arguments' values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torchleaf.operators.outcome import Outcome
from torchleaf.operators.overrides import indexing, literals, products, shapes
from torchleaf.operators.signatures import Call

REPLACEMENTS: dict[str, tuple[str, Callable[[Call, str | None], Outcome | None]]] = {
    "Tensor.__getitem__": ("self:tensor index:any", indexing.get_item),
    "Tensor.__setitem__": ("self:tensor index:any value:any", indexing.set_item),
    "torch.tensor": ("data:any * dtype:dtype?=None", literals.tensor),
    "Tensor.new_tensor": ("self:tensor data:any dtype:dtype?=None", literals.new_tensor),
    **{
        f"torch.atleast_{rank}d": ("input:tensor", partial(shapes.at_least, rank))
        for rank in (1, 2, 3)
    },
}
"""Operators written wholly by hand: a signature, and a function of the call and default dtype."""


def _both(name: str) -> tuple[str, str]:
    return f"torch.{name}", f"Tensor.{name}"


def _recorded(outcome: Outcome, call: Call) -> Outcome:
    """For operators whose result joins the graph, though no run of backward gets through them."""
    return outcome._replace(sources=tuple(source._replace(sure=True) for source in outcome.sources))


REFINEMENTS: dict[str, Callable[[Outcome, Call], Outcome]] = {
    **dict.fromkeys(_both("flatten"), shapes.flatten),
    **dict.fromkeys((*_both("reshape"), *_both("ravel"), "Tensor.reshape_as"), shapes.reshape),
    **dict.fromkeys((*_both("squeeze"), "Tensor.squeeze_", "torch.squeeze_copy"), shapes.squeeze),
    **dict.fromkeys(_both("unflatten"), shapes.unflatten),
    **dict.fromkeys(
        (*_both("matmul"), "torch.linalg.matmul", "Tensor.__matmul__", "Tensor.__rmatmul__"),
        products.matmul,
    ),
    **{f"torch.nn.functional.dropout{rank}d": shapes.channel_dropout for rank in (1, 3)},
    **dict.fromkeys((*_both("adjoint"), "Tensor.H", "Tensor.mH"), shapes.adjoint),
    **dict.fromkeys(
        (
            *_both("floor_divide"),
            *_both("heaviside"),
            *(f"Tensor.__{side}floordiv__" for side in ("", "r", "i")),
        ),
        _recorded,
    ),
    "torch.cartesian_prod": shapes.cartesian_prod,
    "Tensor.contiguous": shapes.contiguous,
    "Tensor.sum_to_size": shapes.sum_to_size,
    "Tensor.view": shapes.view,
    "torch.einsum": products.einsum,
    "torch.tensordot": products.tensordot,
    "torch.nn.functional.linear": products.linear,
    "torch.nn.functional.linear_cross_entropy": products.linear_cross_entropy,
}
"""Corrections to generated outcomes."""
