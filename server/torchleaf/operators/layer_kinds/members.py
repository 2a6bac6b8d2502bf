"""The parameters and buffers that each built-in layer registers."""

from __future__ import annotations

from collections.abc import Iterable

from torchleaf.operators.formulas import length
from torchleaf.operators.layer_kinds.use import dimensions, family
from torchleaf.operators.outcome import Argument, Member, Operand, Vague
from torchleaf.operators.signatures import NONE, Call, integer, truth

_MOST_LAYERS = 64
_WEIGHT_RANKS = {"Linear": 2, "Bilinear": 3, "PReLU": 1, "Embedding": 2, "EmbeddingBag": 2}


def members_of(name: str, call: Call) -> tuple[tuple[Member, ...], bool]:
    """The members, and whether those are all."""
    kind, settings = family(name), call.values
    if kind in ("RNN", "LSTM", "GRU"):
        return _recurrent(settings)
    if kind in ("TransformerEncoder", "TransformerDecoder", "AdaptiveLogSoftmaxWithLoss"):
        return (), False
    if kind == "Transformer":
        return _transformer(settings)
    if kind in ("TransformerEncoderLayer", "TransformerDecoderLayer"):
        # An activation that is a module may bring parameters of its own.
        plain = "activation" not in call.keys or settings["activation"] is not Vague.ANYTHING
        return (*_block("Decoder" in kind, truth(settings["bias"])),), plain
    if settings.get("_weight", NONE) != NONE or truth(settings.get("_freeze", NONE)) is not False:
        return (), False  # The table is given, or frozen, which a member cannot say.
    members = _simple(name, settings) + [
        _given(each, call)
        for each in ("weight", "pos_weight", "_random_samples")
        if each in settings
    ]
    if ".Lazy" in name:
        members = [member._replace(rank=None) for member in members]
    return tuple(members), settings.get("distance_function", NONE) == NONE


def _parameter(name: str, rank: int | None, present: bool | None = True) -> Member:
    return Member(name, True, "default", rank, present)


def _given(name: str, call: Call) -> Member:
    value = call.values[name]
    if value == NONE:
        return Member(name, False, None, None, present=False)
    if isinstance(value, Operand):
        return Member(name, False, value.dtype, value.rank, True, call.keys[name][0])
    return Member(name, False, None, None, None, call.keys[name][0])


def _both(first: bool | None, second: bool | None) -> bool | None:
    return False if False in (first, second) else first and second


def _inside(prefix: str, members: Iterable[Member]) -> list[Member]:
    return [member._replace(name=f"{prefix}.{member.name}") for member in members]


def _affine(rank: int | None, bias: bool | None) -> list[Member]:
    return [_parameter("weight", rank), _parameter("bias", 1, bias)]


def _simple(name: str, settings: dict[str, Argument]) -> list[Member]:
    kind = family(name)
    bias = truth(settings.get("bias", NONE))
    if kind in ("Conv", "ConvTranspose"):
        return _affine(dimensions(name) + 2, bias)
    if kind in _WEIGHT_RANKS:
        return _affine(_WEIGHT_RANKS[kind], bias)[: 1 + ("bias" in settings)]
    if kind == "LinearCrossEntropyLoss":
        return _inside("linear", _affine(2, bias))
    if kind.endswith("Cell"):
        weights = [_parameter(f"weight_{part}", 2) for part in ("ih", "hh")]
        return weights + [_parameter(f"bias_{part}", 1, bias) for part in ("ih", "hh")]
    if kind == "MultiheadAttention":
        # Sizes that are given may still equal `embed_dim`.
        own = integer(settings["embed_dim"])
        sizes = [settings[each] for each in ("kdim", "vdim") if settings[each] != NONE]
        known = own is not None and None not in map(integer, sizes)
        packed = not sizes or (all(integer(size) == own for size in sizes) if known else None)
        return _attention(bias, packed, truth(settings["add_bias_kv"]))
    return _norm(settings, bias) if "affine" in settings or "elementwise_affine" in settings else []


def _norm(settings: dict[str, Argument], bias: bool | None) -> list[Member]:
    rank: int | None
    if "affine" in settings:
        affine, rank = truth(settings["affine"]), 1
    else:
        affine, rank = truth(settings["elementwise_affine"]), length(settings["normalized_shape"])
    members = [_parameter("weight", rank, affine)]
    if "bias" in settings:
        members.append(_parameter("bias", rank, _both(affine, bias)))
    if "track_running_stats" in settings:
        tracks = truth(settings["track_running_stats"])
        members += [
            Member("running_mean", False, "default", 1, tracks),
            Member("running_var", False, "default", 1, tracks),
            Member("num_batches_tracked", False, "int64", 0, tracks),
        ]
    return members


def _attention(bias: bool | None, packed: bool | None, bias_kv: bool | None) -> list[Member]:
    apart = None if packed is None else not packed
    return [
        _parameter("in_proj_weight", 2, packed),
        *(_parameter(f"{part}_proj_weight", 2, apart) for part in "qkv"),
        _parameter("in_proj_bias", 1, bias),
        *(_parameter(f"bias_{part}", 3, bias_kv) for part in "kv"),
        *_inside("out_proj", _affine(2, bias)),
    ]


def _block(decodes: bool, bias: bool | None) -> list[Member]:
    members = []
    for name in ("self_attn", "multihead_attn")[: 1 + decodes]:
        members += _inside(name, _attention(bias, packed=True, bias_kv=False))
    for name in ("linear1", "linear2"):
        members += _inside(name, _affine(2, bias))
    for name in ("norm1", "norm2", "norm3")[: 2 + decodes]:
        members += _inside(name, _affine(1, bias))
    return members


def _transformer(settings: dict[str, Argument]) -> tuple[tuple[Member, ...], bool]:
    bias = truth(settings["bias"])
    members = []
    complete = True
    for half in ("encoder", "decoder"):
        count = integer(settings[f"num_{half}_layers"])
        if settings[f"custom_{half}"] != NONE or count is None or count > _MOST_LAYERS:
            complete = False
            continue
        for index in range(count):
            members += _inside(f"{half}.layers.{index}", _block(half == "decoder", bias))
        members += _inside(f"{half}.norm", _affine(1, bias))
    return tuple(members), complete


def _recurrent(settings: dict[str, Argument]) -> tuple[tuple[Member, ...], bool]:
    """An attribute that these layers lack is not None but absent, so only sure ones are listed."""
    count = integer(settings["num_layers"])
    if count is not None and count > _MOST_LAYERS:
        count = None
    bias, both_ways, projects = (truth(settings[s]) for s in ("bias", "bidirectional", "proj_size"))
    stems = ["weight_ih", "weight_hh"]
    stems += ["bias_ih", "bias_hh"] if bias else []
    stems += ["weight_hr"] if projects else []
    members = tuple(
        _parameter(f"{stem}_l{index}{direction}", 1 if stem.startswith("bias") else 2)
        for index in range(count or 1)
        for direction in (("", "_reverse") if both_ways else ("",))
        for stem in stems
    )
    return members, None not in (count, bias, both_ways, projects)
