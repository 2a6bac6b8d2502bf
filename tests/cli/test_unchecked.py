"""What was not read does not pass as clean."""

import pytest

from tests.cli.support import BUGGY, CLEAN, notebook
from torchleaf.analysis.resolver import Isolated
from torchleaf.check.report import examine, unchecked_code
from torchleaf.cli import formats
from torchleaf.project.settings import Settings
from torchleaf.source.text import Source

BROKEN = CLEAN + 'print "done"\n'
FOUND = [("a.py", "unchecked-code")]


def unread(text):
    return [finding.span.text for finding in unchecked_code(Source("a.py", text), Settings())]


@pytest.mark.parametrize("name", formats.NAMES)
def test_every_format_has_the_finding(project, cli, name):
    project({"a.py": BROKEN})
    result = cli("check", f"--output-format={name}")
    assert result.status == 1
    assert "this code does not parse, so it was not checked" in result.out


def test_a_notebook_has_it_in_the_cell(project, check):
    project({"a.ipynb": notebook("import torch", None, "x = 1\ny = # your code")})
    [found] = check().json
    assert (found["rule"], found["cell"], found["line"]) == ("unchecked-code", 3, 2)


def test_it_is_selected_and_ignored_like_any_rule(project, check):
    project({"a.py": BUGGY + 'print "done"\n'})
    assert check("--select=unchecked-code").found == FOUND
    assert check("--ignore=unchecked-code").found == [("a.py", "non-leaf-grad")]
    project({"a.py": BROKEN, "torchleaf.toml": '[severity]\nunchecked-code = "hint"'})
    assert check().status == 0


@pytest.mark.parametrize(
    "form", ["ignore", "ignore[unchecked-code]", "ignore-file[unchecked-code]"]
)
def test_a_comment_silences_it_and_counts_as_used(project, check, form):
    project({"a.py": f'{CLEAN}print "done"  # torchleaf: {form}\n'})
    assert check("--min-severity=hint").found == []


def test_it_outlasts_a_fix(project, check):
    project({"a.py": BUGGY + 'print "done"\n'})
    assert check("--fix").found == FOUND


def test_neighbouring_lines_are_one_finding():
    assert unread("import torch\nprint 1\nprint 2\nx = 1\nprint 3\n") == [
        "print 1\nprint 2",
        "print 3",
    ]


@pytest.mark.parametrize(
    ("line", "uses_torch"),
    [
        ("import os, torch", True),
        ("\ufeffimport torch.nn as nn", True),
        ("from torchvision import models", True),
        ("import pytorch_lightning as pl", True),
        ("from transformers import (", True),
        ("try: import torch\nexcept ImportError: pass", True),
        ("from common import *\nx = torch.ones(1)", True),
        ("import numpy  # import torch", False),
        ("'''\nimport torch\n'''", False),
        ("from game import torch", False),
        ("player.torch.light()", False),
    ],
)
def test_only_a_file_that_uses_torch_has_it(line, uses_torch):
    assert bool(unread(f"{line}\n\nprint 1\n")) == uses_torch


def test_a_file_past_a_limit_has_it_for_editors_and_is_an_error_in_check(project, check):
    deep = "x = " + " + ".join("a" * 300) + "\n"
    [finding] = unchecked_code(Source("a.py", CLEAN + deep), Settings())
    assert "limit of 200 levels" in finding.message
    assert finding.span.text == "import torch"
    assert unread(deep) == []
    assert unread(f"# torchleaf: ignore-file[unchecked-code]\n{CLEAN}{deep}") == []
    project({"a.py": CLEAN + deep})
    assert check().status == 2


def test_a_report_leaves_it_out_so_that_typing_does_not_show_it():
    assert examine(Source("a.py", BROKEN), Settings(), Isolated()).findings == []
