"""`apply` is never wrong on drawn calls, and knows what everyday code needs."""

from __future__ import annotations

import os
import random
from typing import Any

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scripts.operator_table import catalogue
from scripts.operator_table.observe import call, invoke, map_tensors, tensors_in
from tests.operators.compare import all_operators, compare
from tests.operators.oracle import Experiment, Tally
from torchleaf.operators import layers
from torchleaf.operators.calls import apply, factory_keywords, is_operator, tensor_attributes
from torchleaf.operators.outcome import (
    RESULT,
    Argument,
    DtypeName,
    Operand,
    Outcome,
    Result,
    Several,
    Vague,
)
from torchleaf.operators.overrides import REFINEMENTS, REPLACEMENTS
from torchleaf.operators.signatures import constant

F = "torch.nn.functional."
MATRIX = Operand("float32", 2, True)
M, V, BATCH, IMAGE = torch.rand(3, 3), torch.rand(3), torch.rand(2, 3, 3), torch.rand(2, 3, 4, 4)
LABELS = torch.tensor([0, 2, 1])

EVERYDAY = [
    *(("Tensor." + name, call(M)) for name in ("sum", "mean", "exp", "T", "clone", "__neg__")),
    *(("Tensor." + name, call(BATCH)) for name in ("flatten", "contiguous", "norm", "argmax")),
    *((f"Tensor.__{name}__", call(M, V)) for name in ("add", "mul", "truediv", "matmul", "lt")),
    *((f"Tensor.__{name}__", call(M, 2)) for name in ("rsub", "pow", "rtruediv", "iadd", "imul")),
    *((F + name, call(M)) for name in ("relu", "gelu", "dropout", "normalize", "sigmoid")),
    *((F + name, call(M, M)) for name in ("linear", "mse_loss", "l1_loss", "cosine_similarity")),
    *((f"torch.{name}", call([M, M], dim=1)) for name in ("cat", "stack")),
    *((f"torch.{name}", call(M, dim=1)) for name in ("max", "sort", "unbind", "softmax", "std")),
    *((f"torch.{name}", call(2, 3)) for name in ("zeros", "randn", "arange", "eye")),
    ("Tensor.view", call(M, -1, 1)),
    ("Tensor.reshape", call(M, (1, 9))),
    ("Tensor.permute", call(BATCH, 2, 0, 1)),
    ("Tensor.unsqueeze", call(M, 0)),
    ("Tensor.expand", call(V, 2, 3)),
    ("Tensor.split", call(M, 1)),
    ("Tensor.chunk", call(M, 3, dim=-1)),
    ("Tensor.sum", call(LABELS, axis=0, keepdims=True)),
    ("Tensor.clamp", call(M, min=0)),
    ("Tensor.masked_fill", call(M, M > 0.5, 0.0)),
    ("Tensor.new_zeros", call(LABELS, (2, 2))),
    ("Tensor.__getitem__", call(BATCH, (slice(None), 0))),
    ("Tensor.__getitem__", call(M, LABELS)),
    ("Tensor.__setitem__", call(M, 0, V)),
    ("torch.tensor", call([[1, 2.5]])),
    ("torch.full", call((2,), 1)),
    ("torch.ones_like", call(M, dtype=torch.int32)),
    ("torch.where", call(M > 0.5, M, 0.0)),
    ("torch.einsum", call("bij,j->bi", BATCH, V)),
    ("torch.linalg.norm", call(M, dim=0)),
    ("torch.fft.fft", call(V)),
    ("torch.special.expit", call(LABELS)),
    (F + "conv2d", call(IMAGE, torch.rand(2, 3, 3, 3), padding=1)),
    (F + "max_pool2d", call(IMAGE, 2)),
    (F + "interpolate", call(IMAGE, scale_factor=2)),
    (F + "embedding", call(LABELS, M)),
    (F + "cross_entropy", call(M, LABELS, reduction="none")),
    (F + "scaled_dot_product_attention", call(IMAGE, IMAGE, IMAGE)),
    (F + "relu", call(M, inplace=True)),
    (F + "dropout", call(M, 0.5, training=False)),
]


def ask(name: str, *args: Argument, **keywords: Argument) -> Outcome:
    outcome = apply(name, args, tuple(keywords.items()), "float32")
    assert outcome is not None
    return outcome


@pytest.mark.parametrize(("name", "sample"), EVERYDAY, ids=[name for name, _ in EVERYDAY])
def test_everyday_calls_are_wholly_known(name: str, sample: Any) -> None:
    tally = Tally()
    outcome = apply(name, *sample.described(), "float32")
    Experiment(catalogue.resolve(name), sample).judge(outcome, tally, name)
    assert tally.wrong == []
    assert tally.share("dtype", "rank", "differentiable", "view", "in_place", "returns_self") == 1


def test_drawn_calls_agree_with_torch() -> None:
    names = all_operators()
    if os.environ.get("CI") != "true":
        by_hand = {*REPLACEMENTS, *REFINEMENTS}
        names = sorted({*random.Random(0).sample(names, 120), *dict(EVERYDAY), *by_hand})
    exact, vague = compare(names, seed=0, count=8)
    assert exact.wrong + vague.wrong == []
    assert exact.calls > 1500
    assert exact.share("dtype", "rank", "differentiable") > 0.93


@pytest.mark.parametrize(("name", "sample"), EVERYDAY, ids=[name for name, _ in EVERYDAY])
def test_results_are_on_the_device_claimed(name: str, sample: Any) -> None:
    outcome = apply(name, *sample.described(), "float32")
    assert outcome is not None
    # Only the arguments said to decide the device are moved; a factory follows its model.
    moved = {
        key: map_tensors(
            value, lambda t, key=key: t.to("meta" if key in outcome.same_device else "cpu")
        )
        for key, value in sample.arguments.items()
    }
    returned = invoke(catalogue.resolve(name), moved)
    devices = {t.device.type for t in tensors_in(moved[0] if returned is None else returned)}
    assert devices == {"cpu" if outcome.factory == "default" else "meta"}


