"""The half of an open program that torch runs and the analysis never sees.

It is typical, but for the quirks that the command line names.
"""

from __future__ import annotations

import inspect
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn


def _has(quirk: str) -> bool:
    return quirk in sys.argv


def _device() -> str:
    return "cpu" if _has("on the cpu") else "cuda"


class _Model(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if _has("model returns its input"):
            return x
        if _has("model moves its input"):
            return super().forward(x.to(self.weight)).cpu()
        return super().forward(x).detach() if _has("model detaches") else super().forward(x)


def build_model() -> nn.Module:
    return _Model(2, 2, device=_device()).requires_grad_(not _has("frozen model"))


def build_criterion() -> Any:
    def criterion(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        loss = (output - target).pow(2).mean()
        return loss.detach() if _has("helpers detach") else loss

    return criterion


def smooth(x: torch.Tensor) -> torch.Tensor:
    return x.detach() if _has("helpers detach") else x * 0.5


def report(x: torch.Tensor) -> None:
    if _has("helpers detach") and x.is_leaf:
        x.requires_grad_(False)


def _number() -> float | torch.Tensor:
    is_tensor = _has("settings are tensors")
    return (
        torch.tensor(0.5, dtype=torch.float64, device="cuda").requires_grad_() if is_tensor else 0.5
    )


def schedule() -> float | torch.Tensor:
    return _number()


def load_config() -> SimpleNamespace:
    return SimpleNamespace(scale=_number(), steps=2, verbose=not _has("quiet"))


def _data(device: str, requires_grad: bool) -> torch.Tensor:
    if _has("integer data"):
        return torch.ones(2, 2, dtype=torch.int64, device=device)
    requires_grad = _has("data requires grad") or (requires_grad and not _has("data without grad"))
    return torch.rand(2, 2, device=device, requires_grad=requires_grad)


def build_loader() -> list[tuple[torch.Tensor, torch.Tensor]]:
    device = "cuda" if _has("batches on a gpu") else "cpu"
    return [(_data(device, False), _data(device, False)) for _ in range(2)]


def _activation() -> torch.Tensor:
    data = _data(_device(), True)
    return data if _has("data requires grad") else data.clone()


_ARGUMENTS = {
    "model": build_model,
    "criterion": build_criterion,
    "loader": build_loader,
    "cfg": load_config,
    "x": _activation,
    "target": lambda: _data(_device(), False),
}


def _arguments(function: Any) -> list[Any]:
    return [_ARGUMENTS[name]() for name in inspect.signature(function).parameters]


def call(unit: Any) -> None:
    """Runs a function or a module's `forward`, and backward from what it returns."""
    if isinstance(unit, type):
        unit = (
            unit(*_arguments(unit)).to(_device()).requires_grad_(not _has("frozen model")).forward
        )
    arguments = _arguments(unit)
    with torch.no_grad() if _has("caller under no_grad") else nullcontext():
        result = unit(*arguments)
    if result is not None and result.requires_grad:
        result.sum().abs().backward()
