"""What `check` reports, and how it ends."""

import os
import sys

import pytest

from tests.cli.support import BUGGY, CLEAN, MAKE, USE, Terminal, notebook
from tests.project.trees import make_venv
from torchleaf.cli.checking import batch, checker

RAISES = "import torch\nw = torch.ones(3, requires_grad=True)\ntorch.optim.SGD([w * 2], lr=1)\n"
MAKER = "import torch\n\ndef make():\n    return torch.ones(3, requires_grad=True).cuda()\n"
USER = "from maker import make\nw = make()\n" + USE


def test_a_clean_project(project, check):
    project({"a.py": CLEAN})
    assert check() == (
        0,
        b"[]\n",
        "Found no errors or warnings in 1 file.\nEvery call was followed.\n",
    )


def test_json(project, check):
    project({"src/a.py": BUGGY})
    result = check()
    (finding,) = result.json
    expected = {"path": os.path.join("src", "a.py"), "cell": None, "line": 3, "column": 5}
    expected |= {"end_line": 3, "end_column": 49, "rule": "non-leaf-grad", "severity": "warning"}
    assert result.status == 1
    assert finding.items() >= expected.items()
    assert "`w`" in finding["message"]
    assert finding["related"][-1].keys() == {"path", "cell", "line", "column", "message"}
    assert (5, 17) in [(one["line"], one["column"]) for one in finding["related"]]
    assert finding["fixes"][0].keys() == {"title", "safe", "path"}
    assert result.err.startswith("Found 1 warning in 1 file.\n1 can be fixed with `--fix`.\n")


def test_full_is_the_default(project, cli):
    project({"a.py": BUGGY})
    out = cli("check").out
    assert out.startswith("warning[non-leaf-grad]: ")
    assert f" --> a.py:3:5\n3 | {BUGGY.splitlines()[2]}\n" in out
    assert "  = fix: " in out


def test_a_notebook_counts_all_its_cells(project, cli):
    project({"a.ipynb": notebook(None, "%matplotlib inline", MAKE, USE)})
    (line,) = cli("check", "--output-format", "concise").out.splitlines()
    assert line.startswith("a.ipynb:cell3:3:5: warning[non-leaf-grad]: ")


def test_standard_input(project, check):
    project({"a.py": CLEAN, "quiet/torchleaf.toml": "select = []"})
    data = BUGGY.encode()
    assert check("-", stdin=data).found == [("-", "non-leaf-grad")]
    assert check("-", "--stdin-filename=a.py", stdin=data).found == [("a.py", "non-leaf-grad")]
    assert check("--stdin-filename=quiet/a.py", stdin=data).found == []
    assert check("--stdin-filename=a.ipynb", stdin=notebook(BUGGY).encode()).json[0]["cell"] == 1


def test_options_may_stand_between_paths(project, check):
    project({"b.py": BUGGY, "a.py": BUGGY, "-c.py": BUGGY})
    found = check("b.py", "-j1", "a.py", "./b.py", "--", "-c.py").found
    assert [path for path, _ in found] == ["b.py", "a.py", "-c.py"]


def test_hints_are_counted_until_asked_for(project, check):
    project({"a.py": MAKE})
    hidden = check()
    assert (hidden.status, hidden.found) == (0, [])
    assert "1 hint not shown; `--min-severity hint` shows it.\n" in hidden.err
    for option in ("--min-severity=hint", "--select=non-leaf-grad,lost-leaf"):
        shown = check(option)
        assert (shown.status, shown.found) == (0, [("a.py", "lost-leaf")])


def test_select_ignore_and_severity(project, check):
    project({"a.py": BUGGY, "b.py": RAISES})
    only_b = [("b.py", "non-leaf-optimizer")]
    assert "Found 1 error and 1 warning in 2 files." in check().err
    assert check("--select", "non-leaf-optimizer", "--select", "backward-result").found == only_b
    assert check("--ignore", "non-leaf-grad").found == only_b
    assert check("--min-severity", "error").found == only_b
    assert check("--min-severity", "error", "a.py").status == 0


def test_force_exclude_covers_named_files(project, check):
    project({"torchleaf.toml": 'exclude = ["vendor"]', "vendor/deep/a.py": BUGGY})
    assert check("vendor/deep/a.py").status == 1
    assert check("--force-exclude", "vendor/deep/a.py") == (0, b"[]\n", "")


