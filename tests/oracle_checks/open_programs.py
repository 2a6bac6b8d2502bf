"""Drafts of random open programs, whose caller, model, batches and settings are in `hidden`."""

from __future__ import annotations

from random import Random

from tests.oracle_checks.programs import IMPORTS, Draft, Scope, Writer
from tests.oracle_checks.vocabulary import OPEN

CALLER = "call("
"""How the last line starts if it calls the program's code. The analysis is not shown it."""
TYPICAL = "typical"
QUIRKS = (
    *("frozen model", "model detaches", "model returns its input", "model moves its input"),
    *("caller under no_grad", "on the cpu", "helpers detach", "settings are tensors", "quiet"),
    *("integer data", "data requires grad", "data without grad", "batches on a gpu"),
)
"""The ways in which the hidden half can differ from the typical one."""

HEAD = f"""{IMPORTS}\
from tests.oracle_checks.hidden import build_criterion, build_loader, build_model, call
from tests.oracle_checks.hidden import load_config, report, schedule, smooth
device = torch.device("cuda")
dtype = torch.float64
"""
_MADE = "model = build_model()\ncriterion = build_criterion()\ncfg = load_config()"
_NET = """\
class Net(nn.Module):
    def __init__(self, model, criterion, cfg):
        super().__init__()
        self.model, self.criterion, self.cfg = model, criterion, cfg
        self.inner = nn.Linear(2, 2)
        self.weight = nn.Parameter(torch.randn(2, 2))
        self.register_buffer("scale", torch.ones(2))
        self.plain = torch.ones(2)
    def forward(self, x, target):
        model, criterion, cfg = self.model, self.criterion, self.cfg
"""
_NAMES = ("x", "target", "a", "b")


def open_draft(random: Random) -> Draft:
    """A training script, a training function, a module or a loss. One in four has branches."""
    writer = _OpenWriter(random, random.random() < 0.75, OPEN)
    writer.fixed(HEAD)
    random.choice([writer.script, writer.trainer, writer.module, writer.loss])()
    return writer.lines


class _OpenWriter(Writer):
    def script(self) -> None:
        self.fixed(_MADE + "\nloader = build_loader()")
        self.training(0)

    def trainer(self) -> None:
        self.fixed("def train(model, criterion, loader, cfg):")
        self.training(1)
        self.fixed(f"{CALLER}train)")

    def module(self) -> None:
        self.fixed(_NET)
        own = ("self.weight", "self.scale", "self.plain", "self.inner.bias")
        self.statements(2, ("self.inner(x)", "self.model(x)", "x * self.weight"), own)
        self.fixed("return a", 2)
        self.fixed(f"{CALLER}Net)")

    def loss(self) -> None:
        self.fixed("def compute_loss(model, criterion, x, target, cfg):")
        self.statements(1, ("model(x)", "x.sum(0) - target", "F.mse_loss(x, target)"))
        self.fixed("return a", 1)
        self.fixed(f"{CALLER}compute_loss)")

    def training(self, indent: int) -> None:
        if self.random.random() < 0.6:
            self.fixed("model.to(device)", indent)
        self.fixed("optimizer = torch.optim.SGD(model.parameters(), lr=0.1)", indent)
        self.fixed("for x, target in loader:", indent)
        if self.random.random() < 0.7:
            self.fixed("x, target = x.to(device), target.to(device)", indent + 1)
        self.statements(indent + 1, ("model(x.to(device))", "criterion(model(x.cuda()), x.cuda())"))

    def statements(self, indent: int, starts: tuple[str, ...], own: tuple[str, ...] = ()) -> None:
        self.fixed(f"a = {self.random.choice(starts)}", indent)
        scope = Scope(_NAMES[:3], _NAMES, indent=indent, depth=1)
        self.line(scope, "b = <expression>", "b = a * 2")
        scope = Scope(_NAMES * 2 + own, _NAMES, indent=indent, depth=1)
        self.block(scope, self.random.randint(2, 8))
        if self.random.random() < 0.7:
            # This line has no spare, so it may raise for some hidden halves and not for others.
            self.fixed(self.expand("<risk>", Scope(_NAMES, _NAMES)), indent)
