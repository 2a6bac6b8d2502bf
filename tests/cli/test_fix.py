"""`--fix` and `--diff`."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli.support import BUGGY, CLEAN, MAKE, USE, notebook
from torchleaf.cli.checking import checker

# Its only fix changes the keys of `state_dict`.
UNREGISTERED = """\
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(2, 2)]

    def forward(self, x):
        return self.layers[0](x)
"""


def test_fix_rewrites_the_file_and_reports_what_is_left(project, check):
    project({"a.py": BUGGY, "b.py": CLEAN})
    assert check("--fix") == (
        0,
        b"[]\n",
        "fixed: a.py\nFixed 1 finding in 1 file.\nFound no errors or warnings in 2 files.\n"
        "Every call was followed.\n",
    )
    assert 'device="cuda"' in Path("a.py").read_text()


def test_fix_keeps_a_notebooks_other_cells(project, check):
    before = notebook(None, MAKE, USE)
    project({"a.ipynb": before})
    assert check("--fix").status == 0
    after = Path("a.ipynb").read_text()
    fixed = "".join(json.loads(after)["cells"][1]["source"])
    assert after == notebook(None, fixed, USE) != before


def test_hints_are_fixed_only_when_selected(project, check):
    project({"a.py": MAKE})
    assert "can be fixed" not in check("--fix", "--min-severity=hint").err
    assert Path("a.py").read_text() == MAKE
    check("--fix", "--select=lost-leaf")
    assert Path("a.py").read_text() != MAKE


def test_unsafe_fixes_must_be_asked_for(project, cli):
    project({"a.py": UNREGISTERED})
    left = cli("check", "--fix")
    assert (left.status, Path("a.py").read_text()) == (1, UNREGISTERED)
    assert "= unsafe fix: " in left.out
    assert "1 can be fixed with `--fix --unsafe-fixes`." in left.err
    assert "`--unsafe-fixes` may fix more" in cli("check", "--diff").err
    assert cli("check", "--fix", "--unsafe-fixes").status == 0


def test_a_finding_that_a_fix_in_another_file_cures_is_not_left(project, check):
    project({"a.py": "from maker import w\n" + USE, "maker.py": BUGGY})
    assert check("--fix")[:2] == (0, b"[]\n")


def test_a_file_that_cannot_be_written_keeps_its_finding(project, check):
    project({"a.py": BUGGY, "b.py": BUGGY})
    Path("a.py").chmod(0o444)
    result = check("--fix")
    assert (result.status, result.found) == (2, [("a.py", "non-leaf-grad")])
    assert "error: a.py: not fixed: the file is read-only\nFixed 1 finding in 1 file." in result.err


def test_a_file_that_changes_meanwhile_is_left_alone(project, check, monkeypatch):
    project({"a.py": BUGGY})
    fix_all = checker.fix_all

    def while_the_user_saves(*arguments, **more):
        project({"a.py": CLEAN})
        return fix_all(*arguments, **more)

    monkeypatch.setattr(checker, "fix_all", while_the_user_saves)
    result = check("--fix")
    assert (result.status, Path("a.py").read_text()) == (2, CLEAN)
    assert "changed after it was read" in result.err


def test_piped_text_is_fixed_onto_stdout(project, cli):
    project({"a.py": BUGGY})
    fixed = cli("check", "--fix", "--stdin-filename=a.py", stdin=BUGGY.encode())
    assert (fixed.status, Path("a.py").read_text()) == (0, BUGGY)
    cli("check", "--fix")
    assert fixed.out == Path("a.py").read_text()
    # An editor replaces its buffer with the output, so even unreadable text must come back.
    for data in (CLEAN.encode(), b"\xff\xfe"):
        assert cli("check", "--fix", "-", stdin=data).data == data


@pytest.mark.skipif(os.name == "nt" and not shutil.which("git"), reason="needs git")
def test_diff_writes_nothing_and_applies_as_a_patch(project, cli):
    data = f"# coding: latin-1\n# é\n{BUGGY}".rstrip().replace("\n", "\r\n").encode("latin-1")
    for name in ("a b.py", "fixed.py"):
        Path(name).write_bytes(data)
    diff = cli("check", "--diff", "--fix", "a b.py")
    assert (diff.status, diff.err) == (1, "Would fix 1 finding in 1 file.\n")
    assert Path("a b.py").read_bytes() == data
    subprocess.run(["git", "apply", "-p0"], input=diff.data, check=True, capture_output=True)
    cli("check", "--fix", "fixed.py")
    assert Path("a b.py").read_bytes() == Path("fixed.py").read_bytes() != data
    assert cli("check", "--diff") == (0, b"", "Nothing would change.\n")


def test_diff_shows_a_notebook_by_cell(project, cli):
    project({"a.ipynb": notebook(None, MAKE, USE)})
    lines = cli("check", "--diff").out.splitlines()
    assert lines[:3] == ["--- a.ipynb:cell2", "+++ a.ipynb:cell2", "@@ -1,3 +1,3 @@"]
    assert f"-{MAKE.splitlines()[2]}" in lines


def test_a_diff_for_reading_shows_escapes_as_text(project, cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    project({"a.py": f"# \x1b[2J\n{BUGGY}"})
    out = cli("check", "--diff").out
    assert " # \\x1b[2J\n" in out
    assert "\x1b[32m+w = " in out


@pytest.mark.parametrize("target", ["shared/a.py", "repo/old/a.py", "repo/ignored.py"])
def test_a_link_in_a_folder_is_written_only_if_it_is_named(project, cli, target):
    settings = {"repo/torchleaf.toml": 'exclude = ["old"]', "repo/.gitignore": "ignored.py"}
    project({target: BUGGY, **settings})
    Path("repo/link.py").symlink_to(Path(target).resolve())
    assert cli("check", "--diff", "repo").out == ""
    result = cli("check", "--fix", "repo")
    assert (result.status, Path(target).read_text()) == (1, BUGGY)
    assert "repo/link.py: not fixed: it links to" in result.err
    result = cli("check", "--fix", "repo", "repo/link.py")
    assert f"fixed: repo/link.py, a link to {Path(target).resolve()}\n" in result.err
    assert Path(target).read_text() != BUGGY


def test_a_file_is_fixed_under_its_own_name_and_settings(project, cli):
    project({"exp/a.py": BUGGY, "old/b.py": BUGGY, "old/torchleaf.toml": 'select = ["graph-cut"]'})
    Path("best.py").symlink_to("exp/a.py")
    Path("first.py").symlink_to("old/b.py")
    assert cli("check", "--fix").err.startswith("fixed: exp/a.py\nFixed 1 finding in 1 file.")
    assert Path("old/b.py").read_text() == BUGGY


def test_ctrl_c_leaves_every_changed_file_named(project, cli, monkeypatch):
    project(dict.fromkeys(["a.py", "b.py", "c.py"], BUGGY))
    replace = os.replace

    def interrupted(old, new):
        replace(old, new)
        if new.endswith("b.py"):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(os, "replace", interrupted)
    assert cli("check", "--fix") == (130, b"", "fixed: a.py\nfixed: b.py\n")
    unchanged = {path.name: path.read_text() == BUGGY for path in Path().iterdir()}
    assert unchanged == {"a.py": False, "b.py": False, "c.py": True}


@pytest.mark.parametrize("name", ["old/deep/new.py", "link.py"])
def test_force_exclude_holds_for_piped_text(project, cli, check, name):
    project({"torchleaf.toml": 'exclude = ["old/"]', "old/a.py": BUGGY})
    Path("link.py").symlink_to("old/a.py")
    piped, data = f"--stdin-filename={name}", BUGGY.encode()
    assert check(piped, stdin=data).status == 1
    assert check("--force-exclude", piped, stdin=data) == (0, b"[]\n", "")
    assert cli("check", "--fix", "--force-exclude", piped, stdin=data) == (0, data, "")
    assert check("--force-exclude", "--stdin-filename=new.py", stdin=data).status == 1
