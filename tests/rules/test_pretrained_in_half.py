"""A scaler with models that are loaded in float16. The variants show that torch raises for them."""

import pytest

from tests.support import alarms, program

TRAINING = """
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained("gpt2", torch_dtype=torch.{dtype}).cuda()
{then}
opt, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
ids = torch.ones(1, 4).long().cuda()
scaler.scale(model(ids, labels=ids).loss).backward()
scaler.step(opt)
"""


@pytest.mark.parametrize(
    ("dtype", "then", "expected"),
    [
        ("float16", "", ["half-precision-scaler"]),
        ("bfloat16", "", []),
        ("float16", "model.float()", []),
        ("float16", "model = get_peft_model(model, LoraConfig())", []),
        ("float32", "model = get_peft_model(model.half(), LoraConfig())", []),
    ],
)
def test_only_trained_float16_weights_count(dtype, then, expected):
    text = program(TRAINING.format(dtype=dtype, then=then))
    assert [finding.rule for finding in alarms(text)] == expected
