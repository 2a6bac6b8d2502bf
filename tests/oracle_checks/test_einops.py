"""What is said of the results of einops is what the real package gives."""

import pytest

from tests.oracle_checks.compare import as_draft, judge

pytest.importorskip("einops")

SOURCES = {
    "leaf": "torch.ones(2, 3, requires_grad=True)",
    "non-leaf on a GPU": "torch.ones(2, 3, requires_grad=True).cuda()",
    "plain": "torch.ones(2, 3)",
    "integers": "torch.ones(2, 3, dtype=torch.int32)",
}
CALLS = """
same = einops.rearrange(x, "a b -> a b")
turned = einops.rearrange(x, "a b -> 1 (b a)")
tiled = einops.repeat(x, "a b -> a b c", c=2)
summed = einops.reduce(x, "a b -> a", "sum")
largest = einops.reduce(x, "a b -> a", "max")
packed, shapes = einops.pack([x, x], "*")
"""


@pytest.mark.parametrize("source", SOURCES)
def test_facts_agree_with_einops(source):
    (verdict,) = judge(as_draft(f"import einops, torch\nx = {SOURCES[source]}{CALLS}"))
    assert (verdict.error, verdict.wrong) == (None, [])
    assert not [fact for fact in verdict.unknown if fact.endswith(":1 requires_grad")]
