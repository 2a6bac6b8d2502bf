"""jedi's process runs nothing of the user's, and nothing that happens to it does harm."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.project.trees import SITE, executable, make_venv, write
from torchleaf.children import Child
from torchleaf.project.inference import process
from torchleaf.project.workspace import Workspace
from torchleaf.source.text import Source

NETS = "import torch\nclass A(torch.nn.Module): ...\nclass B(A): ...\nclass C(A): ...\n"

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses signals")


@pytest.fixture
def children(monkeypatch):
    started = []
    start = process._start

    def recording():
        started.append(start())
        return started[-1]

    monkeypatch.setattr(process, "_start", recording)
    return started


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(str(make_venv(tmp_path / "env", {"nets.py": NETS, "bar.py": "x = 1"})))
    yield workspace
    workspace.close()


def test_most_names_need_no_child(workspace, children):
    resolver = workspace.resolver(Source("a.py", ""))
    for name in ("missing.Net", "os.path.join", "bar.x", "nets", "numpy.linalg.norm"):
        assert resolver.installed(name) is None
    assert resolver.installed("numpy.zeros") == ("function", ("numpy.ndarray",))
    assert children == []


@posix_only
def test_the_child_may_die_or_hang(workspace, children, monkeypatch):
    resolver = workspace.resolver(Source("a.py", ""))
    first = resolver.installed("nets.A")
    children[0].kill()
    assert workspace.resolver(Source("b.py", "")).installed("nets.A") is first
    assert resolver.installed("nets.B").kind == "class"

    children[1].send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(process, "TIMEOUT_SECONDS", 0.1)
        assert resolver.unanswered == set()
        assert resolver.installed("nets.A.forward") is None
        assert resolver.unanswered == {"timed out"}
    assert resolver.installed("nets.C").kind == "class"

    workspace.close()
    assert resolver.installed("nets.D") is None
    assert [child.returncode is None for child in children] == [False] * 3


def test_a_child_that_always_dies_gives_none(workspace, monkeypatch):
    command = [sys.executable, "-S", "-c", "print(end='[')"]
    monkeypatch.setattr(process, "_start", lambda: Child(command))
    assert workspace.resolver(Source("a.py", "")).installed("nets.A") is None


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


# It starts as `python -m torchleaf` does, with the working folder first on its path.
PARENT = """
import ast, json, os, subprocess, sys
from torchleaf.project.workspace import Workspace
from torchleaf.source.text import Source
source = Source("train.py", "import model, nets, gi, fast\\n(model.Net(), gi.x, fast.x)")
items = source.parsed.tree.body[-1].value.elts
sys.path.insert(0, os.getcwd())
os.environ["PYTHONPATH"] = os.getcwd()
workspace = Workspace()
resolver = workspace.resolver(source)
answers = [resolver.installed("nets.A"), *(resolver.type_of(source, item) for item in items)]
child = workspace._answers._process._child.pid
print(json.dumps([answers, child, "jedi" in sys.modules]), flush=True)
os._exit(0)
"""


def test_nothing_is_executed_and_the_child_ends_with_its_parent(tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()
    root = tmp_path / "repo"

    def mark(name):
        return f"import os; os.mkdir({str(marks / name)!r})\n"

    namesakes = "jedi parso torchleaf torch numpy numpydoc colorama gi json typing tokenize zlib"
    modules = {f"{name}.py": mark(name) for name in namesakes.split()}
    modules |= {"sitecustomize.py": mark("site"), "usercustomize.py": mark("user")}
    make_venv(root / ".venv", {**modules, "a.pth": mark("pth"), "nets.py": mark("nets") + NETS})
    python = executable(root / ".venv/bin/python", f"#!/bin/sh\nmkdir '{marks}/python'\n")
    settings = {"path": ".", "environment_path": str(python), "load_unsafe_extensions": True}
    write(root, {**modules, ".jedi/project.json": json.dumps([1, settings])})
    write(
        root, {"model.py": mark("model") + "from nets import A as Net\n", "conftest.py": mark("c")}
    )
    write(root / ".venv" / SITE, {"fast.so": "not a library"})

    unset = ("VIRTUAL_ENV", "CONDA_PREFIX")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    done = subprocess.run(
        [sys.executable, "-I", "-c", PARENT], cwd=root, env=variables, capture_output=True
    )
    assert done.stderr == b""
    answers, child, imported_jedi = json.loads(done.stdout)
    lineage = ["nets.A", "torch.nn.Module"]
    assert answers == [["class", lineage], ["instance", lineage], None, None]
    assert list(marks.iterdir()) == []
    assert not imported_jedi

    deadline = time.monotonic() + 10
    while is_running(child) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_running(child)
