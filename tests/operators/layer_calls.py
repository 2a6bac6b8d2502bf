"""Ways to build and call every built-in layer."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import torch

from scripts.operator_table.observe import Sample, call
from tests.operators.random_calls import restride
from torchleaf.operators import table
from torchleaf.operators.layer_kinds.use import dimensions, family
from torchleaf.operators.signatures import parse

SIZE = 4
"""Of every dimension and every count of features, so that most layers accept most inputs."""

_REQUIRED: dict[str, Any] = {
    **dict.fromkeys(("kernel_size", "num_heads", "nhead", "num_groups", "groups", "size"), 2),
    **dict.fromkeys(("upscale_factor", "downscale_factor", "num_layers", "norm_type"), 2),
    **dict.fromkeys(("padding", "dim"), 1),
    "cutoffs": [2],
    "unflattened_size": (2, 2),
}
_OPTIONAL: dict[str, tuple[Any, ...]] = {
    "p": (0, 0.5, 1),
    "dropout": (0.0, 0.5),
    "reduction": ("none", "sum"),
    "size_average": (None, False),
    "reduce": (None, False),
    "padding": (0, 1, "same"),
    "padding_mode": ("zeros", "reflect"),
    "momentum": (None, 0.5),
    "num_layers": (1, 2),
    "proj_size": (0, 2),
    "kdim": (None, SIZE),
    "vdim": (None, SIZE),
    "start_dim": (0, 1, -1),
    "dim": (0, -1),
    "mode": ("nearest", "bilinear", "sum", "max"),
    "label_smoothing": (0.0, 0.1),
    "activation": ("gelu",),
    "max_norm": (None, 1.0),
}
_ALWAYS: dict[str, dict[str, Any]] = {
    "Transformer": {"d_model": SIZE, "nhead": 2, "num_encoder_layers": 1, "num_decoder_layers": 2},
    "FractionalMaxPool": {"output_size": 2},
    "Fold": {"output_size": 3},
    **{f"Upsampl{end}": {"scale_factor": 2} for end in ("e", "ingBilinear", "ingNearest")},
}


def construction(name: str, rng: random.Random) -> Sample:
    keywords: dict[str, Any] = {}
    for parameter in parse(table.entry(name)["build"]):
        own, default = parameter.name, getattr(parameter.default, "value", None)
        if own.endswith("_layer"):
            keywords[own] = getattr(torch.nn, f"{family(name)}Layer")(SIZE, 2, SIZE)
        elif own == "dim_feedforward":
            keywords[own] = SIZE
        elif parameter.default is None and not parameter.collects:
            keywords[own] = _REQUIRED.get(own, SIZE)
        elif rng.random() < 0.6:
            continue
        elif own in ("weight", "pos_weight"):
            keywords[own] = torch.rand(SIZE)
        elif isinstance(default, bool) and own != "_freeze":
            keywords[own] = not default
        elif own in _OPTIONAL:
            keywords[own] = rng.choice(_OPTIONAL[own])
    return call(**keywords | _ALWAYS.get(family(name), {}))


def inputs(name: str, rng: random.Random, dtype: torch.dtype) -> Sample:
    kind = family(name)
    rank = dimensions(name) + rng.randint(1, 2) if dimensions(name) else rng.randint(1, 4)
    if kind.startswith(("Transformer", "Multihead", "RNN", "LSTM", "GRU")):
        rank = rng.randint(2, 3) - kind.endswith("Cell")

    def floats(rank: int = rank) -> torch.Tensor:
        return restride(rng, torch.rand([SIZE] * rank, dtype=dtype))

    def labels(rank: int = rank - 1) -> torch.Tensor:
        return torch.randint(1, SIZE, [SIZE] * rank)

    def state() -> Any:
        hidden = floats() if kind.endswith("Cell") else floats()[:1].clone()
        return rng.choice((None, (hidden, hidden.clone()) if "LSTM" in kind else hidden))

    classify = ("NLLLoss", "CrossEntropyLoss", "MultiMarginLoss", "LinearCrossEntropyLoss")
    special: dict[str, Callable[[], Sample]] = {
        **dict.fromkeys(
            (*classify, "AdaptiveLogSoftmaxWithLoss"), lambda: call(floats(), labels())
        ),
        **dict.fromkeys(("Embedding", "EmbeddingBag"), lambda: call(labels(rank))),
        **{
            stem + end: lambda: call(floats(), state())
            for stem in ("RNN", "LSTM", "GRU")
            for end in ("", "Cell")
        },
        "MultiLabelMarginLoss": lambda: call(floats(), labels(rank)),
        "CosineEmbeddingLoss": lambda: call(floats(), floats(), floats(rank - 1)),
        "MaxUnpool": lambda: call(floats(), labels(rank)),
        "CTCLoss": lambda: call(floats(3), labels(2), [SIZE] * SIZE, [1] * SIZE),
        "MultiheadAttention": lambda: call(
            *(floats() for _ in range(3)),
            need_weights=rng.random() < 0.7,
            average_attn_weights=rng.random() < 0.5,
            attn_mask=rng.choice((None, floats(2))),
        ),
    }
    if kind in special:
        return special[kind]()
    required = [each for each in parse(table.entry(name)["forward"]) if each.default is None]
    return call(*(floats() for _ in required))
