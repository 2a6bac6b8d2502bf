"""Notes what torch says of the probed tensor, each time that the slice comes to it."""

from __future__ import annotations

import warnings
from typing import Any

import torch

_MOST_SIGHTINGS = 200


def _has_grad(tensor: torch.Tensor) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch warns of the very thing that is asked.
        return tensor.grad is not None


def _facts(tensor: torch.Tensor) -> dict[str, Any]:
    return {
        "is_leaf": tensor.is_leaf,
        "requires_grad": tensor.requires_grad,
        "has_grad": _has_grad(tensor),
        "grad_fn": type(tensor.grad_fn).__name__ if tensor.grad_fn else None,
        "device": str(tensor.device),
        "dtype": str(tensor.dtype).rpartition(".")[2],
        "shape": list(tensor.shape),
    }


class _Sighting:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.first = self.facts = _facts(tensor)
        self.reached = False
        """Whether a backward pass has gone through it."""


class Watch:
    def __init__(self, through_grad: bool) -> None:
        self._through_grad = through_grad
        self._sightings: list[_Sighting] = []
        self._other: str | None = None
        self._passes = 0
        self._nodes: set[Any] = set()
        self._filled: dict[int, torch.Tensor] = {}
        backward = torch.autograd.backward

        def watched_backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
            nodes = _graph(tensors if isinstance(tensors, (list, tuple)) else [tensors])
            try:
                backward(tensors, *args, **kwargs)
            finally:
                self._after_backward(nodes)

        torch.autograd.backward = watched_backward

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            self._other = type(value).__name__
            return value
        sighting = _Sighting(value)
        sighting.reached = id(value) in self._filled or value.grad_fn in self._nodes
        if id(value) in self._filled and not self._through_grad:
            sighting.facts = {**sighting.facts, "has_grad": True}  # It may since have been cleared.
        self._sightings[_MOST_SIGHTINGS:] = [sighting]
        return value

    def _after_backward(self, nodes: set[Any]) -> None:
        self._passes += 1
        # Only the latest are kept, as a loop may go on for thousands of passes.
        self._nodes = nodes | self._nodes if self._passes < _MOST_SIGHTINGS else nodes
        leaves = {id(node.variable): node.variable for node in nodes if hasattr(node, "variable")}
        self._filled.update((key, leaf) for key, leaf in leaves.items() if _has_grad(leaf))
        # A read of `.grad` sees what is there at that moment, whatever comes later.
        for sighting in () if self._through_grad else self._sightings:
            is_reached = id(sighting.tensor) in leaves or sighting.tensor.grad_fn in nodes
            if is_reached or not sighting.reached:
                sighting.facts, sighting.reached = _facts(sighting.tensor), is_reached

    def result(self, adds_backward: bool) -> dict[str, Any]:
        if not self._sightings:
            return {"other": self._other}
        counted = [seen for seen in self._sightings if seen.reached or self._through_grad]
        # Of several passes or calls, the one that goes wrong is the one of interest.
        lacking = (seen for seen in counted if not seen.facts["has_grad"])
        trained = [seen for seen in self._sightings if seen.facts["requires_grad"]]
        chosen = next(lacking, (counted or trained or self._sightings)[-1])
        is_added = adds_backward and not counted and chosen.tensor.requires_grad
        passes = self._passes
        if is_added:
            _add_backward(chosen.tensor)
        if not counted:
            chosen.facts = _facts(chosen.tensor)
        kinds = {(seen.facts["is_leaf"], seen.facts["has_grad"]) for seen in counted}
        return {
            "tensor": chosen.facts,
            "first": chosen.first,
            "added_backward": is_added,
            "retains_grad": chosen.tensor.retains_grad,
            "passes": passes,
            "reached": bool(counted),
            "varies": len(kinds) > 1,
        }


def _graph(roots: Any) -> set[Any]:
    pending: list[Any] = [
        root.grad_fn or torch.autograd.graph.get_gradient_edge(root).node
        for root in roots
        if isinstance(root, torch.Tensor) and root.requires_grad
    ]
    nodes = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [following for following, _ in node.next_functions]
    return nodes


def _add_backward(tensor: torch.Tensor) -> None:
    """It stops at the tensor, as the graph behind it may have been freed."""
    with torch.enable_grad():
        loss = tensor.abs().sum() if tensor.is_complex() else tensor.sum()
    if tensor.is_leaf:
        loss.backward()
    else:
        torch.autograd.grad(loss, tensor)
