"""The probe runs the real packages, and keeps them from writing and from training to the end."""

from importlib.util import find_spec

import pytest

from tests.probe.probing import report_on, run
from torchleaf.runtime.probe.slicing.slicer import make_slice
from torchleaf.runtime.probe.slicing.target import target_at

LIGHTNING = """\
import lightning, torch
class Net(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.scale = torch.nn.Parameter(torch.ones(width))  # here
    def training_step(self, batch, index):
        return (self.scale * batch * self.hparams.width).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
loader = torch.utils.data.DataLoader(torch.ones(4, 5))
lightning.Trainer(max_epochs=10**9, devices=2, strategy="ddp").fit(Net(5), loader)
"""
HYDRA = """\
import accelerate, hydra, torch
@hydra.main(config_path=".", config_name="settings", version_base=None)
def main(settings):
    accelerator = accelerate.Accelerator()
    scale = torch.ones(settings.width, device=accelerator.device, requires_grad=True)  # here
    accelerator.backward(scale.sum())
main()
"""


@pytest.mark.parametrize(
    ("package", "program"), [("lightning", LIGHTNING), ("hydra", HYDRA)], ids=["lightning", "hydra"]
)
def test_the_framework_runs(tmp_path, package, program):
    if not find_spec(package):
        pytest.skip("needs the `frameworks` extra")
    (tmp_path / "settings.yaml").write_text("width: 5")
    (tmp_path / "main.py").write_text(program)
    report = report_on(tmp_path / "main.py")
    target = target_at(report, program.index("scale ="))
    result = run(make_slice(report, target, lambda name: True, {}))
    assert result.status == "observed", result.summary
    facts = [result.tensor[key] for key in ("has_grad", "device", "shape")]
    assert facts == [True, "cuda:0", [5]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["main.py", "settings.yaml"]
