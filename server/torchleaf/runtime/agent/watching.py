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

    @property
    def lacks_grad(self) -> bool:
        return self.reached and not self.facts["has_grad"]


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
        self._nodes |= nodes
        leaves = {id(node.variable): node.variable for node in nodes if hasattr(node, "variable")}
        self._filled.update((key, leaf) for key, leaf in leaves.items() if _has_grad(leaf))
        for sighting in self._sightings:
            is_reached = id(sighting.tensor) in leaves or sighting.tensor.grad_fn in nodes
            if is_reached or not sighting.reached:
                sighting.facts, sighting.reached = _facts(sighting.tensor), is_reached

    def result(self, has_backward: bool, finished: bool) -> dict[str, Any]:
        """`has_backward` says whether the slice has a backward pass that is meant to reach it."""
        if not self._sightings:
            return {"other": self._other}
        reached = [sighting for sighting in self._sightings if sighting.reached]
        # Of several passes or calls, the one that goes wrong is the one of interest.
        chosen = next(
            (seen for seen in reached if seen.lacks_grad), (reached or self._sightings)[-1]
        )
        if not reached:
            chosen.facts = _facts(chosen.tensor)
        is_added = finished and not reached and not (has_backward and self._passes)
        if is_added and chosen.tensor.requires_grad:
            _add_backward(chosen.tensor)
            chosen.facts = _facts(chosen.tensor)
        kinds = {(seen.facts["is_leaf"], seen.facts["has_grad"]) for seen in reached}
        return {
            "tensor": chosen.facts,
            "first": chosen.first,
            "added_backward": is_added and chosen.tensor.requires_grad,
            "missed": finished and not reached and not is_added,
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
