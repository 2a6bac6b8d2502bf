"""What hover says inside and after a transform is what torch says."""

import pytest

from tests import oracle
from tests.support import program, report
from torchleaf.views.hover import explain_bindings

CALLS = [
    "torch.func.grad(f)(start)",
    "torch.func.grad_and_value(f)(start)[1]",
    "torch.func.jacrev(f)(start)",
    "torch.func.jacfwd(f)(start)",
    "torch.func.hessian(f)(start)",
    "torch.func.vjp(f, start)[0]",
    "torch.func.jvp(f, (start,), (torch.ones(3),))[1]",
    "torch.vmap(f)(start)",
    "torch.vmap(torch.func.grad(f))(start)",
    "torch.autograd.functional.jacobian(f, start)",
    "torch.autograd.functional.jacobian(f, start, create_graph=True)",
    "torch.autograd.functional.hessian(f, start)",
    "torch.autograd.functional.vjp(f, start)[1]",
    "torch.autograd.functional.hvp(f, start, torch.ones(3))[1]",
]
BODY = """
RESULT = {{}}
w = torch.ones(3, requires_grad=True)
start = torch.ones(3, requires_grad={tracked})
def f(x):
    given = x
    cube = x**3
    outer = w * 2
    RESULT["given"] = given.is_leaf, given.requires_grad
    RESULT["cube"] = cube.is_leaf, cube.requires_grad
    RESULT["outer"] = outer.is_leaf, outer.requires_grad
    return cube.sum()
with torch.set_grad_enabled({records}):
    result = {call}
RESULT["result"] = result.is_leaf, result.requires_grad
"""


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("tracked", "records"), [(False, True), (True, True), (True, False)])
@pytest.mark.torch
def test_flags_agree_with_torch(call, tracked, records):
    text = program(BODY.format(call=call, tracked=tracked, records=records))
    said = {one.name: (one.is_leaf, one.requires_grad) for one in explain_bindings(report(text))}
    ran = oracle.run(text, gpu=False)
    assert ran.error is None
    for name, flags in ran.result.items():
        assert all(ours in (None, real) for ours, real in zip(said[name], flags, strict=True)), name
    if not tracked:
        assert list(said["cube"]) == ran.result["cube"]
