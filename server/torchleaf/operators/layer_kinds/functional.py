"""Layers whose forward pass is one operator, called with their settings and members."""

from __future__ import annotations

import re

from torchleaf.operators import calls as operators
from torchleaf.operators.layer_kinds.use import SELF, LayerUse, dimensions, family
from torchleaf.operators.merging import map_results
from torchleaf.operators.outcome import (
    RESULT,
    Argument,
    Key,
    Member,
    Operand,
    Outcome,
    Source,
    Vague,
)
from torchleaf.operators.signatures import NONE, constant, truth

# The operators whose name is not the layer's, in snake case.
_OPERATORS = {
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "cross_entropy",
    "CrossMapLRN": "local_response_norm",
    "KLDivLoss": "kl_div",
    "LeakyReLU": "leaky_relu",
    "LinearCrossEntropyLoss": "linear_cross_entropy",
    "LogSigmoid": "logsigmoid",
    "MultiLabelMarginLoss": "multilabel_margin_loss",
    "MultiLabelSoftMarginLoss": "multilabel_soft_margin_loss",
    **dict.fromkeys(("Upsample", "UpsamplingBilinear", "UpsamplingNearest"), "interpolate"),
    **{name: name.lower() for name in ("ReLU", "ReLU6", "PReLU", "RReLU", "SiLU")},
}
_PAD_MODES = {
    "CircularPad": "circular",
    "ConstantPad": "constant",
    "ReflectionPad": "reflect",
    "ReplicationPad": "replicate",
    "ZeroPad": "constant",
}


def _operator(name: str) -> str:
    kind = family(name)
    if kind in ("Flatten", "Unflatten"):
        return f"torch.{kind.lower()}"
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind).lower()
    plain = "torch.nn.functional." + ("pad" if kind in _PAD_MODES else _OPERATORS.get(kind, words))
    sized = f"{plain}{dimensions(name)}d"
    return sized if operators.is_operator(sized) else plain


def _options(use: LayerUse) -> dict[str, Argument]:
    """The layer's settings and mode, under the names that its operator gives them."""
    kind, settings = family(use.layer.name), use.settings
    training = Vague.BOOL if use.training is None else constant(use.training)
    options = {**settings, "training": training}
    if kind in _PAD_MODES:
        options.update(pad=settings["padding"], mode=constant(_PAD_MODES[kind]))
    elif kind in ("BatchNorm", "InstanceNorm"):
        tracks = truth(settings["track_running_stats"])
        own_statistics = training if tracks else Vague.BOOL if tracks is None else constant(True)
        options.update(training=own_statistics, use_input_stats=own_statistics)
        del options["momentum"]  # The layer replaces None by a number.
    elif kind.endswith("AlphaDropout"):
        del options["inplace"]  # Accepted, and never passed on.
    elif kind == "Unflatten":
        options["sizes"] = settings["unflattened_size"]
    elif kind == "UpsamplingBilinear":
        options.update(mode=constant("bilinear"), align_corners=constant(True))
    elif kind == "Softmax" and dimensions(use.layer.name):
        options["dim"] = constant(-3)
    elif kind.startswith(("AvgPool", "MaxPool", "MaxUnpool")) and settings["stride"] == NONE:
        options["stride"] = settings["kernel_size"]
    elif kind in ("Conv", "ConvTranspose"):
        # Their sizes change no fact, and their padding may be done beforehand.
        return {}
    options.pop("dtype", None)
    return options


def _as_argument(member: Member, use: LayerUse) -> Argument:
    if not member.present:
        return Vague.ANYTHING if member.present is None else NONE
    if member.given is not None:
        return Operand(use.own_dtype, member.rank)
    lazy_linear = use.layer.name == "torch.nn.LazyLinear" and member.name == "weight"
    # Weights of more dimensions may have been made channels-last.
    contiguous = member.rank == 1 or None
    return Operand(use.own_dtype, 2 if lazy_linear else member.rank, contiguous)


def forward(use: LayerUse) -> Outcome | None:
    name, kind = _operator(use.layer.name), family(use.layer.name)
    if not operators.is_operator(name) or use.settings.get("distance_function", NONE) != NONE:
        return None
    accepted = operators.parameter_names(name)
    members = {member.name.replace(".", "_"): member for member in use.layer.members}
    if kind.startswith("Embedding") and not members:
        members = {"weight": Member("weight", True, None, 2)}
    given = _options(use) | {each: _as_argument(member, use) for each, member in members.items()}
    keys: dict[Key, Key] = {RESULT: RESULT, **dict.fromkeys(members, SELF)}
    for position, (each, value) in enumerate(use.call.values.items()):
        if each in use.call.keys:
            parameter = each if position else accepted[0]
            given[parameter], keys[parameter] = value, use.call.keys[each][0]
    keywords = tuple((each, given[each]) for each in accepted if each in given)
    outcome = operators.apply(name, (), keywords, use.default_dtype)
    if outcome is None:
        return None
    outcome = _rename(outcome, keys, members)
    if _reworks_input(use):
        # The operator then sees a copy or a view of the input, and its own result is not returned.
        sources = tuple(
            source._replace(saves=tuple(key for key in source.saves if key == SELF))
            for source in outcome.sources
        )
        returns = map_results(outcome.returns, lambda result: result._replace(contiguous=None))
        outcome = outcome._replace(returns=returns, sources=sources)
    return outcome


def _reworks_input(use: LayerUse) -> bool:
    kind = family(use.layer.name)
    if kind == "Conv":
        padding = use.settings["padding"]
        pads = use.settings["padding_mode"] != constant("zeros")
        return pads or padding in (constant("same"), Vague.ANYTHING)
    return kind in ("InstanceNorm", "CrossMapLRN")


def _rename(outcome: Outcome, keys: dict[Key, Key], members: dict[str, Member]) -> Outcome:
    """Restates an operator's outcome in terms of the layer's inputs and "self"."""
    # Saving "self" is to mean the main weight, whatever else is saved.
    saved_keys = {each: key for each, key in keys.items() if key != SELF or each == "weight"}

    def renamed(source: Source) -> Source:
        saves = tuple(saved_keys[each] for each in source.saves if each in saved_keys)
        return source._replace(key=keys[source.key], saves=saves)

    sources = {source.key: renamed(source) for source in outcome.sources if source.key in keys}
    listed = [source for source in sources.values() if source.key != SELF]
    parameters = [
        each
        for each, member in members.items()
        if member.is_parameter and member.present is not False
    ]
    if parameters and parameters[0] in sources:
        sure = all(each in sources and sources[each].sure for each in parameters)
        listed.append(sources[parameters[0]]._replace(sure=sure))
    placed = [
        keys[each]
        for each in outcome.same_device
        if each in keys and (each not in members or members[str(each)].present)
    ]
    return outcome._replace(
        sources=tuple(listed),
        same_device=tuple(dict.fromkeys(placed)),
        cpu_scalars=outcome.cpu_scalars and SELF not in placed,
    )
