"""What takes the place of data and pretrained models. Shown slices carry a copy of this file."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch


class StandIn:
    batch, size = 2, 8
    gpu = "cuda"
    # Where models and labels are made, and where floating-point inputs are.
    place = input_place = "cpu"
    # A second run sets this, to find out which facts merely come from the stand-ins.
    varied = False

    @classmethod
    def tensor(cls, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        if not (dtype.is_floating_point or dtype.is_complex):
            return torch.zeros(shape, dtype=dtype, device=cls.place)
        return torch.rand(shape, dtype=dtype, device=cls.input_place, requires_grad=cls.varied)

    @classmethod
    def argument(cls, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Unlike data, an argument need not be a leaf."""
        return cls.tensor(*shape, dtype=dtype).clone()

    @classmethod
    def array(cls, *shape: int, dtype: torch.dtype = torch.float32) -> Any:
        import numpy

        return numpy.random.rand(*shape).astype(str(dtype).rpartition(".")[2])

    @classmethod
    def memmap(cls, path: Any, dtype: Any = "uint8", *_: Any, shape: Any = None, **__: Any) -> Any:
        """Zeros, which are good as token ids."""
        import numpy

        return numpy.zeros(shape or cls.size << 14, dtype)

    @classmethod
    def function(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        first = next(
            tensor for tensor in (*args, *kwargs.values()) if isinstance(tensor, torch.Tensor)
        )
        return first.detach() if cls.varied else first.clone()

    @classmethod
    def loss(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        return cls.function(*args, **kwargs).clone().sum()

    class Tokens(dict[str, torch.Tensor]):
        def __init__(self) -> None:
            self["input_ids"] = StandIn.tensor(StandIn.batch, StandIn.size, dtype=torch.int64)

        def to(self, device: Any) -> StandIn.Tokens:
            self["input_ids"] = self["input_ids"].to(device)
            return self

    class Model(torch.nn.Module):
        """Takes any batch. A layer that is assigned to it becomes its head."""

        in_features = out_features = 512

        def __init__(self) -> None:
            super().__init__()
            weight = torch.ones(1, device=StandIn.place)
            self.weight = torch.nn.Parameter(weight, requires_grad=not StandIn.varied)

        def __getattr__(self, name: str) -> Any:
            if name in ("fc", "head", "classifier") and name not in self._modules:
                return StandIn.Model()
            return super().__getattr__(name)

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            x = next(
                tensor for tensor in (*args, *kwargs.values()) if isinstance(tensor, torch.Tensor)
            )
            # The real model need not pass gradients back to its input.
            x = torch.atleast_1d(x.detach() if StandIn.varied else x)
            x = x.reshape(len(x), -1).float().mean(1, keepdim=True) * self.weight
            for head in self.children():
                layers = [layer for layer in head.modules() if isinstance(layer, torch.nn.Linear)]
                if layers:
                    return head(x.expand(-1, layers[0].in_features))
            out = x.expand(-1, 1000).clone()
            if "input_ids" in kwargs:  # The models of transformers name their outputs.
                return SimpleNamespace(logits=out, last_hidden_state=out[:, None], loss=out.mean())
            return out