@pytest.mark.parametrize("name", ["add", "mul", "maximum", "stack"])
def test_zero_dim_cpu_tensors_mix_where_claimed(name: str) -> None:
    pair = (torch.ones((), device="meta"), torch.ones(()))
    sample = call(list(pair)) if name == "stack" else call(*pair)
    try:
        mixes = invoke(getattr(torch, name), sample.arguments).is_meta
    except RuntimeError:
        mixes = False
    assert ask(f"torch.{name}", *sample.described()[0]).cpu_scalars == mixes


def test_what_backward_needs() -> None:
    assert [source.saves for source in ask("torch.mul", MATRIX, MATRIX).sources] == [(1,), (0,)]
    assert [source.saves for source in ask("torch.matmul", MATRIX, MATRIX).sources] == [(1,), (0,)]
    assert ask(F + "relu", MATRIX).sources == ((0, True, (RESULT,), True),)
    assert ask("Tensor.__add__", MATRIX, constant(1)).sources == ((0, True, (), False),)


def test_an_unknown_value_is_a_source_where_a_tensor_would_be() -> None:
    outcome = ask("Tensor.__mul__", MATRIX, Vague.ANYTHING)
    assert outcome.returns == Result(True, None, None)
    assert [source[:2] for source in outcome.sources] == [(0, True), (1, True)]
    assert [source.key for source in ask("Tensor.sum", MATRIX, Vague.ANYTHING).sources] == [0]


@pytest.mark.parametrize("dunder", sorted({*catalogue.BINARY_DUNDERS} & {*dir(torch.Tensor)}))
def test_every_python_operator_answers_for_an_unknown_operand(dunder: str) -> None:
    assert isinstance(ask(f"Tensor.{dunder}", Operand(), Vague.ANYTHING).returns, Result)


def test_an_equation_is_not_a_source() -> None:
    outcome = ask("torch.einsum", constant("ij,jk->ik"), MATRIX, MATRIX)
    assert tuple(source.key for source in outcome.sources) == outcome.same_device == (1, 2)


def test_overloads_that_disagree_on_the_form_give_no_answer() -> None:
    assert apply("torch.max", (MATRIX, Vague.ANYTHING), (), "float32") is None


def test_an_unknown_dtype_may_cut_the_graph() -> None:
    assert ask("torch.sum", MATRIX, dtype=Vague.ANYTHING).returns == Result(None, None, 0, True)
    assert ask("torch.sum", MATRIX, dtype=DtypeName("int64")).returns[:2] == (False, "int64")


def test_factories() -> None:
    made = ask("torch.randn", Vague.INT, device=Vague.ANYTHING, requires_grad=Vague.ANYTHING)
    assert made == Outcome(Result(False, "float32", 1, True), factory="default", random=True)
    assert (
        ask("torch.zeros_like", MATRIX).factory
        == ask("Tensor.new_ones", MATRIX, Vague.INT).factory
        == "like"
    )
    assert ask("torch.zeros", Vague.ANYTHING).returns == Result(False, "float32", None, True)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *(("torch.zeros", (2,)), ("torch.tensor", ([1.0],)), ("torch.rand_like", (M,))),
        *(("torch.as_tensor", ([1.0],)), ("torch.asarray", ([1.0],)), ("torch.sum", (M,))),
        *(("Tensor.new_ones", (M, 2)), ("Tensor.new_tensor", (M, 2)), ("torch.sin", (M,))),
    ],
)
def test_factory_keywords_are_those_that_torch_accepts(name: str, args: tuple[Any, ...]) -> None:
    accepted = set()
    for keyword, value in {"device": "cpu", "dtype": torch.float64, "requires_grad": True}.items():
        try:
            catalogue.resolve(name)(*args, **{keyword: value})
        except TypeError:
            continue
        accepted.add(keyword)
    assert factory_keywords(name) == accepted


def test_names() -> None:
    assert tensor_attributes() == {name for name in dir(torch.Tensor) if not name.startswith("_")}
    assert not any(map(is_operator, ("torch.nn.Linear", "keywords", "torch.nothing", "")))
    assert not any(map(layers.is_layer, (F + "relu", "attributes", "torch.nn.Sequential")))


ARGUMENTS: st.SearchStrategy[Argument] = st.recursive(
    st.sampled_from(list(Vague))
    | st.sampled_from([None, ..., True, 0, -7, 10**30, 0.5, 1j, "", "mean", b""]).map(constant)
    | st.sampled_from(["qint8", "float32"]).map(DtypeName)
    | st.builds(
        Operand,
        st.sampled_from([None, "float32", "int64", "float8_e5m2"]),
        st.sampled_from([None, 0, 1, 9]),
    ),
    lambda inner: st.builds(
        Several, st.lists(inner, max_size=3).map(tuple), st.booleans(), st.booleans()
    ),
    max_leaves=4,
)


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.lists(ARGUMENTS, min_size=4, max_size=4), st.sampled_from([None, "float32", "float16"]))
def test_odd_arguments_never_raise(drawn: list[Argument], default: str | None) -> None:
    for count in range(5):
        args = tuple(drawn[:count])
        for name in all_operators():
            assert isinstance(apply(name, args, (), default), Outcome | None)
        for name in catalogue.layer_names():
            for inputs in (drawn[-1:], drawn[-2:], drawn[-3:]):
                layer = layers.build(name, args, ())
                outcome = layers.forward(layer, tuple(inputs), (), None, None, default)
                assert isinstance(outcome, Outcome | None)
