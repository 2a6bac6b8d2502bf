"""`explain`, `rule`, `run`, `server`, and what is imported on the way."""

import sys

import pytest

from tests.cli.support import BUGGY, CLEAN, MAKE, USE, Terminal, in_a_process, notebook
from tests.project.trees import make_venv
from torchleaf import __version__
from torchleaf.cli.commands import run
from torchleaf.cli.main import COMMANDS
from torchleaf.cli.positions import Address, parse_address
from torchleaf.project.settings import RUN_ONLY_RULES
from torchleaf.rules.base.catalogue import all_rules


@pytest.fixture
def explain(cli):
    return lambda place: cli("explain", place, "--output-format=json")


def test_version_and_help(cli):
    assert cli("--version") == (0, f"torchleaf {__version__}\n".encode(), "")
    assert cli().status == 2
    for name in COMMANDS:
        assert f"  {name} " in cli("--help").out
        assert cli(name, "--help").out.startswith(f"usage: torchleaf {name} ")


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("a.py", Address("a.py")),
        ("a.py:3", Address("a.py", None, 3)),
        ("a.py:3:5:", Address("a.py", None, 3, 5)),
        ("a.ipynb:cell2", Address("a.ipynb", 2)),
        ("a.ipynb:cell2:3:5", Address("a.ipynb", 2, 3, 5)),
        (r"C:\a:b\c.py:3", Address(r"C:\a:b\c.py", None, 3)),
    ],
)
def test_positions(text, target):
    assert parse_address(text) == target


def test_explain_as_json(project, explain):
    project({"a.py": BUGGY + "v = torch.zeros(2)\n"})
    w, v = explain("a.py").json
    assert "not a leaf" in w.pop("reason")
    assert w == {
        "cell": None,
        "line": 3,
        "column": 1,
        "name": "w",
        "is_leaf": False,
        "requires_grad": True,
        "device": "cuda",
        "dtype": "float32",
        "contexts": [
            {
                "label": "at the top level",
                "presumed": False,
                "is_leaf": False,
                "requires_grad": True,
                "device": "cuda",
                "dtype": "float32",
            }
        ],
    }
    assert explain("a.py:6").json == explain("a.py:6:1").json == [v]
    assert [one["is_leaf"] for one in explain("a.py:5:20").json] == [False]
    assert explain("a.py:1:1") == explain("a.py:2") == (0, b"[]\n", "")


def test_explain_as_text(project, cli):
    project({"a.py": BUGGY + "print 'a'\n"})
    result = cli("explain", "a.py:3")
    assert result.out.startswith("a.py:3:1: `w` is not a leaf tensor")
    assert "device: `cuda`" in result.out
    assert "line 6" in result.err
    assert cli("explain", "a.py:1").err.endswith("No tensor is known at a.py:1.\n")


def test_explain_in_a_notebook(project, explain):
    project({"a.ipynb": notebook(None, MAKE, USE + "v = w.detach()")})
    w, v = explain("a.ipynb").json
    assert [(one["cell"], one["line"]) for one in (w, v)] == [(2, 3), (3, 3)]
    assert explain("a.ipynb:cell3").json == explain("a.ipynb:cell3:3").json == [v]
    for place, message in {
        "3": "name the cell too",
        "cell1:1": "cell 1 is not Python code",
        "cell4:1": "there is no cell 4",
        "cell2:4": "there is no line 4",
    }.items():
        result = explain(f"a.ipynb:{place}")
        assert result.status == 2
        assert message in result.err


def test_rule_lists_every_rule(cli):
    listed = [line.split(maxsplit=2) for line in cli("rule").out.splitlines()]
    assert listed == [[rule.name, rule.severity, rule.summary] for rule in all_rules().values()]


def test_rule_prints_a_page(cli, monkeypatch):
    assert all_rules()["lost-leaf"].page.strip() in cli("rule", "lost-leaf").out
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    cli("rule", "lost-leaf")
    assert "Example" in terminal.getvalue()
    assert "```" not in terminal.getvalue()


def test_run_hands_everything_after_the_script_to_it(project, cli, monkeypatch, tmp_path):
    project({"torchleaf.toml": 'python = "set"', "a.py": ""})
    pythons = {name: str(make_venv(tmp_path / name) / "bin/python") for name in ("set", "given")}
    calls = []
    monkeypatch.setattr(run, "run_script", lambda *call: calls.append(call) or 7)
    assert cli("run", "a.py", "--", "--python", "x", "-h").status == 7
    cli("run", "--python", "given", "--", "a.py")
    assert calls == [
        (pythons["set"], "a.py", ["--", "--python", "x", "-h"], 2),
        (pythons["given"], "a.py", [], 2),
    ]


def test_server_ignores_stdio(cli, monkeypatch):
    monkeypatch.setattr("torchleaf.cli.commands.server.serve", lambda: 3)
    assert cli("server", "--stdio").status == 3


def test_a_small_check_imports_nothing_slow(project):
    project({"a.py": BUGGY, "b.py": CLEAN})
    code = "import sys, torchleaf.cli.main as m; m.main(); print(*sys.modules)"
    result = in_a_process("check", "--output-format=concise", command=[sys.executable, "-c", code])
    loaded = set(result.out.splitlines()[-1].split())
    assert "torchleaf.analysis" in loaded
    assert loaded.isdisjoint({"pygls", "libcst", "jedi", "rich", "torch", "subprocess"})


@pytest.mark.parametrize("name", RUN_ONLY_RULES)
def test_a_rule_of_observe_has_a_page(cli, name):
    assert "Only `torchleaf observe`" in cli("rule", name).out
