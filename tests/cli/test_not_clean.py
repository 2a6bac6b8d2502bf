"""What was not checked does not pass as clean."""

import sys
from pathlib import Path

import pytest

from tests.cli.support import BUGGY, MAKE, USE
from tests.lsp.editor import NEEDS_JEDI, install_trainer
from torchleaf.children import Child
from torchleaf.project.inference import process


@pytest.mark.parametrize(
    ("named", "expected"),
    [([], "exp/train.py"), (["best.py", "exp/train.py"], "exp/train.py"), (["best.py"], "best.py")],
)
def test_a_linked_script_imports_what_lies_beside_its_target(project, check, named, expected):
    train = "import torch\nfrom maker import make\nw = make().cuda()\n" + USE
    maker = "import torch\ndef make():\n    return torch.ones(3, requires_grad=True)\n"
    project({"exp/train.py": train, "exp/maker.py": maker, "maker.py": "make = print\n"})
    Path("best.py").symlink_to("exp/train.py")
    assert check(*named).found == [(expected, "non-leaf-grad")]


def test_a_linked_module_keeps_its_package(project, check):
    project({"common/use.py": "from .maker import w\n" + USE, "p/maker.py": MAKE})
    Path("p/use.py").symlink_to("../common/use.py")
    assert [rule for _, rule in check("p").found] == ["non-leaf-grad"]


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("select = []", [], "torchleaf.toml: 'select' is empty, so no rule would run"),
        ('select = ["graph-cut"]\nignore = ["graph-cut"]', [], "torchleaf.toml: every selected"),
        ('select = ["graph-cut"]', ["--ignore=graph-cut"], "command line: every selected rule"),
        ("", ["--select=zero-gradient"], "command line: only `observe` has the selected rules"),
    ],
)
def test_a_run_of_no_rules_is_refused(project, check, settings, options, message):
    project({"a.py": BUGGY, "torchleaf.toml": settings})
    result = check(*options)
    assert result.status == 2 and message in result.err
    assert check("--select=non-leaf-grad").status == 1


def test_the_death_of_jedi_is_told(project, check, tmp_path, monkeypatch):
    project({"a.py": NEEDS_JEDI})
    command = [sys.executable, "-S", "-c", "raise MemoryError"]
    monkeypatch.setattr(process, "_start", lambda: Child(command, listen=True))
    told = check("--python", install_trainer(tmp_path)).err
    assert "warning: a.py: some types are unknown" in told and "jedi's process" in told
    assert "Every call was followed" not in told


def test_the_working_folder_may_be_gone(project, check, tmp_path, monkeypatch):
    project({"a.py": NEEDS_JEDI})
    python = install_trainer(tmp_path)
    Path("gone").mkdir()
    monkeypatch.chdir("gone")
    (tmp_path / "gone").rmdir()
    path = str(tmp_path / "a.py")
    assert check("--python", python, path).found == [(path, "discarded-move")]
