"""The editors and the package under test, and what happens when one is missing."""

import os
import platform
import shutil
import sys
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Where `.ci/editors` installs what Debian does not have.
TOOLS = Path(os.environ.get("TORCHLEAF_TOOLS") or Path.home() / ".cache" / "torchleaf-tools")
REQUIRED = bool(os.environ.get("TORCHLEAF_REQUIRE_EDITORS"))

BUGGY = """\
import torch

w = torch.randn(3, requires_grad=True).cuda()
loss = (w * w).sum()
loss.backward()
print(w.grad)
"""
FIXED = BUGGY.replace("(3, requires_grad=True).cuda()", "(3).cuda().requires_grad_()")
MODEL = """\
import torch
from torch import nn

net = nn.ModuleDict({"<img src=x>": nn.Linear(2, 2), "head": nn.Linear(2, 1)})
solver = torch.optim.SGD(net.parameters())
hidden = net["<img src=x>"](torch.ones(2)).detach()
net["head"](hidden).backward()
solver.step()
"""
SCRIPT = """\
import os, sys, time
import torch

net = torch.nn.Linear(3, 2)
solver = torch.optim.SGD(net.parameters())
while True:
    solver.zero_grad()
    out = getattr(torch, sys.argv[1], torch.tanh)(net(torch.ones(5, 3)))
    out.sum().backward()
    open("pid", "w").write(str(os.getpid()))
    solver.step()
    time.sleep(600 * (sys.argv[1] == "never ends"))
"""


def missing(what: str) -> NoReturn:
    reason = f"{what} (see docs/editors.md)"
    if REQUIRED:
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def program(name: str, environment: str) -> Path:
    """From its folder under TOOLS, or else from PATH."""
    found = shutil.which(name, path=TOOLS / environment / "bin") or shutil.which(name)
    if found is None:
        missing(f"{name} is not installed")
    return Path(found)


def package() -> Path:
    """This machine's .vsix. One that is older than its sources would test the past."""
    if sys.platform != "linux":
        missing("the tests in VS Code run only on Linux")
    machine = "arm64" if platform.machine() == "aarch64" else "x64"
    path = ROOT / "dist" / f"torchleaf-linux-{machine}.vsix"
    if not path.exists():
        missing("the .vsix is not built")
    sources = [*ROOT.glob("server/**/*.py"), *ROOT.glob("vscode-client/**/*.*")]
    is_stale = max(source.stat().st_mtime for source in sources) > path.stat().st_mtime
    # Where the editors are required, the package has just been built.
    if is_stale and not REQUIRED:
        missing("the .vsix is older than its sources")
    return path