def test_a_cause_in_another_checked_file_is_reported_there_once(project, check):
    project({"a.py": USER, "b.py": USER, "maker.py": MAKER})
    (finding,) = check("--min-severity=hint").json
    assert (finding["path"], finding["line"], finding["rule"]) == ("maker.py", 4, "non-leaf-grad")
    assert {"a.py", "b.py"} <= {one["path"] for one in finding["related"]}


def test_the_file_that_holds_the_cause_supplies_the_fixes(project, check):
    project({"a.py": "from maker import w\nw.data -= 0.1 * w.grad\n", "maker.py": BUGGY})
    (finding,) = check().json
    assert finding["path"] == "maker.py"
    assert finding["fixes"]


def test_a_comment_that_silences_another_files_finding_is_not_unused(project, check):
    project({"a.py": USER, "maker.py": MAKER[:-1] + "  # torchleaf: ignore[non-leaf-grad]\n"})
    assert check("--min-severity=hint", "--ignore=lost-leaf").found == []


def test_the_settings_beside_the_cause_apply(project, check):
    project({"a.py": USER.replace("maker", "lib.maker"), "lib/maker.py": MAKER})
    assert check().status == 1
    project({"lib/torchleaf.toml": 'ignore = ["non-leaf-grad"]'})
    assert check().found == []


def test_skipped_lines_are_said_on_stderr(project, check):
    project({"a.py": BUGGY + 'print "done"\n'})
    result = check()
    assert result.found == [("a.py", "non-leaf-grad"), ("a.py", "unchecked-code")]
    assert "warning: a.py: skipped what does not parse: line 6\n" in result.err


def test_an_empty_folder_is_said(check):
    assert check() == (0, b"[]\n", "warning: no Python files or notebooks were found\n")


def test_fixes_are_worked_out_only_where_they_are_listed(project, cli, monkeypatch):
    project({"a.py": BUGGY, "hint.py": MAKE})
    asked = []
    monkeypatch.setattr(
        checker, "fixes_for_each", lambda _, each: [asked.append(one.rule) or [] for one in each]
    )
    assert "1 may be fixable" in cli("check", "--output-format=concise").err
    cli("check", "--output-format=github")
    assert asked == []
    cli("check")
    assert asked == ["non-leaf-grad"]


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_long_run_shows_progress_on_a_terminal(project, check, monkeypatch, on_terminal):
    project({"a.py": CLEAN, "b.py": CLEAN})
    monkeypatch.setattr(batch, "_SECONDS_WITHOUT_PROGRESS", -1)
    terminal = Terminal()
    if on_terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
    result = check()
    assert result.json == []
    assert ("2/2" in terminal.getvalue() + result.err) == on_terminal


def test_the_summary_owns_up_to_calls_that_were_not_followed(project, cli, check):
    text = "import zoo, torch\nnet = zoo.create_model('a')\nnet(torch.ones(2)).backward()\n"
    project({"a.py": text})
    quiet = cli("check")
    assert (quiet.status, quiet.out) == (0, "")
    assert "2 calls were not followed, and may hide mistakes; `--show-unknown`" in quiet.err
    why = "is in a package whose code is not followed"
    lines = [
        f"a.py:2:7: not followed: `zoo.create_model(...)` {why}",
        "a.py:3:1: not followed: `net(...)` depends on `zoo.create_model(...)` at line 2, "
        f"which {why}",
    ]
    assert cli("check", "--show-unknown").out.splitlines() == lines
    for_programs = check("--show-unknown")
    assert for_programs.json == []
    assert for_programs.err.splitlines()[:2] == lines


def test_the_environment_is_shown_on_request(project, cli, tmp_path, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    project({"setup.py": "", "a.py": "", "b/torchleaf.toml": 'python = "../env"', "b/c.py": ""})
    own, other = make_venv(tmp_path / ".venv", {"torch/a.py": ""}), make_venv(tmp_path / "env")
    own, other = own / "bin/python", other / "bin/python"
    assert "Used" not in cli("check").err
    assert cli("check", "--show-environment").err.splitlines()[-2:] == [
        f"Used {own} for 2 files, because it lies in the project. It has torch.",
        f"Used {other} for 1 file, because `--python` or the `python` setting names it."
        " It has no torch.",
    ]
