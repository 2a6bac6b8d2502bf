"""`build` and `forward` against the real layers."""

from __future__ import annotations

import random
from collections.abc import Iterator

import pytest
import torch

from scripts.operator_table import build, catalogue
from scripts.operator_table.observe import Sample, dtype_name, invoke
from tests.operators import layer_calls
from tests.operators.oracle import Experiment, Tally, blur
from torchleaf.operators import layers
from torchleaf.operators.outcome import Group, Layer, Operand, Result, Vague
from torchleaf.operators.signatures import constant

ROUNDS = 10
MATRIX = Operand("float32", 2, True)


@pytest.fixture(autouse=True)
def quiet() -> Iterator[None]:
    with build.quiet_torch():
        yield


def built(name: str, rng: random.Random) -> Iterator[tuple[torch.nn.Module, Sample]]:
    torch.default_generator.manual_seed(0)
    for _ in range(ROUNDS * 20):
        sample = layer_calls.construction(name, rng)
        try:
            yield invoke(catalogue.resolve_layer(name), sample.arguments), sample
        except (ValueError, AssertionError):
            continue  # The settings drawn do not go together.


def described(name: str, sample: Sample, rng: random.Random) -> tuple[Layer, Layer]:
    _, keywords = sample.described()
    vaguer = tuple((keyword, blur(value, rng)) for keyword, value in keywords)
    return layers.build(name, (), keywords), layers.build(name, (), vaguer)


@pytest.mark.parametrize("name", catalogue.layer_names())
def test_members_are_those_that_torch_registers(name: str) -> None:
    rng = random.Random(name)
    for _, (module, sample) in zip(range(ROUNDS), built(name, rng), strict=False):
        parameters = dict(module.named_parameters())
        real = parameters | dict(module.named_buffers())
        for layer in described(name, sample, rng):
            listed = {member.name for member in layer.members if member.present is not False}
            assert not layer.complete or real.keys() <= listed, layer
            for member in layer.members:
                assert member.present in (None, member.name in real), (member, layer)
                if member.name in real:
                    tensor = real[member.name]
                    assert member.is_parameter == (member.name in parameters)
                    assert member.rank is None or member.rank == tensor.dim(), member
                    dtype = "float32" if member.dtype == "default" else member.dtype
                    assert dtype in (None, dtype_name(tensor.dtype)), member


@pytest.mark.parametrize("name", catalogue.layer_names())
def test_forward_agrees_with_torch(name: str) -> None:
    rng = random.Random(name)
    exact, vague = Tally(), Tally()
    for module, sample in built(name, rng):
        dtype, training = rng.choice(("float32", "float64")), rng.random() < 0.6
        module.to(getattr(torch, dtype)).train(training)
        inputs = layer_calls.inputs(name, rng, getattr(torch, dtype))
        if ".Lazy" in name and not initialises(module, inputs):
            continue
        experiment = Experiment(module, inputs)
        if not experiment.works():
            continue
        args, keywords = inputs.described()
        layer, vaguer = described(name, sample, rng)
        question = (layer, args, keywords, training, dtype, "float32")
        experiment.judge(layers.forward(*question), exact, repr(question))
        blurred = (
            vaguer,
            tuple(blur(argument, rng) for argument in args),
            tuple((keyword, blur(argument, rng)) for keyword, argument in keywords),
            *(rng.choice((None, known)) for known in question[3:]),
        )
        experiment.judge(layers.forward(*blurred), vague, f"{blurred}, which was {question}")
        if exact.calls == ROUNDS // (3 if "Transformer" in name else 1):
            break
    assert exact.wrong + vague.wrong == []
    assert exact.known["dtype"] and exact.known["rank"]


def initialises(module: torch.nn.Module, inputs: Sample) -> bool:
    try:
        invoke(module, inputs.arguments)
    except (RuntimeError, TypeError, ValueError):
        return False
    return True


def test_linear_needs_its_input_for_the_weight_and_its_weight_for_the_input() -> None:
    layer = layers.build("torch.nn.Linear", (Vague.ANYTHING, Vague.ANYTHING), ())
    outcome = layers.forward(layer, (MATRIX,), (), None, "float32", "float32")
    assert outcome is not None
    assert [source[:3] for source in outcome.sources] == [
        (0, True, ("self",)),
        ("self", True, (0,)),
    ]
    assert outcome.same_device == (0, "self")


def test_a_layer_gives_its_own_dtype_to_an_unknown_input() -> None:
    for name in ("Linear", "Conv2d", "GRUCell"):
        sizes = (constant(2),) * (3 if name == "Conv2d" else 2)
        layer = layers.build(f"torch.nn.{name}", sizes, ())
        outcome = layers.forward(layer, (Vague.ANYTHING,), (), None, "float64", None)
        assert outcome is not None
        assert outcome.returns == Result(True, "float64", None), name
        assert all(source.sure for source in outcome.sources)


@pytest.mark.parametrize(("training", "same"), [(True, False), (False, True), (None, None)])
def test_dropout_hands_back_its_input_in_eval_mode(
    training: bool | None, same: bool | None
) -> None:
    layer = layers.build("torch.nn.Dropout", (), ())
    outcome = layers.forward(layer, (MATRIX,), (), training, None, "float32")
    assert outcome is not None
    assert outcome.returns_self is same


def test_an_lstm_may_be_given_a_packed_sequence() -> None:
    layer = layers.build("torch.nn.LSTM", (constant(2), constant(2)), ())
    outcome = layers.forward(layer, (Vague.ANYTHING,), (), True, "float32", "float32")
    state = Result(True, "float32", None)
    assert outcome is not None
    assert outcome.returns == Group((Vague.ANYTHING, Group((state, state))))


@pytest.mark.parametrize("name", ["torch.nn.Linear", "torch.nn.Sequential", "torch.sin", ""])
def test_a_layer_that_cannot_be_built_has_no_answers(name: str) -> None:
    layer = layers.build(name, (), (("nonsense", Vague.INT),))
    assert layer == Layer(name, (), False, ())
    assert layers.forward(layer, (MATRIX,), (), True, None, None) is None
