"""The CPU time of `observe`, against that of a plain run of the same steps. It needs torch."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measures import TORCHLEAF, cost_of, verdict

TARGET = 2
MODELS = {
    "MLP of 3 tiny layers": (
        "nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))",
        "16, 8",
    ),
    "CNN of 8 layers": (
        "nn.Sequential(*[nn.Sequential(nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.ReLU())"
        " for _ in range(8)])",
        "32, 32, 40, 40",
    ),
    "Transformer of 19M parameters": (
        "nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 6)",
        "4, 128, 512",
    ),
}
# The plain run leaves without unloading torch, since an observed one does not unload it either.
SCRIPT = """\
import os, time, torch
from torch import nn
torch.set_num_threads(1)
net = {}
optimizer = torch.optim.AdamW(net.parameters())
start = time.process_time()
for _ in range(3):
    optimizer.zero_grad()
    net(torch.randn({})).square().mean().backward()
    print("trained for", time.process_time() - start, flush=True)
    optimizer.step()
os._exit(0)
"""


def timed(command: list[str], folder: Path) -> tuple[float, float]:
    """The whole command, and the training alone up to the last step."""
    cost = cost_of([*command, "train.py"], folder, (0,))
    return cost.cpu, float(re.findall(r"trained for (\S+)", cost.output)[-1])


def main(arguments: list[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args(arguments)
    observe = [*TORCHLEAF, "observe", "--python", sys.executable, "--backend", options.backend]
    worst = 0.0
    for name, model in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(SCRIPT.format(*model))
            # In turn, so that a change in load falls on both.
            rounds = [
                (*timed([sys.executable], Path(folder)), *timed(observe, Path(folder)))
                for _ in range(options.rounds)
            ]
        plain, steps, observed, observed_steps = map(median, zip(*rounds, strict=True))
        worst = max(worst, observed / plain)
        print(
            f"{name}: {plain:.2f} s plain, {observed:.2f} s observed, {observed / plain:.2f} times;"
            f" training alone {steps:.3f} s and {observed_steps:.3f} s"
        )
    return verdict("observe, to a plain run", worst, TARGET)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
