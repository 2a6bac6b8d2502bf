"""Layers that are more than one operator."""

from __future__ import annotations

from collections.abc import Callable

from torchleaf.operators.layer_kinds.use import SELF, LayerUse, family
from torchleaf.operators.merging import Returned
from torchleaf.operators.outcome import Group, Key, Operand, Outcome, Result, Source, Vague
from torchleaf.operators.signatures import NONE, possible_tensors, truth


def _keys(use: LayerUse, *names: str) -> tuple[Key, ...]:
    call = use.call
    holding = [name for name in names if any(possible_tensors(call.values.get(name, NONE)))]
    return tuple(key for name in holding for key in call.keys[name])


def _operand(use: LayerUse, name: str) -> Operand:
    value = use.call.values[name]
    return value if isinstance(value, Operand) else Operand()


def _like(use: LayerUse, name: str) -> Result:
    """These layers refuse an input of any dtype but their own."""
    tensor = _operand(use, name)
    return Result(True, use.own_dtype or tensor.dtype, tensor.rank)


def _outcome(
    use: LayerUse, returns: Returned, inputs: tuple[str, ...], sure: bool = True
) -> Outcome:
    """The gradient reaches the inputs, and may reach a mask of floats."""
    keys = _keys(use, *inputs)
    masks = _keys(use, *(name for name in use.call.values if name.endswith("mask")))
    return Outcome(
        returns,
        (
            *(Source(key, frees=True) for key in keys),
            Source(SELF, sure, frees=True if sure else None),
            *(Source(key, sure=False) for key in masks),
        ),
        random=use.training is not False and truth(use.settings.get("dropout", NONE)) is not False,
        same_device=(*keys, SELF),
    )


def _identity(use: LayerUse) -> Outcome:
    tensor = use.call.values["input"]
    if not isinstance(tensor, Operand):
        return Outcome(Vague.ANYTHING, returns_self=True)
    (key,) = use.call.keys["input"]
    return Outcome(
        Result(True, tensor.dtype, tensor.rank, tensor.contiguous),
        (Source(key, frees=False),),
        returns_self=True,
        same_device=(key,),
    )


def _cell(use: LayerUse) -> Outcome:
    state = _like(use, "input")
    paired = family(use.layer.name) == "LSTMCell"
    return _outcome(use, Group((state, state)) if paired else state, ("input", "hx"))


def _recurrent(use: LayerUse) -> Outcome:
    state = _like(use, "input")
    # A packed sequence in gives a packed sequence out.
    output = state if isinstance(use.call.values["input"], Operand) else Vague.ANYTHING
    final = Group((state, state)) if family(use.layer.name) == "LSTM" else state
    # After a single step, the cell state does not depend on the projection.
    sure = truth(use.settings["proj_size"]) is False
    outcome = _outcome(use, Group((output, final)), ("input", "hx"), sure)
    if output is Vague.ANYTHING:
        # The batch sizes of a packed sequence stay on the CPU.
        return outcome._replace(same_device=(*_keys(use, "hx"), SELF))
    return outcome._replace(
        sources=(outcome.sources[0]._replace(saves=(SELF,)), *outcome.sources[1:])
    )


def _attention(use: LayerUse) -> Outcome:
    output = _like(use, "query")
    weights: Result | Vague = Vague.ANYTHING
    if truth(use.call.values["need_weights"]):
        averaged = truth(use.call.values["average_attn_weights"])
        rank = None if averaged is None or output.rank is None else output.rank + (not averaged)
        # The weights depend on neither the values nor the output projection.
        weights = Result(None, output.dtype, rank)
    return _outcome(use, Group((output, weights)), ("query", "key", "value"))


def _transformer(use: LayerUse) -> Outcome | None:
    if any(use.settings.get(f"custom_{half}", NONE) != NONE for half in ("encoder", "decoder")):
        return None
    main = "tgt" if "tgt" in use.call.values else "src"
    # A stack copies whichever layer it is given, which need not use all of its parameters.
    stack = "num_layers" in use.settings
    outcome = _outcome(use, _like(use, main), ("src", "tgt", "memory"), sure=not stack)
    return outcome._replace(random=use.training is not False) if stack else outcome


def _adaptive_softmax(use: LayerUse) -> Outcome:
    """Only the clusters that the targets fall in get a gradient."""
    rows = _like(use, "input_")
    output = rows._replace(rank=_operand(use, "target_").rank)
    returns = Group((output, rows._replace(rank=0)), fields=("output", "loss"))
    return _outcome(use, returns, ("input_",), sure=False)


FORWARDS: dict[str, Callable[[LayerUse], Outcome | None]] = {
    "Identity": _identity,
    "MultiheadAttention": _attention,
    "AdaptiveLogSoftmaxWithLoss": _adaptive_softmax,
    **dict.fromkeys(("RNN", "LSTM", "GRU"), _recurrent),
    **dict.fromkeys(("RNNCell", "LSTMCell", "GRUCell"), _cell),
    **dict.fromkeys(
        (
            f"Transformer{part}"
            for part in ("", "Encoder", "Decoder", "EncoderLayer", "DecoderLayer")
        ),
        _transformer,
    ),
}
