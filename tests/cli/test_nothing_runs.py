"""`check`, `explain`, `graph` and `params` only read, whatever the project holds."""

import json
import os

from tests.cli.support import BUGGY, in_a_process
from tests.project.trees import executable, make_venv, write

NAMESAKES = "torch jedi parso libcst rich pathspec json argparse pickle signal queue random"
NETS = """
import torch

def make() -> torch.Tensor:
    return torch.ones(3)
"""
MAIN = f"""{BUGGY}
import nets, helper
t = nets.make()
t.sum().backward()
"""


def test_nothing_of_the_project_is_executed(tmp_path):
    root, marks = tmp_path / "project", tmp_path / "marks"
    marks.mkdir()

    def mark(name):
        return f"import os; os.mkdir({str(marks / name)!r})\n"

    names = [*NAMESAKES.split(), "sitecustomize", "usercustomize", "conftest", "setup", "helper"]
    modules = {f"{name}.py": mark(name) for name in names}
    make_venv(root / ".venv", {**modules, "a.pth": mark("pth"), "nets.py": mark("nets") + NETS})
    python = executable(root / ".venv/bin/python", f"#!/bin/sh\nmkdir '{marks}/python'\n")
    jedi = [1, {"path": str(root), "environment_path": str(python), "load_unsafe_extensions": True}]
    write(root, modules | {".jedi/project.json": json.dumps(jedi), "main.py": mark("main") + MAIN})
    environment = os.environ | {"VIRTUAL_ENV": str(root / ".venv")}
    environment.pop("PYTHONPATH", None)

    explained = in_a_process("explain", "main.py", cwd=root, env=environment)
    drawn = in_a_process("graph", "main.py:4", cwd=root, env=environment)
    listed = in_a_process("params", "main.py", cwd=root, env=environment)
    checked = in_a_process("check", "--jobs=2", "--fix", cwd=root, env=environment)

    assert "`t` is a" in explained.out, "jedi was not asked"
    assert "leaf lost" in drawn.out
    assert "no model" in listed.err
    assert "Fixed 1 finding in 1 file." in checked.err
    assert list(marks.iterdir()) == []
