"""What is an error, and what Accelerate's options change."""

import pytest

from tests.support import alarms, program

HELPER = (
    "def show(values):\n    return np.asarray(values)\nshow(torch.ones(3, requires_grad=True))\n"
)


@pytest.mark.parametrize(("more", "severity"), [("", "error"), ("show([1, 2])\n", "warning")])
def test_an_error_holds_for_every_caller(more, severity):
    assert [finding.severity for finding in alarms(program(HELPER + more))] == [severity]


# From Accelerate's source, since the tests do not install it.
@pytest.mark.parametrize(
    ("options", "prepare", "count"),
    [
        ("", "prepare(net)", 1),
        ("cpu=True", "prepare(net)", 0),
        ("device_placement=False", "prepare(net)", 0),
        ("", "prepare(net, device_placement=[False])", 0),
        ("", "prepare_model(net, device_placement=False)", 0),
        ("device_placement=False", "prepare(net, device_placement=[True])", 1),
    ],
)
def test_where_accelerate_puts_a_model(options, prepare, count):
    body = (
        f"from accelerate import Accelerator\nnet = nn.Linear(3, 1)\n"
        f"net = Accelerator({options}).{prepare}\nnet(torch.ones(3))\n"
    )
    assert len(alarms(program(body))) == count


@pytest.mark.parametrize(("block", "count"), [("accumulate(net)", 0), ("autocast()", 1)])
def test_zero_grad_may_do_nothing_while_accelerate_accumulates(block, count):
    body = f"""
        from accelerate import Accelerator
        helper, net = Accelerator(gradient_accumulation_steps=2), nn.Linear(3, 1)
        net, solver = helper.prepare(net, torch.optim.SGD(net.parameters(), lr=0.1))
        with helper.{block}:
            helper.backward(net(torch.ones(3, device=helper.device)).sum())
            solver.zero_grad()
        net.weight.grad.norm()
    """
    assert len(alarms(program(body.rstrip(" ")))) == count
