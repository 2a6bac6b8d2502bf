"""What is presumed is said to be, and evidence from the project overrules it."""

import pytest

from tests.support import alarms, fixed, program, report
from torchleaf.views.hover import explain_bindings

LAYER = """\
import torch
class Shift(torch.nn.Module):
    def forward(self, x):
        return x.relu() + torch.ones(3)
"""
ON_CPU = "import torch\nfrom layer import Shift\nprint(Shift()(torch.ones(3)))\n"
LOSS = "import torch\ndef margin_loss(scores):\n    return (scores.abs() - torch.ones(3)).sum()\n"
UPDATE = """\
import torch
class Agent:
    def __init__(self):
        self.net = torch.nn.Linear(2, 1)
        self.opt = torch.optim.SGD(self.net.parameters(), lr=0.1)
    def update(self, x):
        self.net(x).sum().backward()
        self.opt.step()
"""


def severities(found):
    return [(one.rule, one.severity) for one in found.findings]


def test_a_presumed_finding_is_a_warning_that_says_so_and_has_a_fix():
    (found,) = alarms(LAYER)
    assert found.severity == "warning"
    assert found.message.endswith("(presuming that the module and its inputs are on a GPU)")
    assert "torch.ones(3, device=x.device)" in fixed(LAYER, unsafe=True)


def test_hover_answers_inside_a_model_that_nothing_calls():
    text = LAYER.replace("return", "y =")
    y = next(one for one in explain_bindings(report(text)) if one.name == "y")
    assert (y.is_leaf, y.requires_grad) == (None, None)
    assert y.context_lines[0].startswith("in training (presumed): not a leaf, requires grad")


@pytest.mark.parametrize(
    ("user", "is_reported"),
    [("main.py", False), ("test_layer.py", True), ("examples/small.py", True)],
)
def test_only_a_real_script_shows_that_a_module_stays_on_the_cpu(check, user, is_reported):
    found = check({user: ON_CPU, "layer.py": LAYER})
    assert severities(found) == [("device-mismatch", "warning")] * is_reported


@pytest.mark.parametrize(
    ("other", "severity"),
    [("x = 1\n", "hint"), ("import torch\ntorch.ones(1).cuda()\n", "warning")],
)
def test_a_function_needs_a_project_that_mentions_a_gpu(check, other, severity):
    found = check({"other.py": other, "losses.py": LOSS})
    assert severities(found) == [("device-mismatch", severity)]


def test_a_caller_in_another_file_may_clear_the_gradients(check):
    caller = "def run(agent, x):\n    agent.opt.zero_grad()\n    agent.update(x)\n"
    assert severities(check({"agent.py": UPDATE})) == [("missing-zero-grad", "warning")]
    assert severities(check({"run.py": caller, "agent.py": UPDATE})) == []


@pytest.mark.parametrize(
    ("wrapped", "severity"),
    [("net", "hint"), ("DDP(net)", "warning"), ("DDP(net, find_unused_parameters=True)", "hint")],
)
def test_an_unused_layer_is_a_warning_where_processes_wait_for_it(wrapped, severity):
    body = f"""
        from torch.nn.parallel import DistributedDataParallel as DDP
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.used, self.idle = nn.Linear(2, 1), nn.Linear(2, 1)
            def forward(self, x):
                return self.used(x)
        net = Net()
        net = {wrapped}
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        net(torch.ones(2)).backward()
        opt.step()
    """
    found = report(program(body))
    assert severities(found) == [("unused-parameter", severity)]
    assert "`net.idle`" in found.findings[0].message


def test_a_training_step_must_return_its_loss():
    body = """
        import lightning
        class Net(lightning.LightningModule):
            def training_step(self, batch):
                loss = self(batch).sum()
                self.log("loss", loss)
    """
    assert [one.rule for one in alarms(program(body))] == ["missing-backward"]
    assert alarms(fixed(program(body), unsafe=True)) == []
