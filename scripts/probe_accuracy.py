"""Compares the probe with a real run, at every assignment of a tensor in some training projects.

Each project is a folder with a `train.py`. It is run whole on one simulated GPU, with a recorder
around each assignment. The interpreter needs the packages that the projects import.
"""

from __future__ import annotations

import argparse
import ast
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from torchleaf.cli.single import observed
from torchleaf.project.workspace import Workspace
from torchleaf.runtime.probe.attempts import Options
from torchleaf.runtime.probe.result import Result
from torchleaf.runtime.probe.slicing.slicer import installed_in, make_slice
from torchleaf.runtime.probe.slicing.target import target_at
from torchleaf.runtime.probe.verdict import probe
from torchleaf.runtime.runner import Runner

Facts = dict[str, Any]

# A tensor's facts are taken where it is assigned, and again after the first backward pass that
# gives it a gradient, or else at the end.
_RECORDER = """\
import atexit, json, warnings, torch
seen = []

def facts(t):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return dict(
            is_leaf=t.is_leaf, requires_grad=t.requires_grad, has_grad=t.grad is not None,
            device=str(t.device), dtype=str(t.dtype)[6:], shape=list(t.shape),
            grad_fn=t.grad_fn and type(t.grad_fn).__name__,
        )

def record(place, value):
    if isinstance(value, torch.Tensor):
        seen.append([place, value, facts(value)])
    return value

def backward(*args, original=torch.autograd.backward, **kwargs):
    original(*args, **kwargs)
    for row in seen:
        if not row[2]["has_grad"]:
            row[2] = facts(row[1])

def write():
    with open(RESULT, "w") as file:
        json.dump([[place, facts] for place, _, facts in seen], file)

torch.autograd.backward = backward
atexit.register(write)
"""


def _instrument(path: Path) -> None:
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name | ast.Attribute):
            place = ast.Constant(f"{path.name}:{node.lineno}:{node.targets[0].end_col_offset}")
            recorder = ast.parse("__import__('recorder').record", mode="eval").body
            node.value = ast.Call(recorder, [place, node.value], [])
    path.write_text(ast.unparse(tree))


def real_run(project: Path, python: str) -> dict[str, list[Facts]]:
    with tempfile.TemporaryDirectory() as scratch:
        copy, result = shutil.copytree(project, Path(scratch, "copy")), Path(scratch, "facts")
        for path in copy.glob("*.py"):
            _instrument(path)
        (copy / "recorder.py").write_text(f"RESULT = {str(result)!r}\n{_RECORDER}")
        command = [sys.executable, "-m", "torchleaf", "run", "--python", python, "--gpus", "1"]
        ran = subprocess.run([*command, "train.py"], cwd=copy, capture_output=True, text=True)
        if ran.returncode:
            sys.exit(f"{project} does not run:\n{ran.stderr}")
        truth: dict[str, list[Facts]] = {}
        for place, facts in json.loads(result.read_text()):
            truth.setdefault(place, []).append(facts)
    return truth


def probed(project: Path, place: str, python: str, runner: Runner) -> Result:
    name, line, column = place.split(":")
    path = str(project / name)
    with closing(Workspace(python)) as workspace, observed(path, python) as report:
        offset = report.source.line_starts[int(line) - 1] + int(column) - 1
        target = target_at(report, offset)
        assert target is not None, place
        piece = make_slice(report, target, installed_in(workspace.environment(path, None)), {})
    return probe(piece, runner, Options("simulated", seconds=300))


def judge(result: Result, truth: list[Facts]) -> str:
    """An answer is usable if it says whether the tensor is a leaf, requires grad and gets one."""
    if result.status != "observed" or result.tensor is None:
        return "contradicted" if result.status == "raised" else "no answer"
    stated = {key: value for key, value in result.tensor.items() if value is not None}
    if not any(all(facts[key] == value for key, value in stated.items()) for facts in truth):
        return "contradicted"
    return "usable" if {"is_leaf", "requires_grad", "has_grad"} <= stated.keys() else "no answer"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="+", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="try every Nth tensor")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    with closing(Runner(options.python)) as runner:
        for project in filter(Path.is_dir, options.projects):
            truth = real_run(project, options.python)
            for place in list(truth)[:: options.every]:
                result = probed(project.absolute(), place, options.python, runner)
                counts[verdict := judge(result, truth[place])] += 1
                print(f"{verdict}: {project.name}/{place}", flush=True)
                if verdict != "usable":
                    print(f"  {result.summary}\n  {result.notes}\n  {result.tensor}")
                    print(f"  A real run: {truth[place][-1]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return int(counts["contradicted"] > 0 or counts["usable"] < 0.8 * counts.total())


if __name__ == "__main__":
    sys.exit(main())
